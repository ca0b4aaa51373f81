// Regions in memory that can be passed on. `mapped_accesses` tells which way an access went.
#pragma once

#include <fcntl.h>
#include <netshm/memory.h>
#include <sys/mman.h>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {

// Rank 0 is the initiator.
enum MappedRole { kInitiator, kTarget };

inline int sealed_memfd() {
  const int file = memfd_create("test", MFD_ALLOW_SEALING);
  if (fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) != 0) throw Failure("no sealed memfd");
  return file;
}

// An empty file in /dev/shm, which has its name for as long as this lives.
struct NamedFile {
  NamedFile() { close(mkstemp(path.data())); }
  NamedFile(const NamedFile&) = delete;
  ~NamedFile() { unlink(path.c_str()); }
  int open() const { return ::open(path.c_str(), O_RDWR); }

  std::string path = "/dev/shm/netshm test XXXXXX";
};

// A file and a mapping of it.
class FileMemory {
 public:
  explicit FileMemory(size_t size, int file = sealed_memfd()) : fd(file) {
    if (ftruncate(fd, static_cast<off_t>(size)) != 0) throw Failure("no file");
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (start == MAP_FAILED) throw Failure("no mapping");
    bytes = {static_cast<uint8_t*>(start), size};
  }
  FileMemory(const FileMemory&) = delete;
  ~FileMemory() {
    munmap(bytes.data(), bytes.size());
    close(fd);
  }

  uint64_t& word(size_t index = 0) const {
    return reinterpret_cast<uint64_t*>(bytes.data())[index];
  }

  int fd;
  std::span<uint8_t> bytes;
};

// From the allocator of <netshm/memory.h>.
class AllocatedMemory {
 public:
  AllocatedMemory(Domain& domain, size_t size) : domain_(domain.domain.fid()) {
    FI_CHECK(fi_open_ops(domain_, NETSHM_OPS_MEMORY, 0, reinterpret_cast<void**>(&ops_), nullptr));
    FI_CHECK(ops_->allocate(domain_, size, &start_));
    bytes = {static_cast<uint8_t*>(start_), size};
  }
  AllocatedMemory(const AllocatedMemory&) = delete;
  ~AllocatedMemory() { release(); }

  void release() { EXPECT_EQ(ops_->release(domain_, std::exchange(start_, nullptr)), 0); }
  uint64_t& word(size_t index = 0) const {
    return reinterpret_cast<uint64_t*>(bytes.data())[index];
  }

  std::span<uint8_t> bytes;

 private:
  fid* const domain_;
  netshm_ops_memory* ops_ = nullptr;
  void* start_ = nullptr;
};

struct Registration {
  Registration(Domain& domain, std::span<uint8_t> bytes, uint64_t access = Region::kAllAccess,
               uint64_t key = 7) {
    FI_CHECK(fi_mr_reg(domain, bytes.data(), bytes.size(), access, 0, key, 0, mr.out(), nullptr));
    const bool virtual_addresses = domain.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
    remote = {virtual_addresses ? uint64_t(bytes.data()) : 0, fi_mr_key(mr)};
  }

  Fid<fid_mr> mr;
  Remote remote{};
};

inline Remote operator+(Remote remote, size_t offset) { return {remote.addr + offset, remote.key}; }

inline uint64_t mapped_accesses(const Endpoint& endpoint) {
  return endpoint.stats().shm.mapped_accesses;
}

inline uint64_t read_word(Node& node, Remote remote) {
  uint64_t word = 0;
  FI_POST(fi_read(node.ep, &word, sizeof word, nullptr, node.peers[kTarget], remote.addr,
                  remote.key, &word));
  node.cq.wait(&word);
  return word;
}

// Returns 0 or the error of its completion.
inline int write_word(Node& node, Remote remote, uint64_t word, uint64_t flags = 0) {
  Bytes out(sizeof word);
  std::memcpy(out.data(), &word, sizeof word);
  post_write(node, node.peers[kTarget], out, remote, flags | FI_DELIVERY_COMPLETE);
  return node.cq.outcome(&out).err;
}

// Reads until a read is a load. Returns how many that took.
inline uint64_t await_window(Node& node, Remote remote) {
  const uint64_t before = mapped_accesses(node);
  uint64_t reads = 0;
  wait_until("a window", [&] {
    read_word(node, remote);
    ++reads;
    return mapped_accesses(node) > before;
  });
  return reads;
}

// Gives a window the time to open.
inline void read_for_a_while(Node& node, Remote remote) {
  for (int round = 0; round < 30; ++round) {
    read_word(node, remote);
    doze_for(1ms);
  }
}

// The same with writes, and it expects none.
inline void expect_no_window(Node& node, Remote remote) {
  const uint64_t before = mapped_accesses(node);
  for (uint64_t round = 1; round <= 30; ++round) {
    EXPECT_EQ(write_word(node, remote, round), 0);
    EXPECT_EQ(read_word(node, remote), round);
    doze_for(1ms);
  }
  EXPECT_EQ(mapped_accesses(node), before);
}

// The target offers a region, and makes progress until the initiator is done with it.
inline void serve(Node& node, Remote remote, const std::string& name = "region") {
  node.rank.publish_value(name, remote);
  node.rank.await(name + " done");
}

inline Remote offered(Node& node, const std::string& name = "region") {
  return node.rank.await_value<Remote>(name);
}

inline void done_with(Node& node, const std::string& name = "region") {
  node.rank.publish(name + " done");
}

}  // namespace fabtest
