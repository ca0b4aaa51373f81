#include <sys/mount.h>

#include <iostream>

#include "fabtests/support/fabtest.hpp"

namespace {

// libfabric's verbs provider searches the kernel's symbols as each process starts, which would take
// most of these tests' time. Only our own mount namespace loses them.
void hide_kernel_symbols() {
  if (unshare(CLONE_NEWNS) == 0 && mount("", "/", "", MS_REC | MS_PRIVATE, nullptr) == 0) {
    mount("/dev/null", "/proc/kallsyms", "", MS_BIND, nullptr);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  constexpr int kCtestSkip = 77;
  testing::InitGoogleTest(&argc, argv);
  fabtest::choose_target(argc, argv);
  if (fabtest::target().on_loopback() && !fabtest::enter_private_network()) {
    std::cerr << "cannot run: this user may not create a network namespace\n";
    return getenv("CI") != nullptr ? EXIT_FAILURE : kCtestSkip;
  }
  hide_kernel_symbols();
  setenv("FI_NET_USER_KEY", "fabtests", 0);  // so that no key file is made in the home folder
  const int status = RUN_ALL_TESTS();
  const bool listing = testing::GTEST_FLAG(list_tests);
  if (!listing && testing::UnitTest::GetInstance()->test_to_run_count() == 0) {
    throw std::invalid_argument("the filter matches no test");
  }
  return status;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return EXIT_FAILURE;
}
