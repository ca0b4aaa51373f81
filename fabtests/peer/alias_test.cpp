// lib/libfabric-netshm and lib/libfabric-tcp: the composite under other names.
#include <set>

#include "fabtests/support/fabtest.hpp"

namespace fabtest {
namespace {

// Replaces the usual folder with those that have these suffixes, for the ranks that follow.
class OtherFolders {
 public:
  explicit OtherFolders(std::initializer_list<const char*> suffixes) {
    std::string path;
    for (const char* suffix : suffixes) path += (path.empty() ? "" : ":") + usual_ + suffix;
    setenv("FI_PROVIDER_PATH", path.c_str(), 1);
  }
  ~OtherFolders() { setenv("FI_PROVIDER_PATH", usual_.c_str(), 1); }

 private:
  const std::string usual_ = getenv("FI_PROVIDER_PATH");
};

// The distinct names of the entries that are ours, or of those that are not.
std::set<std::string> listed(const char* provider, bool ours) {
  const Info hints(fi_allocinfo());
  if (provider != nullptr) hints->fabric_attr->prov_name = strdup(provider);
  fi_info* first = nullptr;
  fi_getinfo(kApiVersion, nullptr, nullptr, 0, hints.get(), &first);
  const Info entries(first);
  std::set<std::string> names;
  for (const fi_info* entry = first; entry != nullptr; entry = entry->next) {
    if ((FI_MAJOR(entry->fabric_attr->prov_version) == 1000) != ours) continue;
    names.insert(entry->fabric_attr->prov_name);
  }
  return names;
}

void expect_messages(const Config& config, bool over_shm) {
  run_pair(config, [&](Node& node) {
    EXPECT_EQ(node.info().fabric_attr->prov_name, config.provider);
    node.send(node.other, pattern(1, 100));
    EXPECT_TRUE(holds_pattern(node.receive(100), 1));
    EXPECT_EQ(node.stats().shm.tx_messages, over_shm ? 1U : 0U);
    EXPECT_EQ(node.stats().net.tx_messages, over_shm ? 0U : 1U);
  });
}

TEST(Aliases, EachIsTheComposite) {
  const OtherFolders folders({"-netshm", "-tcp"});
  for (const char* name : {"netshm", "tcp", "tcp;ofi_rxm"}) {
    SCOPED_TRACE(name);
    expect_messages({.provider = name}, true);
    setenv("FI_NET_SHM", "0", 1);
    expect_messages({.provider = name}, false);
    unsetenv("FI_NET_SHM");
  }
}

TEST(Aliases, AreSelectedByHintAndByVariable) {
  const OtherFolders folders({"", "-netshm", "-tcp"});
  for (const char* name : {"netshm", "tcp", "tcp;ofi_rxm"}) {
    run_alone([name] { EXPECT_EQ(listed(name, true), std::set<std::string>{name}); });
    run_alone([name] {
      setenv("FI_PROVIDER", name, 1);
      std::set<std::string> expected{name};
      if (expected.contains("tcp")) expected.insert("tcp;ofi_rxm");  // GASNet looks for it so
      EXPECT_EQ(listed(nullptr, true), expected);
      EXPECT_EQ(listed(name, true), std::set<std::string>{name});
      EXPECT_TRUE(listed(nullptr, false).empty());
    });
  }
}

TEST(Aliases, EachReturnsItselfAsHints) {
  const OtherFolders folders({"-netshm", "-tcp"});
  run_alone([] {
    for (const char* name : {"netshm", "tcp", "tcp;ofi_rxm"}) {
      const Info entry = find_entry({.provider = name});
      fi_info* again = nullptr;
      FI_CHECK(fi_getinfo(kApiVersion, nullptr, nullptr, 0, entry.get(), &again));
      EXPECT_STREQ(Info(again)->fabric_attr->prov_name, name);
    }
  });
}

TEST(Aliases, NetshmHidesNoBuiltInProvider) {
  run_ranks(2, [](Rank& rank) {
    const OtherFolders folders({rank.id() == 0 ? "-netshm" : "-absent"});
    std::string names;
    for (const std::string& name : listed(nullptr, false)) names += name + ' ';
    EXPECT_NE(names.find("shm "), std::string::npos) << names;
    const auto both = rank.gather_bytes(Bytes(names.begin(), names.end()));
    EXPECT_EQ(both[0], both[1]) << names;
    EXPECT_EQ(listed(nullptr, true).size(), rank.id() == 0 ? 1U : 0U);
  });
}

TEST(Aliases, TcpEchoesTheProtocolThatHintsAskFor) {
  const OtherFolders folders({"-tcp"});
  for (const auto& [name, protocol] :
       {std::pair{"tcp", FI_PROTO_XNET}, std::pair{"tcp;ofi_rxm", FI_PROTO_RXM}}) {
    const Config config{.provider = name, .hints = [protocol = protocol](fi_info& hints) {
                          hints.ep_attr->protocol = protocol;
                        }};
    run_alone([&, protocol = protocol] {
      EXPECT_EQ(find_entry(config)->ep_attr->protocol, static_cast<uint32_t>(protocol));
    });
    expect_messages(config, true);
  }
}

TEST(Aliases, TalkToTheUsualEntries) {
  run_ranks(2, [](Rank& rank) {
    const OtherFolders folders({rank.id() == 0 ? "-tcp" : ""});
    Node node(rank, {.provider = rank.id() == 0 ? "tcp" : kComposite});
    node.send(node.other, pattern(1, 100));
    EXPECT_TRUE(holds_pattern(node.receive(100), 1));
    EXPECT_EQ(node.stats().shm.tx_messages, 1U);
    rank.barrier();
  });
}

}  // namespace
}  // namespace fabtest
