// What an owner from outside netshm lends to an endpoint of ours: its completion queue and its
// matching. foreign/ implements these over the structures of fi_peer(3).
#pragma once

#include <sys/uio.h>

#include <array>
#include <optional>
#include <string_view>

#include "core/base/abi.hpp"
#include "core/base/io_list.hpp"

namespace netshm {

struct Completion {
  void* context = nullptr;
  uint64_t flags = 0;
  size_t size = 0;
  void* buffer = nullptr;
  uint64_t data = 0;
  uint64_t tag = 0;
  fi_addr_t source = FI_ADDR_NOTAVAIL;
  bool failed = false;
};

/// What an error completion adds. Making one never allocates.
struct Failure {
  Failure() = default;
  Failure(int code, size_t lost, Bytes detail)
      : error(code), overflow(lost), size(std::min(detail.size(), limits::kErrorData - 1)) {
    copy_bytes(data.data(), detail.first(size));
    data[size] = '\0';
  }
  Failure(int code, std::string_view cause)
      : Failure(code, 0, bytes_at(cause.data(), cause.size())) {
    ++size;
  }
  const char* text() const { return data.data(); }

  int error = 0;
  size_t overflow = 0;
  size_t size = 0;
  std::array<char, limits::kErrorData> data;  // a text; for FI_EADDRNOTAVAIL the sender's address
};

class CompletionOwner {
 public:
  virtual ~CompletionOwner() = default;
  virtual void write(const Completion& entry, const Failure* failure) noexcept = 0;
};

/// The owner's receive queue. It has an entry for each of our messages.
class ReceiveOwner {
 public:
  struct Message {
    bool tagged;
    size_t size;
    uint64_t tag;
    std::optional<uint64_t> cq_data;
    fi_addr_t source;
  };
  struct Entry {
    void* handle = nullptr;
    bool matched = false;  // with the receive that the other fields describe
    std::span<const iovec> buffers;
    void* context = nullptr;
    uint64_t flags = 0;
    Places places;  // of the buffers
  };

  /// Holds the unexpected messages, which the owner knows as the `held` of keep().
  class Holder {
   public:
    /// These two are called without the context's lock.
    virtual void start(void* held, const Entry& receive) = 0;
    virtual void discard(void* held) = 0;
    /// Called back from sources_changed().
    virtual fi_addr_t source_of(const void* held) const = 0;

   protected:
    ~Holder() = default;
  };

  virtual ~ReceiveOwner() = default;
  virtual void attach(Holder& holder) = 0;
  /// Throws std::bad_alloc if the owner has no room for another entry.
  virtual Entry match(const Message& message) = 0;
  /// Queues an entry that did not match.
  virtual void keep(void* entry, const Message& message, void* held) = 0;
  /// Takes back the entry of a receive that has completed, or of a message that we could not keep.
  virtual void give_back(void* entry) = 0;
  /// The address vector has changed, so unknown senders may be known now.
  virtual void sources_changed() = 0;
};

}  // namespace netshm
