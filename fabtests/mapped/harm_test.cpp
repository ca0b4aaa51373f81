// Mapping a region shows no old pages, leaves the application's files as they are, and costs a peer
// neither its life nor the size of its core dump.
#include <sched.h>
#include <sys/inotify.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "fabtests/mapped/shared_region.hpp"

namespace fabtest {
namespace {

// Null is the default.
void with_each_setting(std::initializer_list<const char*> values,
                       const std::function<void()>& body) {
  for (const char* value : values) {
    SCOPED_TRACE(value ? value : "the default");
    std::optional<Setting> setting;
    if (value) setting.emplace("FI_SHM_MAP_REGIONS", value);
    body();
  }
}

void only_read(Node& node) {
  read_for_a_while(node, offered(node));
  done_with(node);
}

// The initiator has used the region, the target has `changed` something, and the initiator writes.
void write_after_the_change(Node& node) {
  only_read(node);
  node.rank.await("changed");
  EXPECT_EQ(write_word(node, offered(node), 777), 0);
  node.rank.barrier();
}

void expect_write_after_the_change(Node& node, const uint64_t& word) {
  node.rank.publish("changed");
  node.rank.barrier();
  EXPECT_EQ(__atomic_load_n(&word, __ATOMIC_ACQUIRE), 777U);
}

void map_other_pages_at(std::span<uint8_t> bytes) {
  ASSERT_NE(mmap(bytes.data(), bytes.size(), PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
            MAP_FAILED);
}

TEST(ChangingPages, AreFollowedUnlessTheModeSaysThatTheyStay) {
  with_each_setting({nullptr, "yes"}, [] {
    for (const bool sealed : {false, true}) {
      run_pair({.mr_mode = 0}, write_after_the_change, [sealed](Node& node) {
        const FileMemory memory(4096, sealed ? sealed_memfd() : memfd_create("own", 0));
        const Registration region(node.domain, memory.bytes);
        serve(node, region.remote);
        map_other_pages_at(memory.bytes);
        expect_write_after_the_change(node, memory.word());
      });
    }
  });
}

TEST(ChangingPages, AreFollowedOnceTheAllocatorHasTakenItsOwnBack) {
  const auto initiator = [](Node& node) {
    await_window(node, offered(node));
    write_after_the_change(node);
  };
  run_pair({.mr_mode = 0}, initiator, [](Node& node) {
    AllocatedMemory memory(node.domain, 4096);
    const Registration region(node.domain, memory.bytes);
    serve(node, region.remote);
    memory.release();
    map_other_pages_at(memory.bytes);
    expect_write_after_the_change(node, memory.word());
  });
}

// Each rank locks a byte of a file that all have open, and the last one has a region in it. A
// process cannot see its own locks but through the command for open file descriptions.
void expect_locks_to_last(int ranks, int file, bool mapped) {
  run_nodes(ranks, {}, [=](Node& node) {
    struct flock lock {
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = node.rank.id(), .l_len = 1
    };
    ASSERT_EQ(fcntl(file, F_SETLK, &lock), 0);
    const FileMemory memory(4096, dup(file));
    const Registration region(node.domain, memory.bytes);
    const Remote remote = node.rank.gather(region.remote).back();
    if (node.first()) {
      node.peers.resize(2, node.self);
      if (mapped) await_window(node, remote);
      read_for_a_while(node, remote);
    }
    node.rank.barrier();
    ASSERT_EQ(fcntl(file, F_OFD_GETLK, &lock), 0);
    EXPECT_EQ(lock.l_type, F_WRLCK) << "rank " << node.rank.id() << " has lost its lock";
  });
  close(file);
}

TEST(ApplicationsFile, KeepsItsRecordLocksOnBothSides) {
  const NamedFile file;
  for (const int ranks : {1, 2}) {
    with_each_setting({nullptr, "sealed"}, [&] {
      expect_locks_to_last(ranks, sealed_memfd(), true);
      expect_locks_to_last(ranks, file.open(), false);
    });
    with_each_setting({"yes"}, [&] { expect_locks_to_last(ranks, file.open(), true); });
  }
}

TEST(ApplicationsFile, IsNotSealed) {
  with_each_setting({nullptr, "sealed"}, [] {
    run_pair({}, only_read, [](Node& node) {
      const FileMemory memory(4096, memfd_create("own", MFD_ALLOW_SEALING));
      serve(node, Registration(node.domain, memory.bytes).remote);
      EXPECT_EQ(fcntl(memory.fd, F_GET_SEALS), 0);
      EXPECT_EQ(ftruncate(memory.fd, 0), 0);
    });
  });
}

TEST(ApplicationsFile, IsNeitherOpenedNorClosed) {
  with_each_setting({nullptr, "sealed"}, [] {
    for (const bool keeps_descriptor : {false, true}) {
      run_pair({}, only_read, [keeps_descriptor](Node& node) {
        const NamedFile file;
        FileMemory memory(4096, file.open());
        if (!keeps_descriptor) close(std::exchange(memory.fd, -1));
        const int events = inotify_init1(IN_NONBLOCK);
        ASSERT_GE(inotify_add_watch(events, file.path.c_str(), IN_OPEN | IN_CLOSE), 0);
        serve(node, Registration(node.domain, memory.bytes).remote);
        std::array<char, 1024> room{};
        EXPECT_EQ(read(events, room.data(), room.size()), -1);
      });
    }
  });
}

// Gives the rank an empty /dev/shm of its own, with so much room, as its working directory.
RankBody in_own_file_system(const std::string& size) {
  return [size](Rank&) {
    if (unshare(CLONE_NEWNS) != 0 ||
        mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
        mount("none", "/dev/shm", "tmpfs", 0, ("size=" + size).c_str()) != 0 ||
        chdir("/dev/shm") != 0) {
      throw Skip("this machine does not allow mount namespaces");
    }
  };
}

void run_prepared_pair(const RankBody& prepare, const NodeBody& initiator, const NodeBody& target) {
  Job job(2);
  job.start(kInitiator, as_node(prepare, initiator));
  job.start(kTarget, as_node(prepare, target));
  job.join();
}

// Opening it for writing would copy it into the container's own layer.
TEST(ApplicationsFile, OfAContainersImageIsNotCopied) {
  const auto in_container = [](Rank& rank) {
    in_own_file_system("1m")(rank);
    for (const char* folder : {"image", "own", "work", "root"}) mkdir(folder, 0700);
    std::ofstream("image/weights") << std::string(4096, 'w');
    if (mount("none", "root", "overlay", 0, "lowerdir=image,upperdir=own,workdir=work") != 0)
      throw Skip("this machine does not allow overlayfs");
  };
  with_each_setting({nullptr, "sealed", "yes"}, [&] {
    run_prepared_pair(in_container, only_read, [](Node& node) {
      void* start = mmap(nullptr, 4096, PROT_READ, MAP_SHARED, open("root/weights", O_RDONLY), 0);
      ASSERT_NE(start, MAP_FAILED);
      const std::span bytes(static_cast<uint8_t*>(start), 4096);
      serve(node, Registration(node.domain, bytes, FI_REMOTE_READ).remote);
      EXPECT_FALSE(std::filesystem::exists("own/weights"));
    });
  });
}

// The SIGBUS is the target's, whose handler takes its mistake back.
int mistreated_file;

TEST(TargetsMistake, ATruncatedFileKillsNoPeer) {
  for (const bool named : {false, true}) {
    run_pair({}, write_after_the_change, [named](Node& node) {
      const FileMemory memory(4096, named ? NamedFile().open() : memfd_create("own", 0));
      const Registration region(node.domain, memory.bytes);
      serve(node, region.remote);
      mistreated_file = memory.fd;
      std::signal(SIGBUS, [](int) { std::ignore = ftruncate(mistreated_file, 4096); });
      ASSERT_EQ(ftruncate(memory.fd, 0), 0);
      expect_write_after_the_change(node, memory.word());
    });
  }
}

TEST(TargetsMistake, AFullFileSystemKillsNoPeer) {
  run_prepared_pair(in_own_file_system("256k"), write_after_the_change, [](Node& node) {
    const FileMemory memory(4096, open("sparse", O_RDWR | O_CREAT, 0600));
    const Registration region(node.domain, memory.bytes);
    serve(node, region.remote);
    ASSERT_EQ(fallocate(memory.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 64 * kKiB), 0);
    mistreated_file = open("ballast", O_RDWR | O_CREAT, 0600);
    ASSERT_EQ(fallocate(mistreated_file, 0, 0, 256 * kKiB), 0);
    std::signal(SIGBUS, [](int) { std::ignore = ftruncate(mistreated_file, 0); });
    expect_write_after_the_change(node, memory.word());
  });
}

// There the first touch of a page raises SIGBUS once the host's commit limit is reached.
TEST(TargetsMistake, WithoutOvercommitOnlyAllocatedPagesAreMapped) {
  const auto pretend_mode_two = [](Rank& rank) {
    in_own_file_system("64k")(rank);
    std::ofstream("mode") << "2\n";
    if (mount("mode", "/proc/sys/vm/overcommit_memory", nullptr, MS_BIND, nullptr) != 0)
      throw Skip("this machine allows no mount in /proc");
  };
  run_prepared_pair(
      pretend_mode_two,
      [](Node& node) {
        expect_no_window(node, offered(node));
        done_with(node);
        await_window(node, offered(node, "allocated"));
        done_with(node, "allocated");
      },
      [](Node& node) {
        const FileMemory sparse(kMiB);
        serve(node, Registration(node.domain, sparse.bytes).remote);
        const AllocatedMemory memory(node.domain, kMiB);
        size_t allocated = 0;
        for (const auto& link : std::filesystem::directory_iterator("/proc/self/fd")) {
          if (struct stat file{}; stat(link.path().c_str(), &file) == 0 && file.st_size == kMiB)
            allocated = std::max<size_t>(allocated, file.st_blocks * 512);
        }
        EXPECT_EQ(allocated, kMiB);
        serve(node, Registration(node.domain, memory.bytes).remote, "allocated");
      });
}

// The names of the memfds whose mappings a core dump would hold.
std::vector<std::string> dumped_memfds() {
  std::vector<std::string> names;
  std::ifstream maps("/proc/self/smaps");
  std::string name;
  for (std::string line; std::getline(maps, line);) {
    if (const size_t at = line.find("/memfd:"); at != std::string::npos) name = line.substr(at);
    if (!line.starts_with("VmFlags:")) continue;
    if (!name.empty() && line.find(" dd") == std::string::npos) names.push_back(name);
    name.clear();
  }
  return names;
}

TEST(CoreDump, HoldsNoRegionRingOrPoolOfAPeer) {
  run_pair(
      {},
      [](Node& node) {
        await_window(node, offered(node));
        await_window(node, offered(node, "allocated"));
        EXPECT_EQ(dumped_memfds(), std::vector<std::string>());
        done_with(node);
      },
      [](Node& node) {
        const FileMemory file(kMiB);
        const AllocatedMemory allocated(node.domain, kMiB);
        const Registration second(node.domain, allocated.bytes);
        node.rank.publish_value("allocated", second.remote);
        serve(node, Registration(node.domain, file.bytes).remote);
        std::vector<std::string> own = dumped_memfds();
        std::ranges::sort(own);
        EXPECT_EQ(own, (std::vector<std::string>{"/memfd:netshm memory (deleted)",
                                                 "/memfd:test (deleted)"}));
      });
}

}  // namespace
}  // namespace fabtest
