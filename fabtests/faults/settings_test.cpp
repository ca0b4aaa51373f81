// Settings that make no sense, and the spellings that do.
#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

using NameAndValue = std::pair<const char*, const char*>;

TEST(MixedSettings, NonsenseIsRefusedByName) {
  const std::vector<NameAndValue> nonsense{
      {"FI_NET_SHM", "perhaps"},
      {"FI_NET_INJECT_SIZE", "-1"},
      {"FI_NET_INJECT_SIZE", "1G"},
      {"FI_NET_INJECT_SIZE", "8 apples"},
      {"FI_NET_IFACE", "no-such-nic"},
      {"FI_NET_PEER_TIMEOUT", "soon"},
      {"FI_NET_PEER_TIMEOUT", "-5"},
      {"FI_NET_UNEXPECTED_LIMIT", "99999999999999999999"},
      {"FI_NET_SEND_LIMIT", "0"},
      {"FI_NET_SEND_LIMIT", "99999999999G"},
      {"FI_NET_SOCKET_BUFFER", "large"},
      {"FI_NET_OFFLOAD", "2"},
      {"FI_NET_STATS", "loud"},
      {"FI_NET_PKEY", "0x18001"},
      {"FI_NET_SERVICE_LEVEL", "16"},
      {"FI_NET_PROGRESS_AFFINITY", "3-1"},
      {"FI_NET_PROGRESS_AFFINITY", "0,,last"},
      {"FI_SHM_INJECT_SIZE", "1.5.K"},
      {"FI_SHM_DISABLE_CMA", "cma"},
      {"FI_SHM_TX_SIZE", "0"},
      {"FI_SHM_RX_SIZE", "many"},
      {"FI_NET_IFACE", "lo,10.0.0.0/33"},
      {"FI_NET_IFACE", "lo,10.0.0/8"},
      {"FI_NET_IFACE", "^eth0 eth1"},
      {"FI_NET_IFACE", "^*"},
      {"FI_NET_IFACE", "lo,\"eth0"},
      {"FI_NET_RAILS", "'lo,eth0\""},
  };
  for (const NameAndValue& each : nonsense) {
    SCOPED_TRACE(std::string(each.first) + "=" + each.second);
    const Setting setting(each.first, each.second);
    run_alone([&] {
      const std::string log = log_of("warn", [] { EXPECT_THROW(Endpoint(), Failure); });
      EXPECT_NE(log.find(each.first), std::string::npos) << log;
    });
  }
}

TEST(MixedSettings, SizesHaveTheUsualSpellings) {
  run_alone([] {
    for (const char* spelling :
         {"2048", "2K", "2k", "2KiB", "2KB", "2 KiB", "  2048 ", "\"2K\"\r"}) {
      const Setting setting("FI_NET_INJECT_SIZE", spelling);
      EXPECT_EQ(find_entry({})->tx_attr->inject_size, 2048U) << '"' << spelling << '"';
    }
    const Setting limit("FI_NET_UNEXPECTED_LIMIT", "64MiB");
    EXPECT_NO_THROW(Endpoint());
  });
}

// An environment file keeps its quotes, and "$A,$B" may be a comma alone.
TEST(MixedSettings, ListsMayBeQuotedOrHaveNoItems) {
  run_alone([] {
    for (const char* spelling : {"\"absent,lo\"", "'lo'", "absent, 'lo'", "^\"absent\"", "\"\""}) {
      const Setting setting("FI_NET_IFACE", spelling);
      EXPECT_NO_THROW(Endpoint()) << spelling;
    }
    const Setting setting("FI_NET_IFACE", "^\"lo\"");
    EXPECT_THROW(Endpoint(), Failure);
  });
}

TEST(MixedSettings, TruthHasTheUsualSpellings) {
  const auto first_entry_with = [](const char* spelling) {
    const Setting setting("FI_NET_SHM", spelling);
    return std::string(find_entry({.provider = "net"})->fabric_attr->prov_name);
  };
  run_alone([&] {
    for (const char* yes : {"1", "yes", "On", "TRUE", " yes "}) {
      EXPECT_EQ(first_entry_with(yes), "net;shm") << yes;
    }
    for (const char* no : {"0", "no", "OFF", "False", " 0 "}) {
      EXPECT_EQ(first_entry_with(no), "net") << no;
    }
  });
}

}  // namespace
}  // namespace fabtest
