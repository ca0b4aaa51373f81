// This program is built with ThreadSanitizer, and the provider is not. Any report fails it.
#include <thread>

#include "fabtests/support/fabtest.hpp"

namespace fabtest {
namespace {

// Each pause hands the endpoint to the progress thread, after enough calls for a lock's bias.
TEST(SanitizedProgram, HearsOfNoRace) {
  run_pair({}, [](Node& node) {
    for (const size_t size : {8, 20'000, 2'000'000}) {
      const Bytes out = pattern(size, size);
      for (int round = 0; round < 6; ++round) {
        for (int i = 0; i < 1000; ++i) progress();
        Bytes in(size);
        node.post_receive(in);
        node.post_send(node.other, out);
        if (round % 2 == node.rank.id()) std::this_thread::sleep_for(15ms);
        node.cq.drain(2);
        EXPECT_EQ(in, out);
      }
    }
  });
}

}  // namespace
}  // namespace fabtest
