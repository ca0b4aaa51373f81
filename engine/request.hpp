#pragma once

#include "engine/frame.hpp"

namespace netshm {

/// An operation flag of our own: success writes no completion, as for fi_inject.
constexpr uint64_t kSilent = 1ULL << 60;

/// The fast path of arrivals is compiled in two forms. A loop that calls no function keeps more of
/// its state in registers. So that form goes first, and declines each message that would need a
/// call.
enum class Calls : bool { none, allowed };

/// Takes the place of the endpoint's counters, and without FI_COMPLETION of its queue too.
class Listener {
 public:
  /// Called with the context locked. A receive has its message's `size` and remote CQ `data`.
  virtual void completed(void* context, int error, size_t size, uint64_t data) = 0;

 protected:
  ~Listener() = default;
};

/// For operations that nobody is to hear of.
inline struct NullListener final : Listener {
  void completed(void* /*context*/, int /*error*/, size_t /*size*/, uint64_t /*data*/) override {}
} null_listener;

/// Who wants to hear that an operation has completed.
struct CompletionContext {
  void* context = nullptr;
  uint64_t flags = 0;  // the operation's
  Listener* listener = nullptr;
};

/// One data transfer call, checked and in one shape. Its arrays are the caller's.
struct Request {
  Kind kind = Kind::message;
  bool receives = false;
  CompletionContext completion;
  fi_addr_t address = FI_ADDR_UNSPEC;
  std::span<const iovec> data;  // what is sent or written; a receive's buffers
  uint64_t tag = 0;
  uint64_t ignore = 0;
  uint64_t cq_data = 0;
  std::span<const fi_rma_iov> remote;
  std::span<const iovec> result;  // of a read or a fetch
  std::span<const iovec> compare;
  uint8_t op = 0;
  uint8_t datatype = 0;
  Places data_places, result_places, compare_places;

  bool on_host() const {
    return data_places.on_host() && result_places.on_host() && compare_places.on_host();
  }
};

}  // namespace netshm
