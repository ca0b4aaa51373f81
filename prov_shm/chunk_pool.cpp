#include "prov_shm/chunk_pool.hpp"

namespace netshm::shm {

// A peer that does not read must leave chunks for the others.
constexpr uint32_t kMostChunksPerLink = kChunks / 2;

void ChunkPool::reclaim(uint32_t index) {
  Borrower& borrower = *std::exchange(chunks_[index].borrower, nullptr);
  --borrower.chunks;
  if (borrower.current == index) borrower.used = kChunkSize;
}

bool ChunkPool::borrow(Borrower& borrower) {
  if (!has_pages_ && !segment_.prepare(segment_.layout().pool)) return false;
  has_pages_ = true;
  const bool only_its_own = borrower.chunks >= kMostChunksPerLink;
  // The first pass uses the readers' last known positions. Fetching a new one costs a cache miss.
  for (const bool look : {false, true}) {
    const Borrower* looked_at = nullptr;
    for (uint32_t step = 0; step < kChunks; ++step) {
      const uint32_t index = (next_ + step) % kChunks;
      Borrower* holder = chunks_[index].borrower;
      if (only_its_own && holder != &borrower) continue;
      if (holder) {
        if (look && std::exchange(looked_at, holder) != holder) holder->ring.refresh();
        if (holder->ring.lines_consumed() < chunks_[index].needed_until) continue;
        reclaim(index);
      }
      chunks_[index].borrower = &borrower;
      ++borrower.chunks;
      borrower.current = index;
      borrower.used = 0;
      next_ = index + 1;
      return true;
    }
  }
  return false;
}

void ChunkPool::release(Borrower& borrower) {
  for (uint32_t index = 0; index < kChunks; ++index) {
    if (chunks_[index].borrower == &borrower) reclaim(index);
  }
}

}  // namespace netshm::shm
