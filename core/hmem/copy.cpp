#include "core/hmem/copy.hpp"

#include <mutex>
#include <vector>

#include "core/base/log.hpp"
#include "core/hmem/locator.hpp"
#include "core/os/descriptor.hpp"

namespace netshm::hmem {

/// The memory of a chunk. We allocate it and only pin it through the CUDA driver, so that it
/// survives cudaDeviceReset.
struct Chunk::Block {
  alignas(4 * kKiB) std::array<std::byte, kChunkSize> bytes;
  bool pooled = false;  // it is never freed, so it may be pinned
  bool pinned = false;
  Block* next_idle = nullptr;
};

struct BlockPool {
  std::mutex mutex;
  Chunk::Block* idle = nullptr;
  size_t made = 0;
};

static void copy_by_override(const Memory& memory, Direction direction, const iovec& part,
                             std::byte* host) {
  const NoCancellation inside_the_application;
  fi_hmem_iface iface{};
  store(&iface, memory.iface);
  const ssize_t copied =
      direction == Direction::to_host
          ? memory.copy_from(host, part.iov_len, iface, memory.device, &part, 1, 0)
          : memory.copy_to(iface, memory.device, &part, 1, 0, host, part.iov_len);
  if (copied < 0) fail(kCopyFailed, "the override: {}", error_name(static_cast<int>(-copied)));
  if (static_cast<size_t>(copied) != part.iov_len) {
    fail(kCopyFailed, "the override copied {} of {} bytes", copied, part.iov_len);
  }
}

/// Starts a copy between a list of buffers and one run of host memory. `block` is given if `host`
/// lies in one, so that the block can be pinned at its first use.
static void start_copy(Chunk::Streams& streams, Direction direction, const IoList& list,
                       std::byte* host, Chunk::Block* block) {
  const bool to_host = direction == Direction::to_host;
  for (size_t i = 0; i < list.parts().size(); host += list.parts()[i++].iov_len) {
    const iovec& part = list.parts()[i];
    void* to = to_host ? host : part.iov_base;
    const Bytes from = bytes_at(to_host ? part.iov_base : host, part.iov_len);
    if (list.place(i) == Place::host || from.empty()) {
      copy_bytes(to, from);
    } else if (!is_cuda(list.place(i))) {
      copy_by_override(memory_at(list.place(i)), direction, part, host);
    } else {
      cuda::Stream& stream = streams[i].emplace(part.iov_base);
      if (block && block->pooled && !std::exchange(block->pinned, true)) stream.pin(block->bytes);
      to_host ? stream.copy_to_host(to, from) : stream.copy_to_device(to, from);
    }
  }
}

static void finish_copy(Chunk::Streams& streams) {
  for (std::optional<cuda::Stream>& stream : streams) {
    if (stream) stream->wait();
    stream.reset();
  }
}

static void copy_now(Direction direction, const IoList& list, std::byte* host) {
  Chunk::Streams streams;
  start_copy(streams, direction, list, host, nullptr);
  finish_copy(streams);
}

std::byte* gather(const IoList& from, std::byte* to) {
  if (from.on_host()) return from.gather(to);
  copy_now(Direction::to_host, from, to);
  return to + from.size();
}

void scatter(const IoList& to, Bytes from) {
  if (to.on_host()) return to.scatter(0, from);
  copy_now(Direction::from_host, to.slice(0, from.size()), const_cast<std::byte*>(from.data()));
}

void apply(atomics::Operation operation, const IoList& target) {
  struct Atomicity : std::mutex {};
  for (size_t i = 0; i < target.parts().size(); ++i) {
    const iovec& part = target.parts()[i];
    if (target.place(i) == Place::host) {
      atomics::apply(operation, {static_cast<std::byte*>(part.iov_base), part.iov_len});
      continue;
    }
    const IoList memory(part.iov_base, part.iov_len, target.place(i));
    std::vector<std::byte> values(memory.size());
    const std::lock_guard guard(per_process<Atomicity>());
    gather(memory, values.data());
    const std::vector<std::byte> before = values;
    atomics::apply(operation, values);
    // A read or a failed swap must not undo what a kernel has written meanwhile.
    if (values != before) scatter(memory, values);
  }
}

std::byte* Chunk::data() {
  if (block_) return block_->bytes.data();
  auto& pool = per_process<BlockPool>();
  const std::lock_guard guard(pool.mutex);
  if (pool.idle) {
    block_.reset(std::exchange(pool.idle, pool.idle->next_idle));
  } else {
    block_.reset(new Block);
    block_->pooled = pool.made++ < kMostPinnedChunks;
  }
  return block_->bytes.data();
}

void Chunk::GiveBack::operator()(Block* block) const {
  if (!block->pooled) return delete block;
  auto& pool = per_process<BlockPool>();
  const std::lock_guard guard(pool.mutex);
  block->next_idle = std::exchange(pool.idle, block);
}

void Chunk::start(Direction direction, const IoList& list) {
  std::byte* host = data();
  start_copy(streams_, direction, list, host, block_.get());
}

void Chunk::wait() { finish_copy(streams_); }

Bytes Reader::next(size_t most) {
  const size_t within = taken_ % kChunkSize;
  const size_t horizon = std::min(taken_ - within + chunks_.size() * kChunkSize, source_.size());
  for (; requested_ < horizon; requested_ += kChunkSize) {
    chunk_at(requested_).start_filling(source_.slice(requested_, kChunkSize));
  }
  Chunk& chunk = chunk_at(taken_);
  chunk.wait();
  const size_t size = std::min({most, kChunkSize - within, source_.size() - taken_});
  taken_ += size;
  return {chunk.data() + within, size};
}

void Writer::append(Bytes bytes) {
  bytes = bytes.first(std::min(bytes.size(), target_.size() - sent_ - held_));
  while (!bytes.empty()) {
    if (held_ == 0) current().wait();
    const size_t size = std::min(bytes.size(), kChunkSize - held_);
    copy_bytes(current().data() + held_, bytes.first(size));
    bytes = bytes.subspan(size);
    held_ += size;
    if (held_ == kChunkSize) send();
  }
}

void Writer::send() {
  current().start_draining(target_.slice(sent_, held_));
  sent_ += std::exchange(held_, 0);
}

void Writer::finish() {
  if (held_ > 0) send();
  for (Chunk& chunk : chunks_) chunk.wait();
}

}  // namespace netshm::hmem
