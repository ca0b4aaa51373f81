#include "engine/staging.hpp"

namespace netshm {
namespace {

static_assert(kLongestPayload <= hmem::kChunkSize, "an eager payload is one run of bytes");

template <class Read>
IoList read_or_fail(Outbound& op, Read&& read) {
  Bytes bytes;
  if (succeeds([&] { bytes = read(); })) return IoList(bytes);
  op.error = hmem::kCopyFailed;
  return {};
}

}  // namespace

IoList SendStaging::whole(Outbound& op) noexcept {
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

IoList SendStaging::piece(Outbound& op, size_t most) noexcept {
  return read_or_fail(op, [&] {
    if (streaming_ != &op) {
      stream_ =
          std::make_unique<hmem::Reader>(op.source.slice(op.streamed, op.cleared - op.streamed));
      streaming_ = &op;
    }
    return stream_->next(most);
  });
}

void ReceiveStaging::append(Inbound& sink, Bytes bytes) noexcept {
  if (sink_ && sink_ != &sink) finish();
  sink_ = &sink;
  const bool appended = succeeds([&] {
    if (!writer_)
      writer_ = std::make_unique<hmem::Writer>(sink.target.slice(sink.received, SIZE_MAX));
    writer_->append(bytes);
  });
  if (!appended) let_go(false);
}

void ReceiveStaging::finish() noexcept {
  let_go(succeeds([this] { writer_->finish(); }));
}

void ReceiveStaging::let_go(bool copied) noexcept {
  if (!copied) {
    sink_->error = hmem::kCopyFailed;
    sink_->target.clear();
  }
  sink_ = nullptr;
  writer_.reset();
}

}  // namespace netshm
