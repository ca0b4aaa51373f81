// What happens after billions of lines. It is a program of its own because it needs optimisation.
#include <gtest/gtest.h>

#include "prov_shm/chunk_pool.hpp"

namespace netshm::shm {
namespace {

TEST(ChunkPool, TakesBackChunksThatWereReadHalfTheStampsAgo) {
  Segment segment;
  ChunkPool pool(segment);
  LargeRing large{};
  RingWriter ring(segment.layout(), 0, large);
  ChunkPool::Borrower borrower{ring};
  const auto write_and_read = [&](size_t size) {
    ring.reserve(size);
    ring.publish(RecordType::bytes, size);
    segment.layout().controls[0].consumed.store(ring.head(), std::memory_order_release);
  };
  for (uint32_t i = 0; i < kChunks; ++i) {
    ASSERT_TRUE(pool.find_room(borrower, kChunkSize, ChunkPool::Traffic::stream));
    pool.take(borrower, kChunkSize);
    write_and_read(sizeof(PoolRange));
  }
  segment.layout().controls[0].may_move = 1;
  while (ring.head() < (1U << 31) + 1000) write_and_read(ring.longest());
  EXPECT_TRUE(pool.find_room(borrower, kChunkSize, ChunkPool::Traffic::stream));
}

}  // namespace
}  // namespace netshm::shm
