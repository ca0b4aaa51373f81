// What a context needs around it, without a fabric, an endpoint or a progress thread.
#pragma once

#include <functional>

#include "engine/context.hpp"

namespace netshm::test {

/// Unlike a GoogleTest assertion, this also serves the fuzzers.
template <class... Args>
void insist(bool condition, fmt::format_string<const Args&...> format, const Args&... arguments) {
  if (!condition) throw std::logic_error(text(format, arguments...));
}

/// An address vector and regions, which any number of contexts may share.
class Bench {
 public:
  /// Keeps a region in the table for as long as it lives.
  struct Exposure {
    RegionTable& table;
    uint64_t key;
    ~Exposure() { table.remove(key); }
  };
  using Region = std::unique_ptr<Exposure>;

  explicit Bench(const AddressFormat& format) : av(format) {}

  void insert(const Address& address) {
    const std::byte* cursor = address.bytes().data();
    av.change({true, av.format().parse_next(cursor).value()});
  }
  /// Peers address it from 0.
  Region expose(MutableBytes memory, uint64_t key) {
    MrEntry entry{.key = key,
                  .start = memory.data(),
                  .size = memory.size(),
                  .access = FI_REMOTE_READ | FI_REMOTE_WRITE};
    regions.add(entry);
    return Region(new Exposure{regions, key});
  }

  AddressVector av;
  RegionTable regions{FI_MR_ALLOCATED};
};

/// A context whose completions are calls. They come with it locked.
class Rig {
 public:
  using Handler = std::function<void(const Completion&, const Failure*)>;

  Rig(Bench& bench, ContextConfig config, Handler handler)
      : queue_(0, nullptr, std::make_unique<Relay>(std::move(handler))),
        ctx(with_all_caps(config), bench.regions) {
    ctx.completions().tx.queue = ctx.completions().rx.queue = &queue_;
  }

  /// A tagged receive.
  int post(MutableBytes buffer, uint64_t tag, void* context, fi_addr_t source = FI_ADDR_UNSPEC) {
    const Lock::Guard guard(ctx.lock());
    const iovec part{buffer.data(), buffer.size()};
    return ctx.receives().post(Kind::tagged, {source, tag, 0}, {context}, part);
  }
  /// A tagged send. Its completion tells that it has arrived, unless another `level` is given.
  int send(fi_addr_t to, Bytes bytes, uint64_t tag, void* context = nullptr,
           uint64_t level = FI_TRANSMIT_COMPLETE) {
    const iovec part{const_cast<std::byte*>(bytes.data()), bytes.size()};
    return ctx.submit({.kind = Kind::tagged,
                       .completion = {context, level},
                       .address = to,
                       .data = {&part, 1},
                       .tag = tag});
  }

 private:
  struct Relay final : CompletionOwner {
    explicit Relay(Handler to) : handler(std::move(to)) {}
    void write(const Completion& entry, const Failure* failure) noexcept override {
      if (handler) handler(entry, failure);
    }
    Handler handler;
  };

  static ContextConfig with_all_caps(ContextConfig config) {
    config.caps = FI_TAGGED | FI_RMA | FI_ATOMIC | FI_REMOTE_READ | FI_REMOTE_WRITE;
    return config;
  }

  CompletionBuffer queue_;

 public:
  Context ctx;
};

}  // namespace netshm::test
