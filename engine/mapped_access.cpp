#include "engine/mapped_access.hpp"

namespace netshm::mapped {
namespace {

std::byte* start_of(std::span<const iovec> parts) {
  return parts.empty() ? nullptr : static_cast<std::byte*>(parts[0].iov_base);
}

bool submit_atomic(Sender& sender, const CompletionWriter& completions, const Request& request) {
  if (request.data.size() > 1 || request.result.size() > 1 || request.compare.size() > 1)
    return false;
  const Access access = Access::atomic(request.remote[0], request.op, !request.result.empty(),
                                       atomics::size_of(request.datatype));
  atomics::Operation operation{request.op, request.datatype, start_of(request.data),
                               start_of(request.compare), start_of(request.result)};
  return perform(sender, completions, access, request.completion,
                 [&](MutableBytes region) { atomics::apply(operation, region); });
}

}  // namespace

bool submit(Sender& sender, const CompletionWriter& completions, const Request& request) {
  if (!sender.channel().windows || request.remote.size() != 1 || !request.on_host() ||
      request.completion.flags & FI_REMOTE_CQ_DATA) {
    return false;
  }
  const fi_rma_iov range = request.remote[0];
  const IoList local(request.data.empty() ? request.result : request.data);
  if (local.size() != range.len) return false;
  if (request.kind == Kind::atomic) return submit_atomic(sender, completions, request);
  const bool writes = request.kind == Kind::write;
  const auto copy = [&](MutableBytes region) {
    std::byte* next = region.data();
    for (const iovec& part : local.parts()) {
      copy_value(writes ? next : part.iov_base,
                 bytes_at(writes ? part.iov_base : next, part.iov_len));
      next += part.iov_len;
    }
  };
  return perform(sender, completions, writes ? Access::write(range) : Access::read(range),
                 request.completion, copy);
}

}  // namespace netshm::mapped
