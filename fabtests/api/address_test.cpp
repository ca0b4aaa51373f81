// Address vectors, and what completions say of a sender.
#include <arpa/inet.h>
#include <fcntl.h>

#include <filesystem>

#include "fabtests/api/common.hpp"

namespace fabtest {
namespace {

Bytes lookup(fid_av* av, fi_addr_t address) {
  Bytes name(256);
  size_t size = name.size();
  FI_CHECK(fi_av_lookup(av, address, name.data(), &size));
  name.resize(size);
  return name;
}

std::string printed(fid_av* av, const Bytes& name) {
  char text[256];
  size_t size = sizeof text;
  EXPECT_EQ(fi_av_straddr(av, name.data(), text, &size), text);
  EXPECT_EQ(size, strlen(text) + 1);
  return text;
}

// The names of endpoints that no longer exist.
std::vector<Bytes> some_names(const Endpoint& sibling, size_t count) {
  std::deque<Endpoint> endpoints;
  std::vector<Bytes> names(count);
  for (Bytes& name : names) name = endpoints.emplace_back(sibling, Config{}).name();
  return names;
}

bool has_ip_addresses() { return target().has_net() && target().on_loopback(); }

TEST(AddressVector, BothTypesCarryMessages) {
  for (const fi_av_type type : {FI_AV_MAP, FI_AV_TABLE, FI_AV_UNSPEC}) {
    run_pair({.av = {.type = type}}, [](Node& node) {
      node.send(node.other, pattern(1, 8));
      EXPECT_TRUE(holds_pattern(node.receive(8, 0, node.other), 1));
    });
  }
}

TEST(AddressVector, ATableFillsItsLowestFreeIndex) {
  run_alone([] {
    Endpoint endpoint({.av = {.type = FI_AV_TABLE, .count = 2}});
    const std::vector<Bytes> names = some_names(endpoint, 5);
    Bytes packed;
    for (size_t i = 0; i < 4; ++i) packed.insert(packed.end(), names[i].begin(), names[i].end());
    EXPECT_EQ(fi_av_insert(endpoint.av, packed.data(), 4, nullptr, FI_MORE, nullptr), 4);
    for (size_t i = 0; i < 4; ++i) EXPECT_EQ(lookup(endpoint.av, i), names[i]);

    fi_addr_t removed[] = {2, 1};
    EXPECT_EQ(fi_av_remove(endpoint.av, removed, 2, 0), 0);
    EXPECT_EQ(fi_av_remove(endpoint.av, removed, 1, 0), -FI_EINVAL);
    size_t size = packed.size();
    for (const fi_addr_t unset : {1, 99}) {
      EXPECT_EQ(fi_av_lookup(endpoint.av, unset, packed.data(), &size), -FI_EINVAL);
    }
    EXPECT_EQ(endpoint.av.insert(names[4]), 1U);
    EXPECT_EQ(endpoint.av.insert(names[1]), 2U);
    EXPECT_EQ(endpoint.av.insert(names[2]), 4U);
  });
}

TEST(AddressVector, ShortBuffersGetAPrefixAndTheFullLength) {
  run_nodes(1, {}, [](Node& node) {
    const Bytes name = node.name();
    EXPECT_LE(name.size(), 56U);
    Bytes bytes(name.size(), kUntouched);
    size_t size = 3;
    FI_CHECK(fi_av_lookup(node.av, node.self, bytes.data(), &size));
    EXPECT_EQ(size, name.size());
    EXPECT_TRUE(same_bytes(std::span(bytes).first(3), std::span(name).first(3)));
    EXPECT_TRUE(holds_only(std::span(bytes).subspan(3), kUntouched));

    size = 0;
    EXPECT_EQ(fi_getname(node.ep.fid(), nullptr, &size), -FI_ETOOSMALL);
    EXPECT_EQ(size, name.size());

    char text[5];
    size = sizeof text;
    fi_av_straddr(node.av, name.data(), text, &size);
    EXPECT_EQ(text, printed(node.av, name).substr(0, sizeof text - 1));
    EXPECT_EQ(size, printed(node.av, name).size() + 1);
  });
}

TEST(AddressVector, TakesItsOwnPrintedForm) {
  run_alone([] {
    Endpoint endpoint;
    const std::string text = printed(endpoint.av, endpoint.name());
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    ASSERT_EQ(fi_av_insertsvc(endpoint.av, text.c_str(), nullptr, &address, 0, nullptr), 1) << text;
    EXPECT_EQ(printed(endpoint.av, lookup(endpoint.av, address)), text);
    EXPECT_EQ(endpoint.av.insert(endpoint.name()), address);  // which adds the token
    EXPECT_EQ(lookup(endpoint.av, address), endpoint.name());
  });
}

TEST(AddressVector, InsertsByHostAndServiceAndSymmetrically) {
  SKIP_UNLESS(has_ip_addresses());
  run_alone([] {
    Endpoint endpoint({.node = "127.0.0.1", .service = "47002"});
    fi_addr_t addresses[4];
    ASSERT_EQ(fi_av_insertsvc(endpoint.av, "127.0.0.1", "47002", addresses, 0, nullptr), 1);
    endpoint.send(addresses[0], pattern(1, 8));
    EXPECT_TRUE(holds_pattern(endpoint.receive(8, 0, addresses[0]), 1));

    ASSERT_EQ(fi_av_insertsym(endpoint.av, "127.0.0.255", 2, "5000", 2, addresses, 0, nullptr), 4);
    const char* wanted[] = {"127.0.0.255:5000", "127.0.0.255:5001", "127.0.1.0:5000",
                            "127.0.1.0:5001"};
    for (size_t i = 0; i < 4; ++i) {
      EXPECT_EQ(printed(endpoint.av, lookup(endpoint.av, addresses[i])),
                std::string("fi_sockaddr_in://") + wanted[i]);
    }
  });
}

TEST(AddressVector, TellsWhichInsertionsFailed) {
  SKIP_UNLESS(has_ip_addresses());
  run_alone([] {
    Domain domain;
    const Av av(domain);
    const in_addr loopback{htonl(INADDR_LOOPBACK)};
    const sockaddr_in names[] = {
        {AF_INET, 1, loopback}, {AF_APPLETALK, 2, loopback}, {AF_INET, 3, loopback}};
    std::array<fi_addr_t, 3> addresses{};
    std::array<int, 3> errors = {-1, 0, -1};
    EXPECT_EQ(fi_av_insert(av, names, 3, addresses.data(), FI_SYNC_ERR, errors.data()), 2);
    EXPECT_EQ(addresses, (std::array<fi_addr_t, 3>{0, FI_ADDR_NOTAVAIL, 1}));
    EXPECT_TRUE(errors[0] == 0 && errors[1] != 0 && errors[2] == 0);
  });
}

TEST(AddressVector, APeerIsRemovedAndReinsertedWithTrafficInFlight) {
  run_pair({}, [](Node& node) {
    const Bytes name = lookup(node.av, node.other);
    std::vector<Bytes> messages(3 * kProtocolSizes.size());
    for (size_t n = 0; n < messages.size(); ++n) {
      messages[n] = pattern(n, kProtocolSizes[n % kProtocolSizes.size()]);
      node.post_send(node.other, messages[n]);
      FI_CHECK(fi_av_remove(node.av, &node.other, 1, 0));
      EXPECT_EQ(fi_tinject(node, nullptr, 0, node.other, 0), -FI_EINVAL);
      progress();
      node.other = node.av.insert(name);
    }
    for (const Bytes& message : messages) {
      EXPECT_TRUE(same_bytes(node.receive(message.size(), 0, node.other), message));
    }
    node.cq.drain(messages.size());
  });
}

TEST(AddressVector, AReusedIndexMeansTheNewPeer) {
  run_alone([] {
    Endpoint center;
    Endpoint old_peer;
    Endpoint new_peer;
    fi_addr_t index = center.av.insert(old_peer.name());
    center.send(index, pattern(1, 8));
    old_peer.send(old_peer.av.insert(center.name()), pattern(2, 8));
    await_unexpected(center, 0);
    FI_CHECK(fi_av_remove(center.av, &index, 1, 0));
    ASSERT_EQ(center.av.insert(new_peer.name()), index);

    center.send(index, pattern(3, 8));
    EXPECT_TRUE(holds_pattern(new_peer.receive(8), 3));
    new_peer.send(new_peer.av.insert(center.name()), pattern(4, 8));
    EXPECT_TRUE(holds_pattern(center.receive(8, 0, index), 4));
    Bytes orphan(8);
    center.post_receive(orphan);
    EXPECT_EQ(center.cq.wait(&orphan).source, FI_ADDR_NOTAVAIL);
  });
}

TEST(AddressVector, AUserIdStandsForTheSource) {
  run_alone([] {
    Endpoint endpoint({.caps = kDefaultCaps | FI_AV_USER_ID});
    fi_addr_t address = 0xabcdef;
    ASSERT_EQ(
        fi_av_insert(endpoint.av, endpoint.name().data(), 1, &address, FI_AV_USER_ID, nullptr), 1);
    EXPECT_EQ(address, 0U);
    endpoint.send(address, {});
    FI_CHECK(receive_tagged(endpoint, {.peer = address}));
    EXPECT_EQ(endpoint.cq.next().source, 0xabcdefU);
  });
}

// fi_av_set_user_id, which the oldest headers lack.
int set_user_id(fid_av* av, fi_addr_t address, fi_addr_t id) {
  using Function = int (*)(fid_av*, fi_addr_t, fi_addr_t, uint64_t);
  constexpr size_t kPlaceInOps = 10;
  return reinterpret_cast<const Function*>(av->ops)[kPlaceInOps](av, address, id, 0);
}

TEST(AddressVector, OneWithUserIdsNamesNoSourceUntilAnIdIsSet) {
  run_alone([] {
    Endpoint endpoint({.caps = kDefaultCaps | FI_AV_USER_ID,
                       .av = {.type = FI_AV_TABLE, .flags = FI_AV_USER_ID}});
    const fi_addr_t self = endpoint.av.insert(endpoint.name());
    const auto source_of_next = [&] {
      endpoint.send(self, {});
      FI_CHECK(receive_tagged(endpoint, {}));
      return endpoint.cq.next().source;
    };
    EXPECT_EQ(source_of_next(), FI_ADDR_NOTAVAIL);
    EXPECT_EQ(set_user_id(endpoint.av, self, 77), 0);
    EXPECT_EQ(source_of_next(), 77U);
    EXPECT_EQ(set_user_id(endpoint.av, self + 1, 78), -FI_EINVAL);
  });
}

TEST(AddressVector, AnUnknownSenderIsIntroducedByAnError) {
  run_ranks(2, [](Rank& rank) {
    Endpoint endpoint({.caps = kDefaultCaps | FI_SOURCE_ERR});
    const Bytes other = rank.gather_bytes(endpoint.name())[1 - rank.id()];
    for (const size_t size : kProtocolSizes) {
      fi_addr_t address = FI_ADDR_NOTAVAIL;
      if (rank.id() == 0) {
        address = endpoint.av.insert(other);
        endpoint.send(address, pattern(1, size), 5);
        endpoint.receive(0, 0, address);
      } else {
        Bytes bytes(size);
        endpoint.post_receive(bytes, 5);
        const Completion done = endpoint.cq.outcome(&bytes);
        EXPECT_EQ(done.err, FI_EADDRNOTAVAIL);
        EXPECT_EQ(std::pair(done.len, done.tag), std::pair(size, 5UL));
        EXPECT_TRUE(holds_pattern(bytes, 1));
        ASSERT_EQ(done.err_data, other);
        address = endpoint.av.insert(done.err_data);
        endpoint.send(address, {});
      }
      FI_CHECK(fi_av_remove(endpoint.av, &address, 1, 0));
    }
    rank.barrier();
  });
}

TEST(AddressVector, ANamedOneIsSharedBetweenProcesses) {
  SKIP_UNLESS(target().odd_domain.empty());  // a name holds within one domain
  const std::string name = "fabtest-" + std::to_string(getpid());
  run_ranks(2, [&](Rank& rank) {
    const bool writer = rank.id() == 0;
    fi_av_attr attr{
        .type = FI_AV_TABLE, .count = 8, .name = name.c_str(), .flags = writer ? 0 : FI_READ};
    if (!writer) {
      Domain domain;
      Fid<fid_av> absent;
      EXPECT_LT(fi_av_open(domain, &attr, absent.out(), nullptr), 0);
      rank.publish("not there");
    }
    rank.await(writer ? "not there" : "created");
    Endpoint endpoint({.av = attr});
    rank.publish("created");
    const std::vector<Bytes> names = rank.gather_bytes(endpoint.name());
    if (writer) {
      for (const Bytes& each : names) endpoint.av.insert(each);
    }
    rank.barrier();
    const fi_addr_t other = 1 - rank.id();
    EXPECT_EQ(lookup(endpoint.av, other), names[other]);
    endpoint.send(other, pattern(1, 8));
    EXPECT_TRUE(holds_pattern(endpoint.receive(8, 0, other), 1));
    rank.barrier();
  });
}

TEST(AddressVector, ASendFollowsAnIndexThatAnotherUserHasGivenAway) {
  const std::string name = "fabtest-" + std::to_string(getpid());
  run_alone([&] {
    const fi_av_attr attr{.type = FI_AV_TABLE, .name = name.c_str()};
    Endpoint sender({.av = attr});
    Endpoint writer({.av = attr});
    std::array<Endpoint, 2> receivers;
    for (const uint64_t n : {0, 1}) {
      Endpoint& receiver = receivers[n];
      fi_addr_t index = writer.av.insert(receiver.name());
      ASSERT_EQ(index, 0U);
      sender.send(index, pattern(n, 8));
      EXPECT_TRUE(holds_pattern(receiver.receive(8), n));
      FI_CHECK(fi_av_remove(writer.av, &index, 1, 0));
    }
  });
}

// The lock on a named address vector's first byte, as a process holds it that is stopped inside
// fi_av_open. It lasts until the descriptor is closed.
int lock_named_vector(const std::string& name) {
  for (const auto& file : std::filesystem::directory_iterator("/dev/shm")) {
    if (!file.path().string().ends_with(name)) continue;
    const int fd = open(file.path().c_str(), O_RDWR | O_CLOEXEC);
    const flock first_byte{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_len = 1};
    if (fcntl(fd, F_OFD_SETLK, &first_byte) == 0) return fd;
  }
  throw Failure("the address vector's file cannot be locked");
}

TEST(AddressVector, AStoppedUserOfANamedOneHoldsUpNoTraffic) {
  const std::string name = "fabtest-" + std::to_string(getpid());
  Job job(1);
  job.start(0, [&](Rank&) {
    fi_av_attr attr{.type = FI_AV_TABLE, .name = name.c_str()};
    Endpoint endpoint({.av = attr});
    const int lock = lock_named_vector(name);
    const fi_addr_t self = endpoint.av.insert(endpoint.name());
    endpoint.send(self, pattern(1, 8));
    EXPECT_TRUE(holds_pattern(endpoint.receive(8, 0, self), 1));
    if (target().composite()) {  // once is enough, as it takes seconds
      Fid<fid_av> second;
      EXPECT_EQ(fi_av_open(endpoint.domain, &attr, second.out(), nullptr), -FI_EBUSY);
    }
    close(lock);
  });
  job.join(kPatience);
}

}  // namespace
}  // namespace fabtest
