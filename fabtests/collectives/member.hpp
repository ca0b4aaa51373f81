// Ranks on hosts, their groups, and collective calls that know their own result.
#pragma once

#include <netshm/collective.h>

#include <algorithm>
#include <array>
#include <deque>

#include "fabtests/support/fabtest.hpp"

namespace fabtest {

inline constexpr std::array kCollectives = {FI_BARRIER,   FI_BROADCAST, FI_ALLTOALL,
                                            FI_ALLREDUCE, FI_ALLGATHER, FI_REDUCE_SCATTER,
                                            FI_REDUCE,    FI_SCATTER,   FI_GATHER};

struct Group {
  fi_addr_t address() const { return fi_mc_addr(mc); }

  Fid<fid_mc> mc;
  std::vector<fi_addr_t> members;
  size_t rank = 0;
};

// A rank's endpoint, with an event queue.
class Member : public Node {
 public:
  explicit Member(Rank& self, bool shared_memory = true);

  // Of `members`, in that order.
  Fid<fid_av_set> make_set(const std::vector<fi_addr_t>& members);
  // Of those ranks, or of all.
  Group join(const std::vector<int>& ranks = {});
  Group local_group(uint64_t id, const std::vector<int>& ranks = {});
  // The error of a group's join event.
  int await_join(const fid_mc* group);

  fid_eq* events() const { return events_; }

 private:
  Group describe(const std::vector<int>& ranks) const;

  Fid<fid_eq>& events_;
};

int create_group(fid_ep* ep, const netshm_group_attr& attr, Fid<fid_mc>& group);

// Up to a few hosts on one bridge.
class Cluster {
 public:
  explicit Cluster(size_t hosts, int loss_percent = 0);
  // A rank for each digit of `placement`, on the host with that number.
  void run(std::string_view placement, const std::function<void(Member&)>& body) const;

 private:
  Host bridge_;
  std::deque<Host> hosts_;
};

void run_members(int count, const std::function<void(Member&)>& body);

// Until the member holds no unexpected message, and has no send under way.
void await_nothing_held(Member& member);

// One collective on 64-bit integers, which sums if it reduces. Its context is its address.
class Call {
 public:
  Call(const Group& group, fi_collective_op collective, size_t count, size_t root = 0);
  Call(const Call&) = delete;

  ssize_t post(fid_ep* ep, uint64_t flags = 0);
  // Waits for the completion, and compares the result with a plain reference.
  void verify(Cq& cq);
  void run(Member& member, uint64_t flags = 0);
  // Whether the result has changed, and whether anything past its end has.
  bool written() const;
  bool overran() const;

  std::vector<uint64_t> source;
  fi_datatype datatype = FI_UINT64;

 private:
  std::vector<uint64_t> expected() const;

  const Group& group_;
  const fi_collective_op collective_;
  const size_t count_;
  const size_t root_;
  std::vector<uint64_t> result_;
};

}  // namespace fabtest
