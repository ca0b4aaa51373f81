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
  IoList whole(Outbound& op) noexcept {
    const IoList payload = read_or_fail(op, [&] {
      eager_ = std::make_unique<hmem::Reader>(op.source);
      return eager_->next(op.source.size());
    });
    if (op.error != 0) {
      eager_.reset();
      op.source.clear();
    }
    return payload;
  }
  /// The payload of the next data frame.
  IoList piece(Outbound& op, size_t most) noexcept {
    return read_or_fail(op, [&] {
      if (streaming_ != &op) {
        stream_ =
            std::make_unique<hmem::Reader>(op.source.slice(op.streamed, op.cleared - op.streamed));
        streaming_ = &op;
      }
      return stream_->next(most);
    });
  }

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
  static_assert(kLongestPayload <= hmem::kChunkSize, "an eager payload is one run of bytes");
  template <class Read>
  static IoList read_or_fail(Outbound& op, Read&& read) {
    Bytes bytes;
    if (succeeds([&] { bytes = read(); })) return IoList(bytes);
    op.error = hmem::kCopyFailed;
    return {};
  }

  std::unique_ptr<hmem::Reader> eager_, stream_;
  const Outbound* streaming_ = nullptr;
};

/// It holds the bytes of one sink at a time.
class ReceiveStaging {
 public:
  /// The bytes that follow those that the sink has received.
  void append(Inbound& sink, Bytes bytes) noexcept {
    if (sink_ && sink_ != &sink) finish();
    sink_ = &sink;
    const bool appended = succeeds([&] {
      if (!writer_)
        writer_ = std::make_unique<hmem::Writer>(sink.target.slice(sink.received, SIZE_MAX));
      writer_->append(bytes);
    });
    if (!appended) let_go(false);
  }
  /// After this all that was appended has landed, and the target is not being written.
  void settle(const Inbound& sink) {
    if (sink_ == &sink) [[unlikely]]
      finish();
  }

 private:
  void finish() noexcept {
    let_go(succeeds([this] { writer_->finish(); }));
  }
  void let_go(bool copied) noexcept {
    if (!copied) {
      sink_->error = hmem::kCopyFailed;
      sink_->target.clear();
    }
    sink_ = nullptr;
    writer_.reset();
  }

  std::unique_ptr<hmem::Writer> writer_;
  Inbound* sink_ = nullptr;
};

}  // namespace netshm
