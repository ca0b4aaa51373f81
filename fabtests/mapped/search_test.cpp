// To find a region's file, the target reads /proc/self/maps, which may take a tenth of a second.
#include <dlfcn.h>

#include <atomic>

#include "fabtests/mapped/shared_region.hpp"

namespace fabtest {
namespace {

std::atomic<int> searches;
std::atomic<bool> searches_stall;

TEST(Search, HoldsUpNoAccessAndIsNotRepeatedInVain) {
  const auto initiator = [](Node& node) {
    const Remote remote = offered(node);
    for (const char* stage : {"stalled", "again"}) {
      for (uint64_t word = 0; word < 3000; ++word) ASSERT_EQ(write_word(node, remote, word), 0);
      node.rank.publish(stage);
      doze_for(20ms);
      Endpoint another(node, {});
      const Bytes word(8);
      for (int i = 0; i < 10; ++i) {
        post_write(another, node.other, word, remote);
        node.cq.wait(&word);
      }
    }
    done_with(node);
  };
  run_pair({}, initiator, [](Node& node) {
    const Region region(node.domain, 4096);
    searches = 0;
    searches_stall = true;
    node.rank.publish_value("region", region.remote());
    node.rank.await("stalled");
    searches_stall = false;
    node.rank.await("region done");
    EXPECT_EQ(searches, 1);
  });
}

}  // namespace
}  // namespace fabtest

// std::ifstream opens its file with this.
extern "C" [[gnu::visibility("default")]] FILE* fopen64(const char* path, const char* mode) {
  if (std::string_view(path) == "/proc/self/maps") {
    ++fabtest::searches;
    while (fabtest::searches_stall) usleep(1000);
  }
  return reinterpret_cast<decltype(&fopen64)>(dlsym(RTLD_NEXT, "fopen64"))(path, mode);
}
