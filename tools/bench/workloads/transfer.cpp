#include "tools/bench/workloads/transfer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "tools/support/error.hpp"

namespace netshm::tool {
namespace {

constexpr size_t kPageBytes = 4096;
constexpr size_t kWindowBytes = 64 << 20;

size_t room_for_window(const Parameters& parameters, size_t window) {
  const size_t one = whole_pages(std::max<size_t>(parameters.max_size, 1));
  if (!parameters.verify) return one;
  return std::min(one * window, std::max(one, kWindowBytes + window * kPageBytes));
}

uint64_t caps_for(Operation operation) {
  if (operation == Operation::kTagged) return 0;
  return operation == Operation::kFetchAdd ? FI_ATOMIC : FI_RMA;
}

std::span<uint64_t> as_counters(std::span<std::byte> bytes) {
  return {reinterpret_cast<uint64_t*>(bytes.data()), bytes.size() / sizeof(uint64_t)};
}

void clear_bytes(std::span<std::byte> bytes) { memset(bytes.data(), 0, bytes.size()); }

}  // namespace

size_t whole_pages(size_t size) { return (size + kPageBytes - 1) / kPageBytes * kPageBytes; }

size_t window_for(size_t size, size_t full_window) {
  return std::clamp<size_t>(kWindowBytes / std::max<size_t>(size, 1), 1, full_window);
}

TransferWorkload::TransferWorkload(const Rank& rank, size_t window, Waiting waiting)
    : PairWorkload(rank, {.caps = caps_for(rank.parameters.operation)},
                   {.memory = 2 * room_for_window(rank.parameters, window) + rank.contender.offset,
                    .operations = window + 2,
                    .waiting = waiting}),
      operation_(rank.parameters.operation),
      verify_(rank.parameters.verify),
      more_(rank.contender.more),
      as_mpi_(rank.contender.as_mpi),
      touches_(rank.contender.touches),
      offset_(rank.contender.offset),
      full_window_(window),
      half_(room_for_window(rank.parameters, window)) {
  if (operation_ == Operation::kTagged) return;
  const auto swap_with_partner = [&](uint64_t mine) {
    return std::stoull(rank.gather(std::to_string(mine))[rank.index ^ 1]);
  };
  remote_base_ = swap_with_partner(endpoint_.remote_base());
  remote_key_ = swap_with_partner(endpoint_.remote_key());
}

void TransferWorkload::prepare(size_t size) {
  size_t limit = domain_.info().ep_attr->max_msg_size;
  if (operation_ == Operation::kFetchAdd) {
    check(fi_fetch_atomicvalid(endpoint_.get(), FI_UINT64, FI_SUM, &limit), "64-bit fetch-add");
    limit *= sizeof(uint64_t);
  }
  if (size > limit) throw Unavailable(fmt::format("its limit is {} bytes", limit));

  size_ = size;
  window_ = window_for(size, full_window_);
  stride_ = verify_ ? whole_pages(size) : 0;
  filled_ = checked_ = 0;
  for (size_t slot = 0; slot < (verify_ ? window_ : 1); ++slot) {
    endpoint_.touch(destination(slot), size, clear_bytes);
    endpoint_.touch(source(slot), size, [&](std::span<std::byte> bytes) {
      if (operation_ != Operation::kFetchAdd) return fill_pattern(bytes, slot);
      const auto addends = as_counters(bytes);
      std::fill(addends.begin(), addends.end(), 1);
    });
  }
}

void TransferWorkload::write(size_t slot) {
  fid_ep* ep = endpoint_.get();
  const uint64_t to = remote(destination(slot));
  void* descriptor = endpoint_.descriptor();
  if (verify_ || slot + 1 == window_) {
    const iovec local{source(slot), size_};
    const fi_rma_iov target{to, size_, remote_key_};
    endpoint_.post("fi_writemsg", [&](void* context) {
      const fi_msg_rma message{&local, &descriptor, 1, partner_, &target, 1, context};
      return fi_writemsg(ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE);
    });
  } else if (size_ <= endpoint_.inject_size()) {
    endpoint_.inject("fi_inject_write", [&] {
      return fi_inject_write(ep, source(slot), size_, partner_, to, remote_key_);
    });
  } else {
    endpoint_.post("fi_write", [&](void* context) {
      return fi_write(ep, source(slot), size_, descriptor, partner_, to, remote_key_, context);
    });
  }
}

void TransferWorkload::read(size_t slot) {
  endpoint_.post("fi_read", [&](void* context) {
    return fi_read(endpoint_.get(), destination(slot), size_, endpoint_.descriptor(), partner_,
                   remote(source(slot)), remote_key_, context);
  });
}

void TransferWorkload::fetch_add(size_t slot) {
  endpoint_.post("fi_fetch_atomic", [&](void* context) {
    return fi_fetch_atomic(endpoint_.get(), source(slot), size_ / sizeof(uint64_t),
                           endpoint_.descriptor(), destination(slot), endpoint_.descriptor(),
                           partner_, remote(destination(slot)), remote_key_, FI_UINT64, FI_SUM,
                           context);
  });
}

void TransferWorkload::fill_source(size_t slot) {
  endpoint_.touch(source(slot), size_, [&](auto bytes) { fill_pattern(bytes, filled_++); });
}

void TransferWorkload::check_step() {
  for (size_t slot = 0; slot < window_; ++slot, ++checked_) {
    if (operation_ == Operation::kTagged) {
      endpoint_.touch(destination(slot), size_,
                      [&](auto bytes) { check_pattern(bytes, checked_); });
    } else if (operation_ == Operation::kFetchAdd) {
      endpoint_.touch(destination(slot), size_, [&](auto bytes) {
        for (const uint64_t fetched : as_counters(bytes)) {
          if (fetched == checked_ / window_) continue;
          throw std::runtime_error(fmt::format("fetched {}, not {}", fetched, checked_ / window_));
        }
      });
    } else if (operation_ == Operation::kRead || !leads()) {
      endpoint_.touch(destination(slot), size_, [&](auto bytes) {
        check_pattern(bytes, slot);
        clear_bytes(bytes);
      });
    }
  }
}

void TransferWorkload::batch_ended() {
  if (verify_ && operation_ == Operation::kWrite) check_step();
}

}  // namespace netshm::tool
