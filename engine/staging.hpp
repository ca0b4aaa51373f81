// A channel carries host memory alone, so the payloads of device buffers pass through these two.
// Each sets the `error` of an operation whose copy fails, and takes its buffer away.
#pragma once

#include "core/hmem/copy.hpp"
#include "engine/transfer.hpp"

namespace netshm {

/// The text for an error entry.
inline const char* cause_of(int error, const char* otherwise) {
  return error == hmem::kCopyFailed ? hmem::kCopyFailedCause : otherwise;
}

/// What it returns stays valid until that frame is written.
class SendStaging {
 public:
  /// The payload of an eager frame.
  IoList whole(Outbound& op) noexcept;
  /// The payload of the next data frame.
  IoList piece(Outbound& op, size_t most) noexcept;

  void on_written(const Outbound& op) {
    eager_.reset();
    if (op.streamed >= op.cleared) forget(op);
  }
  /// After this its source is not being read.
  void forget(const Outbound& op) {
    if (streaming_ != &op) return;
    streaming_ = nullptr;
    stream_.reset();
  }

 private:
  std::unique_ptr<hmem::Reader> eager_, stream_;
  const Outbound* streaming_ = nullptr;
};

/// It holds the bytes of one sink at a time.
class ReceiveStaging {
 public:
  /// The bytes that follow those that the sink has received.
  void append(Inbound& sink, Bytes bytes) noexcept;
  /// After this all that was appended has landed, and the target is not being written.
  void settle(const Inbound& sink) {
    if (sink_ == &sink) [[unlikely]]
      finish();
  }

 private:
  void finish() noexcept;
  void let_go(bool copied) noexcept;

  std::unique_ptr<hmem::Writer> writer_;
  Inbound* sink_ = nullptr;
};

}  // namespace netshm
