// Shared memory in containers and sandboxes, which forbid parts of it.
#include <sys/mount.h>
#include <sys/syscall.h>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

// Runs a pair three times: with `confine` applied to either rank, and to both.
void run_confined(const std::function<RankBody(const RankBody& confine)>& make_rank,
                  const std::function<void()>& confine) {
  for (const int ranks : {0b01, 0b10, 0b11}) {
    SCOPED_TRACE(numbered("mask of confined ranks:", ranks));
    run_ranks(2, make_rank([=](Rank& rank) {
                if ((ranks >> rank.id() & 1) != 0) confine();
              }));
  }
}

void confine_from_the_start(const std::function<void()>& confine, const NodeBody& body) {
  run_confined([&](const RankBody& prepare) { return as_node(prepare, body); }, confine);
}

void confine_once_open(const std::function<void()>& confine, const NodeBody& before,
                       const NodeBody& after) {
  const auto make_rank = [&](const RankBody& prepare) {
    return as_node([=](Node& node) {
      before(node);
      prepare(node.rank);
      node.rank.barrier();
      after(node);
    });
  };
  run_confined(make_rank, confine);
}

void exchange_over_shm(Node& node) {
  exchange_every_size(node);
  expect_only_shm(node);
}

void exchange_over_net(Node& node) {
  exchange_every_size(node);
  expect_only_net(node);
}

void refuse_memfd() { refuse_system_calls({SYS_memfd_create}, ENOSYS); }
void refuse_cross_process_copy() {
  refuse_system_calls({SYS_process_vm_readv, SYS_process_vm_writev}, EPERM);
}

TEST(ShmConfinement, NeedsNoDevShm) {
  const auto hide_dev = [](Rank&) {
    ASSERT_EQ(unshare(CLONE_NEWNS), 0);
    ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    ASSERT_EQ(mount("tmpfs", "/dev/shm", "tmpfs", MS_RDONLY, "size=4k"), 0);
  };
  run_ranks(2, as_node(hide_dev, exchange_over_shm));
}

TEST(MixedConfinement, UsesTheNicWithoutMemfd) {
  confine_from_the_start(refuse_memfd, exchange_over_net);
}

TEST(MixedConfinement, UsesTheNicWithoutMmap) {
  confine_from_the_start(refuse_shared_mappings, exchange_over_net);
}

TEST(MixedConfinement, CarriesOnWhenThePeersMemoryCannotBeMapped) {
  confine_once_open(
      refuse_shared_mappings, [](Node&) {}, exchange_every_size);
}

TEST(ShmConfinement, CarriesOnWhenMappingFailsAfterFirstContact) {
  const auto busy_then_every_size = [](Node& node) {
    for (int i = 0; i < 200; ++i) greet(node);  // a busy pair may want more memory
    exchange_every_size(node);
  };
  confine_once_open(refuse_shared_mappings, greet, busy_then_every_size);
}

TEST(ShmConfinement, ShmAloneExplainsThatItHasNoMemory) {
  for (const auto& [confine, call] :
       {std::pair{&refuse_memfd, "memfd"}, std::pair{&refuse_shared_mappings, "map"}}) {
    run_alone([confine = confine, call = call] {
      const std::string log = log_of("warn", [&] {
        confine();
        const Config config{.provider = kShmOnly};
        const auto domain = std::make_shared<Domain>(config);
        EXPECT_THROW(Endpoint(domain, config), Failure);
      });
      EXPECT_NE(log.find(call), std::string::npos) << log;
    });
  }
}

TEST(ShmConfinement, CopiesTwiceWhenCrossProcessCopyIsRefused) {
  confine_from_the_start(refuse_cross_process_copy, exchange_over_shm);
}

TEST(ShmConfinement, CopiesTwiceWhenCrossProcessCopyStopsWorking) {
  confine_once_open(refuse_cross_process_copy, exchange_every_size, exchange_over_shm);
}

TEST(ShmConfinement, CopiesTwiceWhenOnlyWritingIsRefused) {
  confine_from_the_start([] { refuse_system_calls({SYS_process_vm_writev}, EPERM); },
                         exchange_over_shm);
}

// With both confined, both are pid 1 and have their buffers at the same addresses: a copy that
// trusted the peer's pid would succeed, and fetch the wrong bytes.
TEST(ShmConfinement, CrossesPidNamespaces) {
  bool confined = false;
  const auto make_rank = [&](const RankBody& choose) -> RankBody {
    return [&confined, choose](Rank& rank) {
      choose(rank);
      const auto body = [&] { as_node(exchange_over_shm)(rank); };
      confined ? run_in_pid_namespace(body) : body();
    };
  };
  run_confined(make_rank, [&] { confined = true; });
}

TEST(ShmConfinement, CrossesUserNamespaces) {
  confine_from_the_start(enter_user_namespace, exchange_over_shm);
}

}  // namespace
}  // namespace fabtest
