// What the fuzzers of both paths share: an input read as a script, and a context with much to lose.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include "tests/support/bench.hpp"

namespace netshm::test {

/// Random bytes would hardly ever pass the first check, so most fields come out plausible, and any
/// may still be anything.
class Script : public FuzzedDataProvider {
 public:
  using FuzzedDataProvider::FuzzedDataProvider;

  bool over() { return remaining_bytes() == 0; }
  size_t below(size_t bound) { return ConsumeIntegralInRange<size_t>(0, bound - 1); }
  uint64_t number() {
    const auto lead = ConsumeIntegral<uint8_t>();
    if (lead < 160) return lead % 10;
    if (lead < 208) return uint64_t{1} << (lead - 160);
    if (lead < 232) return ConsumeIntegral<uint16_t>();
    return lead < 244 ? 0 - uint64_t(lead - 231) : ConsumeIntegral<uint64_t>();
  }
  std::vector<std::byte> bytes(size_t most) { return ConsumeBytes<std::byte>(below(most + 1)); }

  template <class T>
  static void append(std::vector<std::byte>& to, const T& value) {
    to.insert(to.end(), bytes_of(value).begin(), bytes_of(value).end());
  }

  /// One frame, with at most 1 KiB of its payload.
  std::vector<std::byte> frame() {
    if (below(4) == 0) return inline_frame();
    const auto small = [this] { return static_cast<uint8_t>(number()); };
    const Frame head{Kind(below(12)),
                     uint8_t(below(8) | (below(4) == 0 ? 32 << below(3) : 0)),
                     small(),
                     small(),
                     uint32_t(number()),
                     number(),
                     number()};
    std::vector<std::byte> result;
    append(result, head);
    if (head.flags & Frame::kHasId) {
      append(result, RequestHeader{uint32_t(number()), uint8_t(below(20)), uint8_t(below(18)),
                                   small(), ConsumeBool() ? head.length : number()});
    }
    for (size_t i = 0; i < head.regions % 8; ++i) {
      append(result, fi_rma_iov{number(), number(), number()});
    }
    for (size_t i = 0; i < head.descriptor / 8 % 16; ++i) append(result, number());
    result.resize(head_size(head) + std::min<size_t>(head.length, kKiB));
    return result;
  }

 private:
  /// An access, or with other meanings for the same fields, a response.
  std::vector<std::byte> inline_frame() {
    const auto flags = uint8_t(Frame::kInline | (ConsumeBool() ? Frame::kFetches : 0));
    const auto detail = uint16_t(ConsumeBool() ? number() : below(20) | below(18) << 8);
    const InlineRma access{Kind(2 + below(6)), flags,    detail,
                           uint32_t(number()), number(), number()};
    std::vector<std::byte> result;
    append(result, access);
    result.resize(sizeof access + std::min<size_t>(access.length, kKiB));
    return result;
  }
};

/// The application of a context under attack. Each buffer is an allocation of its own, which is
/// freed on completion, so AddressSanitizer sees a stray access and a second completion.
class Victim {
 public:
  Victim(Bench& bench, uint64_t key)
      : bench_(bench), key_(key), region_(bench.expose(exposed_, key)) {}

  Rig::Handler handler() {
    return [this](const Completion& entry, const Failure*) {
      if (entry.context) insist(buffers_.erase(entry.context) == 1, "a second completion");
    };
  }

  void act(Script& script, Rig& rig, fi_addr_t peer) {
    const size_t size = 1 + script.number() % (300 * kKiB);
    auto owner = std::make_unique_for_overwrite<std::byte[]>(size);
    void* context = owner.get();
    const iovec part{context, size};
    const fi_rma_iov remote{0, size, 1};
    buffers_[context] = std::move(owner);
    Request request{.completion = {context, script.ConsumeBool() ? FI_DELIVERY_COMPLETE : 0},
                    .address = peer,
                    .tag = script.below(4)};
    switch (script.below(6)) {
      case 0:
        request.kind = Kind::tagged;
        request.data = {&part, 1};
        break;
      case 1:
        request.kind = Kind::write;
        request.data = {&part, 1};
        request.remote = {&remote, 1};
        break;
      case 2:
        request.kind = Kind::read;
        request.result = {&part, 1};
        request.remote = {&remote, 1};
        break;
      case 3:
        region_.reset();
        exposed_ = std::vector<std::byte>(size);
        region_ = bench_.expose(exposed_, key_);
        return;
      default: rig.post({static_cast<std::byte*>(context), size}, request.tag, context); return;
    }
    rig.ctx.submit(request);
  }

 private:
  Bench& bench_;
  const uint64_t key_;
  std::vector<std::byte> exposed_ = std::vector<std::byte>(4 * kKiB);
  Bench::Region region_;
  std::unordered_map<void*, std::unique_ptr<std::byte[]>> buffers_;
};

}  // namespace netshm::test
