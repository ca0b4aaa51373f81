// libfabric's own lnx, linking our shm with tcp.
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "fabtests/support/fabtest.hpp"

namespace fabtest {
namespace {

constexpr size_t kLnxSizes[] = {1, 1000, 70'000, 2 << 20};

Config lnx_config() {
  setenv("FI_LNX_PROV_LINKS", "shm+tcp;ofi_rxm:lo", 1);
  Config config{.provider = "lnx", .caps = FI_TAGGED | FI_DIRECTED_RECV, .version = fi_version()};
  config.hints = [](fi_info& hints) {
    free(std::exchange(hints.domain_attr->name, nullptr));
    hints.addr_format = FI_FORMAT_UNSPEC;
  };
  return config;
}

// lnx hides its peers' endpoints, so the figure comes by the way that `netshm top` takes.
uint64_t our_statistic(const std::string& field) {
  sockaddr_un address{AF_UNIX};
  const std::string name = "netshm-inspect." + std::to_string(getpid());
  const size_t size = offsetof(sockaddr_un, sun_path) + 1 + name.copy(address.sun_path + 1, 64);
  const int fd = socket(AF_UNIX, SOCK_STREAM, 0);
  std::string answer(4096, '\0');
  const bool answered = connect(fd, reinterpret_cast<sockaddr*>(&address), size) == 0 &&
                        send(fd, "s", 1, 0) == 1 &&
                        recv(fd, answer.data(), answer.size(), MSG_WAITALL) > 0;
  close(fd);
  const size_t at = answer.find(' ' + field + '=');
  if (!answered || at == std::string::npos) throw Failure("our shm does not report " + field);
  return std::stoull(answer.substr(at + field.size() + 2));
}

Bytes lnx_name(const Endpoint& endpoint) {
  size_t size = 0;
  EXPECT_EQ(fi_getname(endpoint.ep.fid(), nullptr, &size), -FI_ETOOSMALL);
  Bytes name(size);
  FI_CHECK(fi_getname(endpoint.ep.fid(), name.data(), &size));
  return name;
}

// libfabric's tcp has no FI_HMEM, so here lnx links our shm alone.
TEST(LnxOnDevice, CarriesEverySize) {
  if (!target().device_memory) GTEST_SKIP() << "needs NETSHM_TEST_MEMORY=device";
  run_ranks(2, [](Rank& rank) {
    const Config config = lnx_config();
    setenv("FI_LNX_PROV_LINKS", "shm", 1);
    Endpoint endpoint(config);
    const fi_addr_t other =
        endpoint.av.insert(rank.gather_bytes(lnx_name(endpoint))[rank.id() ^ 1]);
    rank.barrier();
    for (const size_t size : kLnxSizes) {
      if (rank.id() == 0) endpoint.send(other, pattern(size, size));
      EXPECT_TRUE(rank.id() == 0 || holds_pattern(endpoint.receive(size), size));
    }
    EXPECT_GT(our_statistic(rank.id() == 0 ? "shm.tx_bytes" : "shm.direct_bytes"), 2U << 20);
    rank.barrier();
  });
}

// Open MPI looks at the entry, and stages device memory itself if that lacks FI_HMEM.
TEST(Lnx, OpensWithoutDeviceMemoryWhereWeCannotCopyIt) {
  run_alone([] {
    setenv("FI_HMEM", "system;rocr", 1);
    Config config = lnx_config();
    setenv("FI_LNX_PROV_LINKS", "shm", 1);
    config.caps |= FI_HMEM;
    config.mr_mode |= FI_MR_HMEM;
    Endpoint endpoint(config);
    EXPECT_EQ(endpoint.info().caps & FI_HMEM, 0U);
    endpoint.send(endpoint.av.insert(lnx_name(endpoint)), pattern(1, 8));
    EXPECT_TRUE(holds_pattern(endpoint.receive(8), 1));
  });
}

// Rank 0 receives from rank 1, its neighbour, and from rank 2. lnx tells hosts by the name at the
// start of an address, so another name there puts rank 2 on another host.
void gather_over_lnx(bool expected) {
  run_ranks(3, [&](Rank& rank) {
    Endpoint endpoint(lnx_config());
    std::vector<fi_addr_t> peers;
    for (Bytes& name : rank.gather_bytes(lnx_name(endpoint))) {
      if ((peers.size() == 2) != (rank.id() == 2)) name[0] ^= 1;
      peers.push_back(endpoint.av.insert(name));
    }

    size_t total = 0;
    for (const size_t size : kLnxSizes) {
      total += size;
      if (rank.id() != 0) {
        rank.barrier();
        endpoint.send(peers[0], pattern(size + rank.id(), size), size);
        continue;
      }
      Bytes near(size);
      Bytes far(size);
      if (!expected) {
        rank.barrier();
        wait_until("an unexpected message",
                   [] { return our_statistic("unexpected_messages") > 0; });
      }
      endpoint.post_receive(far, size, peers[2]);
      endpoint.post_receive(near, size, peers[1]);
      if (expected) rank.barrier();
      EXPECT_EQ(endpoint.cq.wait(&near).len, size);
      EXPECT_EQ(endpoint.cq.wait(&far).len, size);
      EXPECT_TRUE(holds_pattern(near, size + 1));
      EXPECT_TRUE(holds_pattern(far, size + 2));
    }
    rank.barrier();
    EXPECT_EQ(our_statistic("shm.rx_bytes"), rank.id() == 0 ? total : 0);
    EXPECT_EQ(our_statistic("shm.tx_bytes"), rank.id() == 1 ? total : 0);
    rank.barrier();
  });
}

TEST(Lnx, CarriesExpectedMessagesOverBothLinks) { gather_over_lnx(true); }

TEST(Lnx, CarriesUnexpectedMessagesOverBothLinks) { gather_over_lnx(false); }

TEST(Lnx, ClosesWithMessagesUnreceived) {
  run_alone([] {
    Endpoint endpoint(lnx_config());
    const fi_addr_t self = endpoint.av.insert(lnx_name(endpoint));
    const Bytes large(2 << 20);
    endpoint.send(self, pattern(1, 8));
    endpoint.post_send(self, large);
    wait_until("both messages", [] { return our_statistic("unexpected_messages") == 2; });
    endpoint.ep.close();
  });
}

}  // namespace
}  // namespace fabtest
