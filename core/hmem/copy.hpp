// Copies between host memory and buffers that may be anywhere. They are made with a context's lock
// held, so no call waits for more than two chunks. A failure throws Error(kCopyFailed).
#pragma once

#include <memory>
#include <optional>

#include "core/base/io_list.hpp"
#include "core/hmem/cuda.hpp"
#include "core/tables/atomics.hpp"

namespace netshm::hmem {

constexpr size_t kChunkSize = 256 * kKiB;
/// The limit for a process. A transfer that finds them all in use gets pageable chunks.
constexpr size_t kMostPinnedChunks = 64;

// Like the methods of IoList, but for any memory. The copy is complete on return.
std::byte* gather(const IoList& from, std::byte* to);
void scatter(const IoList& to, Bytes from);

/// Like atomics::apply. On a device it is atomic only against this process's other calls of this
/// function, and not against kernels or other processes.
void apply(atomics::Operation operation, const IoList& target);

enum class Direction { to_host, from_host };

/// A staging buffer, and the one copy that may be under way to or from it.
class Chunk {
 public:
  struct Block;
  /// A stream for each part of the list that the CUDA driver is copying.
  using Streams = std::array<std::optional<cuda::Stream>, limits::kIovecs>;

  /// kChunkSize bytes, allocated by the first call.
  std::byte* data();
  void start_filling(const IoList& from) { start(Direction::to_host, from); }
  void start_draining(const IoList& to) { start(Direction::from_host, to); }
  void wait();

 private:
  struct GiveBack {
    void operator()(Block* block) const;
  };

  void start(Direction direction, const IoList& list);

  std::unique_ptr<Block, GiveBack> block_;
  Streams streams_;  // destroyed first, which waits for the copy
};

/// Reads a buffer from start to end. The next chunk is on its way while one is being used.
class Reader {
 public:
  explicit Reader(const IoList& source) : source_(source) {}

  /// Up to `most` further bytes, all from one chunk. They stay valid until the next call.
  Bytes next(size_t most);

 private:
  Chunk& chunk_at(size_t offset) { return chunks_[offset / kChunkSize % chunks_.size()]; }

  const IoList source_;
  size_t taken_ = 0;
  size_t requested_ = 0;
  std::array<Chunk, 2> chunks_;
};

/// Writes a buffer from start to end. One chunk is on its way while the next is being filled.
class Writer {
 public:
  explicit Writer(const IoList& target) : target_(target) {}

  /// Drops what does not fit.
  void append(Bytes bytes);
  /// Returns once all bytes are in the target. No call may follow it.
  void finish();

 private:
  Chunk& current() { return chunks_[sent_ / kChunkSize % chunks_.size()]; }
  void send();

  const IoList target_;
  size_t sent_ = 0;
  size_t held_ = 0;
  std::array<Chunk, 2> chunks_;
};

}  // namespace netshm::hmem
