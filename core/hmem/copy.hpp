// Copies between host memory and buffers that may be anywhere. They are made with a context's lock
// held, so no call waits for more than two chunks. A failure throws Error(kCopyFailed).
#pragma once

#include <memory>

#include "core/base/io_list.hpp"
#include "core/hmem/cuda.hpp"
#include "core/tables/atomics.hpp"

namespace netshm::hmem {

constexpr size_t kChunkSize = 256 * kKiB;
/// Of a process. Transfers that find them all in use get pageable ones.
constexpr size_t kMostPinnedChunks = 64;

// As IoList's own, and complete on return.
std::byte* gather(const IoList& from, std::byte* to);
void scatter(const IoList& to, Bytes from);

/// As atomics::apply. On a device it is atomic against this process's other calls of it, and not
/// against kernels or other processes.
void apply(atomics::Operation operation, const IoList& target);

/// A staging buffer, and the one copy that may be under way to or from it.
class Chunk {
 public:
  Chunk();
  ~Chunk();

  /// kChunkSize bytes, allocated by the first call.
  std::byte* data();
  void start_filling(const IoList& from);
  void start_draining(const IoList& to);
  void wait();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Reads a buffer from start to end. The next chunk is on its way while one is being used.
class Reader {
 public:
  explicit Reader(const IoList& source) : source_(source) {}

  /// Up to `most` further bytes, which stay until the next call. None crosses a chunk's end.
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
  /// Returns when all has landed. It is the last call.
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
