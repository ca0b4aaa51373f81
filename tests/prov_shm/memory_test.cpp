// The shared memory that a context allocates, and for whom.
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <list>

#include "prov_shm/chunk_pool.hpp"
#include "tests/support/neighbour.hpp"

namespace netshm::test {
namespace {

TEST(ShmMemory, EveryBusyWriterGetsALargeRing) {
  shm::NameFormat format;
  Bench bench(format);
  Neighbour reader(bench);
  std::list<Neighbour> writers;
  for (int count = 0; count < 130; ++count) {
    Neighbour& writer = writers.emplace_back(bench);
    const auto send = [&](int messages) {
      for (int i = 0; i < messages; ++i) {
        reader.post({}, 0, nullptr);
        writer.send(0, {}, 0);
      }
    };
    const auto deliver = [&] {
      for (int polls = 0; polls < 200 && reader.ctx.receives().posted() > 0; ++polls) {
        reader.ctx.progress();
        writer.ctx.progress();
      }
    };
    send(1);
    for (Neighbour* each : {&reader, &writer, &reader, &writer}) each->hear_as_far_as(writer);
    for (int burst = 0; burst < 80; ++burst) {
      send(16);
      deliver();
    }
    ASSERT_EQ(reader.ctx.receives().posted(), 0);
    const Lock::Guard guard(writer.ctx.lock());
    const auto& link = static_cast<shm::Link&>(writer.ctx.peers().resolve(0)->route->channel());
    ASSERT_GT(link.outbox.ring.longest(), shm::kSmallRingLines * kCacheLine) << "writer " << count;
  }
}

using Traffic = shm::ChunkPool::Traffic;

class ShmPool : public testing::Test {
 protected:
  struct Link {
    Link(shm::Layout& layout, uint32_t index)
        : ring(layout, index, large), control(layout.controls[index]) {}

    shm::LargeRing large{};
    shm::RingWriter ring;
    shm::RingControl& control;
    shm::ChunkPool::Borrower borrower{ring};
  };

  Link& add_link() { return links_.emplace_back(segment_.layout(), links_.size()); }
  bool write(Link& link, uint32_t size, bool is_read, Traffic traffic = Traffic::stream) {
    if (!link.ring.reserve(0) || !pool_.find_room(link.borrower, size, traffic)) return false;
    pool_.take(link.borrower, size);
    link.ring.publish(shm::RecordType::pooled, 0);
    if (is_read) link.control.consumed = link.ring.head();
    return true;
  }
  /// Frees the pool's pages, since untouched ones show only in the total of the file.
  size_t pool_bytes() const {
    const size_t before = allocated();
    EXPECT_EQ(fallocate(segment_.file().get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                        offsetof(shm::Layout, pool), sizeof(shm::Layout::pool)),
              0);
    return before - allocated();
  }

  shm::Segment segment_;
  shm::ChunkPool pool_{segment_};

 private:
  size_t allocated() const {
    struct stat status {};
    fstat(segment_.file().get(), &status);
    return status.st_blocks * size_t{512};
  }

  std::list<Link> links_;
};

TEST_F(ShmPool, StaysSmallForManyQuietPeersAndForAPingPong) {
  for (int peer = 0; peer < 256; ++peer) {
    Link& link = add_link();
    for (int i = 0; i < 4; ++i) ASSERT_TRUE(write(link, 4 * kKiB, true));
    // As for the lone piece that may come next, and never does.
    ASSERT_TRUE(pool_.find_room(link.borrower, shm::kChunkSize, Traffic::lone));
  }
  Link& talker = add_link();
  for (int i = 0; i < 10'000; ++i) ASSERT_TRUE(write(talker, 12 * kKiB, true, Traffic::lone));
  EXPECT_LE(pool_bytes(), 640 * kKiB);
}

TEST_F(ShmPool, GrowsForLongPayloadsToManyPeersButNotForShortOnes) {
  const auto peers_served = [&](Traffic traffic) {
    size_t count = 0;
    while (write(add_link(), 8 * kKiB, false, traffic)) ++count;
    return count;
  };
  const size_t at_first = peers_served(Traffic::stream);
  EXPECT_EQ(at_first * shm::kChunkSize, 640 * kKiB);
  EXPECT_EQ(at_first + peers_served(Traffic::bulk), shm::kChunks);
}

TEST_F(ShmPool, GrowsWithAStreamAndLeavesRoomBesideAPeerThatDoesNotRead) {
  Link& stream = add_link();
  stream.control.may_move = 1;
  for (int i = 0; i < 1000; ++i) ASSERT_TRUE(write(stream, shm::kChunkSize, true));
  size_t unread = 0;
  while (write(stream, shm::kChunkSize, false)) unread += shm::kChunkSize;
  EXPECT_EQ(unread, 2 * kMiB);
  EXPECT_TRUE(write(add_link(), shm::kChunkSize, false));
}

}  // namespace
}  // namespace netshm::test
