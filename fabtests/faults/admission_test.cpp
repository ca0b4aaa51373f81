// Who gets in when nothing is set: those who have an endpoint's whole address, or its user's key.
#include <gmock/gmock.h>
#include <netinet/in.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;

// Each rank moves into a home of its own, or into one that it shares.
class Admission : public testing::Test {
 protected:
  void SetUp() override {
    if (!target().has_net()) GTEST_SKIP() << "the entry shm has no ports, and is for one user";
    std::string name = fs::temp_directory_path() / "netshm-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    homes_ = name;
  }
  void TearDown() override { fs::remove_all(homes_); }

  void live_in(const char* home) const {
    fs::create_directory(homes_ / home);
    live_at(homes_ / home);
  }
  static void live_nowhere() { live_at("/dev/null/home"); }
  fs::path key_file(const char* home) const { return homes_ / home / ".config/netshm/key"; }

  fs::path homes_;

 private:
  static void live_at(const fs::path& home) {
    unsetenv("FI_NET_USER_KEY");
    unsetenv("XDG_CONFIG_HOME");
    setenv("HOME", home.c_str(), 1);
  }
};

Config in_family(uint32_t format) {
  return {.hints = [format](fi_info& hints) { hints.addr_format = format; }};
}

// As anybody can who sees the socket.
fi_addr_t insert_host_and_port(Endpoint& endpoint, const Bytes& name) {
  std::array<char, 128> text{};
  size_t size = text.size();
  fi_av_straddr(endpoint.av, name.data(), text.data(), &size);
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  EXPECT_EQ(fi_av_insertsvc(endpoint.av, text.data(), nullptr, &address, 0, nullptr), 1);
  return address;
}

// An endpoint with a receive from anybody, and a region whose key is no secret.
struct Exposed : Endpoint {
  static constexpr Remote kRemote{0, 42};

  explicit Exposed(Config config = {}) : Endpoint((config.mr_mode = 0, config)) {
    FI_CHECK(fi_mr_reg(domain, memory.data(), memory.size(), Region::kAllAccess, 0, kRemote.key, 0,
                       keep<Fid<fid_mr>>().out(), nullptr));
    post_receive(in);
  }
  ~Exposed() { ep.close(); }

  void expect_untouched() {
    EXPECT_TRUE(cq.stays_empty());
    EXPECT_TRUE(holds_pattern(memory, 9));
    EXPECT_EQ(stats().net.rx_bytes + stats().shm.rx_bytes, 0U);
  }
  void expect_message() {
    cq.wait(&in);
    EXPECT_TRUE(holds_pattern(in, 1));
  }

  Bytes in = Bytes(8);
  Bytes memory = pattern(9, 8);
};

// Sends, writes, reads and adds. Returns the last failure.
Completion expect_refused(Endpoint& from, fi_addr_t to) {
  const Bytes message = pattern(1, 8);
  const Bytes written = pattern(2, 8);
  Bytes read(8);
  Bytes fetched(8);
  Completion last;
  const auto expect_failure = [&](const Bytes& context) {
    last = from.cq.outcome(&context, 2 * kDeathNotice);
    EXPECT_NE(last.err, 0);
  };
  post_flagged_send(from, to, message, 0, FI_DELIVERY_COMPLETE);
  expect_failure(message);
  post_write(from, to, written, Exposed::kRemote);
  expect_failure(written);
  post_read(from, to, read, Exposed::kRemote);
  expect_failure(read);
  post_increment(from, to, fetched, Exposed::kRemote);
  expect_failure(fetched);
  return last;
}

void run_server_and_client(const RankBody& server, const RankBody& client) {
  run_ranks(2, [&](Rank& rank) { (rank.id() == 0 ? server : client)(rank); });
}

TEST_F(Admission, AStrangerWithOnlyTheHostAndPortIsRefusedAndTheWholeAddressGetsIn) {
  for (const uint32_t format : {FI_SOCKADDR_IN, FI_SOCKADDR_IN6}) {
    const auto server = [&](Rank& rank) {
      live_nowhere();
      Exposed endpoint(in_family(format));
      rank.publish("server", endpoint.name());
      rank.await("refused");
      endpoint.expect_untouched();
      rank.barrier();
      endpoint.expect_message();
      rank.barrier();
    };
    run_server_and_client(server, [&](Rank& rank) {
      live_in("stranger");
      Endpoint endpoint(in_family(format));
      const Bytes name = rank.await("server");
      const Completion refusal = expect_refused(endpoint, insert_host_and_port(endpoint, name));
      EXPECT_EQ(refusal.err, FI_EACCES);
      EXPECT_THAT(refusal.text, AllOf(HasSubstr(key_file("stranger")), HasSubstr("FI_NET_USER_KEY"),
                                      HasSubstr("FI_NET_PUBLIC")));
      rank.publish("refused");
      rank.barrier();
      endpoint.send(endpoint.av.insert(name), pattern(1, 8));
      target().has_shm() ? expect_only_shm(endpoint) : expect_only_net(endpoint);
      rank.barrier();
    });
  }
}

TEST_F(Admission, AJobThatPassesWholeAddressesLeavesTheHomeAlone) {
  run_ranks(2, as_node([this](Rank&) { live_in("user"); }, exchange_every_size));
  EXPECT_TRUE(fs::is_empty(homes_ / "user"));
}

TEST_F(Admission, ALaterEndpointOnThePortGetsNothingThatWasMeantForTheEarlier) {
  enum class Before { kStrangers, kConnected, kConnectedAndTheLaterCalls };
  const auto at_the_one_port = [] {
    setenv("FI_NET_PORT_LOW_RANGE", "41000", 1);
    setenv("FI_NET_PORT_HIGH_RANGE", "41000", 1);
  };
  const auto play = [&](Before before) {
    Job job(2);
    job.start(0, [&](Rank& rank) {
      Endpoint endpoint;
      rank.publish("survivor", endpoint.name());
      const fi_addr_t dead = endpoint.av.insert(rank.await("earlier"));
      if (before != Before::kStrangers) endpoint.send(dead, pattern(1, 8));
      rank.publish("met");
      const Bytes later = rank.await("later", Meanwhile::kIdle);
      if (before == Before::kConnectedAndTheLaterCalls) {
        Bytes in(8);
        endpoint.post_receive(in, 5);
        EXPECT_EQ(endpoint.cq.wait(&in).source, FI_ADDR_NOTAVAIL);
      }
      expect_refused(endpoint, dead);
      rank.publish("refused");
      rank.await("checked");
      const fi_addr_t living = endpoint.av.insert(later);
      EXPECT_NE(living, dead);
      endpoint.send(living, pattern(1, 8));
      expect_refused(endpoint, dead);
      rank.publish("done");
    });
    job.start(1, [&](Rank& rank) {
      at_the_one_port();
      const Exposed endpoint;
      rank.publish("earlier", endpoint.name());
      live_until_killed();
    });
    job.await("met");
    job.kill(1);
    job.start(1, [&](Rank& rank) {
      at_the_one_port();
      Exposed endpoint;
      rank.publish("later", endpoint.name());
      if (before == Before::kConnectedAndTheLaterCalls)
        endpoint.send(endpoint.av.insert(rank.await("survivor")), pattern(1, 8), 5);
      rank.await("refused");
      endpoint.expect_untouched();
      rank.publish("checked");
      endpoint.expect_message();
      rank.await("done");
      EXPECT_TRUE(holds_pattern(endpoint.memory, 9));
    });
    job.join();
  };
  SideBySide cases;
  for (const char* key : {"", "a key that both jobs have"}) {
    const Setting authorisation("FI_NET_AUTH_KEY", key);
    for (const Before before :
         {Before::kStrangers, Before::kConnected, Before::kConnectedAndTheLaterCalls}) {
      cases.start(numbered(key, static_cast<int>(before)), [&] { play(before); });
    }
  }
  cases.join();
}

// The client has the host and port, and the server learns the client's address from its message.
void meet_by_host_and_port(const std::function<void()>& server_setup,
                           const std::function<void()>& client_setup, const Config& at = {}) {
  const auto server = [&](Rank& rank) {
    server_setup();
    Config config = at;
    config.caps |= FI_SOURCE_ERR;
    Exposed endpoint(config);
    rank.publish("server", endpoint.name());
    const Completion arrival = endpoint.cq.outcome(&endpoint.in);
    ASSERT_EQ(arrival.err, FI_EADDRNOTAVAIL);
    EXPECT_EQ(arrival.err_data, rank.await("client"));
    endpoint.send(endpoint.av.insert(arrival.err_data), pattern(2, 8));
    rank.barrier();
  };
  run_server_and_client(server, [&](Rank& rank) {
    client_setup();
    Endpoint endpoint;
    rank.publish("client", endpoint.name());
    const fi_addr_t address = insert_host_and_port(endpoint, rank.await("server"));
    endpoint.send(address, pattern(1, 8));
    EXPECT_EQ(endpoint.receive(8, 0, address), pattern(2, 8));
    target().has_shm() ? expect_only_shm(endpoint) : expect_only_net(endpoint);
    rank.barrier();
  });
}

TEST_F(Admission, OneUserMeetsByHostAndPortWithNoStep) {
  for (const Config& at : {Config{}, at_port("7000")}) {
    fs::remove_all(homes_ / "user");
    const auto at_home = [this] { live_in("user"); };
    meet_by_host_and_port(at_home, at_home, at);
    EXPECT_EQ(fs::status(key_file("user")).permissions(),
              fs::perms::owner_read | fs::perms::owner_write);
    EXPECT_EQ(std::distance(fs::directory_iterator(key_file("user").parent_path()), {}), 1);
  }
}

TEST_F(Admission, EachStepThatTheErrorNamesWorks) {
  const auto write_key = [this](const char* home, const char* content) {
    live_in(home);
    fs::create_directories(key_file(home).parent_path());
    std::ofstream(key_file(home)) << content;
    chmod(key_file(home).c_str(), 0600);
  };
  const auto set = [](const char* name, const char* value) {
    live_nowhere();
    setenv(name, value, 1);
  };
  const auto with_the_file = [&] { write_key("here", "sesame\n"); };
  meet_by_host_and_port(with_the_file, [&] { write_key("there", "\xef\xbb\xbfsesame \r\n"); });
  meet_by_host_and_port(with_the_file, [&] { set("FI_NET_USER_KEY", "\"sesame\""); });
  meet_by_host_and_port([&] { set("FI_NET_PUBLIC", "1"); }, [this] { live_in("stranger"); });
  meet_by_host_and_port([&] { set("FI_NET_PUBLIC", "1"); }, live_nowhere);
  const auto authorised = [&] { set("FI_NET_AUTH_KEY", "sesame"); };
  meet_by_host_and_port(authorised, authorised);
}

TEST_F(Admission, ASendThatMakesAndReadsTheKeyIsNoCancellationPoint) {
  run_alone([this] {
    live_in("user");
    const Exposed server;
    Endpoint client({.threading = FI_THREAD_SAFE});
    const fi_addr_t to = insert_host_and_port(client, server.name());
    bool returned = false;
    std::thread([&] {
      pthread_cancel(pthread_self());
      returned = fi_tinject(client, nullptr, 0, to, 0) == 0;
    }).join();
    EXPECT_TRUE(returned);
    EXPECT_TRUE(fs::exists(key_file("user")));
  });
}

TEST_F(Admission, AKeyThatCannotBeUsedIsNamedWithTheCause) {
  const auto expect_cause = [this](const std::function<void()>& spoil, const char* cause) {
    run_alone([&] {
      fs::remove_all(homes_ / "user");
      live_in("user");
      const Endpoint maker(at_port("7000"));
      spoil();
      Exposed server;
      Endpoint client;
      const Completion refusal =
          expect_refused(client, insert_host_and_port(client, server.name()));
      EXPECT_THAT(refusal.text, AllOf(HasSubstr(cause), HasSubstr("FI_NET_USER_KEY")));
      server.expect_untouched();
    });
  };
  expect_cause([this] { chmod(key_file("user").c_str(), 0644); }, "chmod 600");
  expect_cause([this] { fs::resize_file(key_file("user"), 0); }, "is empty");
  expect_cause(live_nowhere, "cannot create /dev/null/home/.config/netshm/key");
}

TEST_F(Admission, NeitherAPublicServiceNorTheUsersKeyDoesWithoutTheAuthorisationKey) {
  run_alone([this] {
    live_in("user");
    Endpoint client;
    setenv("FI_NET_AUTH_KEY", "sesame", 1);
    for (const char* is_public : {"0", "1"}) {
      setenv("FI_NET_PUBLIC", is_public, 1);
      Exposed server;
      EXPECT_EQ(expect_refused(client, insert_host_and_port(client, server.name())).err, FI_EACCES);
      server.expect_untouched();
    }
  });
}

TEST_F(Admission, AnotherUserAtANamedPortIsAnotherEndpoint) {
  run_alone([this] {
    live_in("user");
    const Bytes name = Endpoint(at_port("7000")).name();
    EXPECT_EQ(Endpoint(at_port("7000")).name(), name);
    Endpoint client;
    live_in("stranger");
    Exposed squatter(at_port("7000"));
    EXPECT_EQ(expect_refused(client, client.av.insert(name)).err, FI_ECONNREFUSED);
    squatter.expect_untouched();
  });
}

TEST_F(Admission, AnAddressThatWasFilledInByHandMeansItsHostAndPort) {
  run_alone([] {
    Endpoint server(at_port("7000"));
    Endpoint client;
    const Bytes another = Endpoint(at_port("7001")).name();
    const Bytes anothers_token(another.end() - 8, another.end());
    for (const Bytes& rest :
         {anothers_token, Bytes(8, 0xff), Bytes{16, 50, 84, 118, 255, 127, 0, 0}}) {
      Bytes name = server.name();
      std::ranges::copy(rest, &name[offsetof(sockaddr_in, sin_zero)]);
      client.send(client.av.insert(name), pattern(1, 8), 5);
      EXPECT_EQ(server.receive(8, 5), pattern(1, 8));
    }
  });
}

TEST_F(Admission, BothFormsOfAnAddressAreOneEntry) {
  run_alone([] {
    Endpoint sender;
    for (const bool whole_first : {true, false}) {
      Endpoint receiver;
      sender.send(sender.av.insert(receiver.name()), pattern(1, 8));
      const auto insert = [&](bool whole) {
        return whole ? receiver.av.insert(sender.name())
                     : insert_host_and_port(receiver, sender.name());
      };
      const fi_addr_t address = insert(whole_first);
      EXPECT_EQ(insert(!whole_first), address);
      EXPECT_EQ(receiver.receive(8, 0, address), pattern(1, 8));
      receiver.send(address, pattern(2, 8));
      EXPECT_EQ(sender.receive(8), pattern(2, 8));
    }
  });
}

TEST_F(Admission, AnEntryKeepsItsTokenWhenItsHostAndPortAreInsertedToo) {
  run_alone([] {
    Endpoint sender;
    setenv("FI_NET_PORT_LOW_RANGE", "41000", 1);
    setenv("FI_NET_PORT_HIGH_RANGE", "41000", 1);
    const Bytes earlier = Endpoint().name();
    fi_addr_t dead = sender.av.insert(earlier);
    EXPECT_EQ(insert_host_and_port(sender, earlier), dead);
    Exposed later;
    expect_refused(sender, dead);
    later.expect_untouched();

    for (int insertions = 0; insertions < 2; ++insertions)
      FI_CHECK(fi_av_remove(sender.av, &dead, 1, 0));
    sender.send(insert_host_and_port(sender, earlier), pattern(1, 8));
    later.expect_message();
  });
}

TEST_F(Admission, TheTokenPassesThroughHintsAndSharedVectors) {
  run_alone([] {
    live_nowhere();
    Exposed server;
    const Bytes name = server.name();
    Config config{.av = {.type = FI_AV_TABLE, .name = "admission"}};
    config.hints = [&](fi_info& hints) {
      hints.addr_format = FI_SOCKADDR_IN;
      hints.dest_addr = memcpy(malloc(name.size()), name.data(), name.size());
      hints.dest_addrlen = name.size();
    };
    Endpoint inserter(config);
    Endpoint client(config);
    ASSERT_EQ(fi_av_insert(inserter.av, inserter.info().dest_addr, 1, nullptr, 0, nullptr), 1);
    client.send(0, pattern(1, 8));
    server.expect_message();
  });
}

}  // namespace
}  // namespace fabtest
