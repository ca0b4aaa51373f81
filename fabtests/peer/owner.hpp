// An owner of `shm` that makes the calls of libfabric's efa provider, in efa's order, and matches
// as simply as it can.
#pragma once

#include <atomic>
#include <list>
#include <thread>

#include "fabtests/support/fabtest.hpp"
#include "peer_api/foreign/abi.hpp"

namespace fabtest {

namespace foreign = netshm::foreign;

// What efa asks of fi_getinfo. Returns its result.
int discover_as_efa(fi_info** entries);

class TestOwner {
 public:
  struct Entry : foreign::RxEntry {
    enum class State { kPosted, kUnexpected, kMatched } state;
    bool tagged;
    iovec buffer;
    void* desc;
  };

  explicit TestOwner(int rank);
  ~TestOwner();

  // Ranks compute each other's names, and know each other by these ids.
  static std::string name_of_rank(int rank);
  static fi_addr_t id_of(int rank) { return 1000 + rank; }
  fi_addr_t insert(int rank);

  // The context of each operation is the address of its Bytes. No tag means an untagged message.
  void post_receive(Bytes& bytes, std::optional<uint64_t> tag, fi_addr_t from = FI_ADDR_UNSPEC);
  void post_send(fi_addr_t to, const Bytes& bytes, std::optional<uint64_t> tag);
  void discard(Entry& entry);

  void progress();
  Completion wait(const void* context);
  Entry& wait_for_unexpected(size_t count = 1);
  void close();

  Domain domain;
  Fid<fid_av> av;
  Fid<fid_cq> cq;
  Fid<fid_cntr> counter;
  Fid<fid_ep> ep;

  std::list<Entry> entries;
  std::list<Completion> completions;
  size_t successes = 0;
  size_t errors = 0;

 private:
  // Held where efa holds its lock, without which its receive queue must not be touched.
  class Locked;

  static TestOwner& called_by_peer(const fid& handle);
  template <bool Tagged>
  static int get(foreign::Srx* srx, foreign::MatchAttr* attr, foreign::RxEntry** out);
  static int queue(foreign::RxEntry* entry);
  static void name_sources(foreign::Srx* srx, fi_addr_t (*source_of)(foreign::RxEntry*));
  static void free_entry(foreign::RxEntry* entry);
  static TestOwner& with_queue_of(const foreign::Srx& srx);
  // Of the buffer's provider_view(), if that is on the device.
  void* descriptor_for(const Bytes& bytes);
  void lend_cq_and_counter();
  void lend_receive_queue();

  const std::thread::id thread_ = std::this_thread::get_id();
  std::atomic<bool> locked_ = false;
  foreign::Cq lent_cq_{};
  foreign::Cntr lent_counter_{};
  std::unique_ptr<foreign::Srx> lent_srx_;
  Fid<fid_ep> srx_;
  std::list<Fid<fid_mr>> regions_;
};

}  // namespace fabtest
