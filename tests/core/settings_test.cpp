#include "core/settings/settings.hpp"

#include <gtest/gtest.h>

#include "core/base/abi.hpp"
#include "core/base/log.hpp"
#include "core/settings/spellings.hpp"

namespace netshm {
namespace {

TEST(Settings, SwitchesTakeTheUsualWords) {
  for (const char* yes : {"1", "yes", "Y", " On ", "TRUE\n"})
    EXPECT_EQ(parse_switch(yes), true) << yes;
  for (const char* no : {"0", "no", "n", "\tOFF", "False"})
    EXPECT_EQ(parse_switch(no), false) << no;
  for (const char* bad : {"", " ", "2", "ye", "yes please"}) EXPECT_FALSE(parse_switch(bad)) << bad;
}

TEST(Settings, SizesTakeTheUsualUnits) {
  for (const char* size :
       {"65536", "64K", "64k", " 64 KiB ", "64KB", "+64Ki", "0x10000", "0.0625M", "65536 B"}) {
    EXPECT_EQ(parse_size(size), 64 * kKiB) << size;
  }
  EXPECT_EQ(parse_size("1.5 GiB"), 1536 * kMiB);
  EXPECT_EQ(parse_size("0"), 0);
  for (const char* bad : {"", "K", "-1", "1.5", "64X", "64KK", "1e3", "nan", "inf", "6 4", "0x",
                          "99999999999999999999", "999999999T"}) {
    EXPECT_FALSE(parse_size(bad)) << bad;
  }
}

TEST(Settings, TimesAreSecondsUnlessTheySayOtherwise) {
  for (const char* time : {"90", "90s", " 90 SEC ", "1.5min", "90000ms"}) {
    EXPECT_TRUE(parse_duration(time) == 90s) << time;
  }
  EXPECT_TRUE(parse_duration("0.0000000001") > 0s) << "it must not turn into never";
  for (const char* bad : {"", "soon", "-1", "5 parsecs", "999999999999"}) {
    EXPECT_FALSE(parse_duration(bad)) << bad;
  }
}

TEST(Settings, NonsenseIsRefusedByName) {
  for (const char* name : {"FI_NET_SHM", "FI_NET_PEER_TIMEOUT", "FI_SHM_INJECT_SIZE"}) {
    setenv(name, "65K", 1);
    try {
      Settings::from_environment();
      ADD_FAILURE() << name << " was accepted";
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), FI_EINVAL);
      EXPECT_TRUE(std::string_view(error.what()).starts_with(name)) << error.what();
    }
    unsetenv(name);
  }
}

}  // namespace
}  // namespace netshm
