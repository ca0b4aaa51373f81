#pragma once

#include <sys/prctl.h>
#include <unistd.h>

#include "fabtests/support/fabtest.hpp"

namespace fabtest {

// Root is exempt from RLIMIT_MEMLOCK and from Yama.
inline void become_nobody() {
  constexpr uid_t kNobody = 65534;
  find_entry({});  // loads the plugin, which that user may be unable to read
  ASSERT_EQ(setgid(kNobody), 0);
  ASSERT_EQ(setuid(kNobody), 0);
  prctl(PR_SET_DUMPABLE, 1);  // as if it had been started by that user
}

}  // namespace fabtest
