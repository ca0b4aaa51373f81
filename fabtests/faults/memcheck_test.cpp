// Run under valgrind, which must take all that arrives as initialised, and nothing that we send as
// uninitialised. It cannot see another process write to this one.
#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

TEST(Memcheck, TakesWhatArrivesInFreshMemoryAsInitialised) {
  run_pair({}, [](Node& node) {
    const bool by_address = (node.info().domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0;
    for (const size_t size : {size_t{8}, size_t{3000}, size_t{30000}, kMiB + 3}) {
      const Bytes out = pattern(size, size);
      const auto fresh = std::make_unique_for_overwrite<uint8_t[]>(3 * size);
      uint8_t* const received = fresh.get();
      uint8_t* const written = received + size;
      uint8_t* const read = written + size;
      Fid<fid_mr> mr;
      FI_CHECK(
          fi_mr_reg(node.domain, written, size, Region::kAllAccess, 0, 1, 0, mr.out(), nullptr));
      const Remote mine{by_address ? reinterpret_cast<uint64_t>(written) : 0, fi_mr_key(mr)};
      const Remote theirs = node.rank.gather(mine)[1 - node.rank.id()];

      // One at a time, so that the other side is free to help with the copy.
      for (const int initiator : {0, 1}) {
        if (node.rank.id() == initiator) {
          node.send(node.other, out);
          post_write(node, node.other, out, theirs);
          node.cq.wait(&out);
          FI_POST(fi_read(node.ep, read, size, nullptr, node.other, theirs.addr, theirs.key, read));
          node.cq.wait(read);
        } else {
          FI_POST(fi_trecv(node.ep, received, size, nullptr, node.other, 0, 0, received));
          node.cq.wait(received);
        }
        node.rank.barrier();
      }
      for (const uint8_t* arrived : {received, written, read}) {
        EXPECT_EQ(memcmp(arrived, out.data(), size), 0);
      }
    }
  });
}

}  // namespace
}  // namespace fabtest
