#include "fabtests/collectives/member.hpp"

namespace fabtest {
namespace {

constexpr uint64_t kUntouched = 0x5555'5555'5555'5555;
constexpr size_t kGuardWords = 8;

Config member_config(bool shared_memory) {
  Config config{.caps = FI_MSG | FI_TAGGED | FI_COLLECTIVE, .enable = false};
  if (!shared_memory) config.shared_memory = false;
  return config;
}

uint64_t word_of(size_t rank, size_t index) {
  const uint64_t word = (rank << 32 | index) * 0x9e37'79b9'7f4a'7c15;
  return word ^ word >> 29;
}

}  // namespace

Member::Member(Rank& self, bool shared_memory)
    : Node(self, member_config(shared_memory)), events_(keep<Fid<fid_eq>>()) {
  fi_eq_attr attr{};
  FI_CHECK(fi_eq_open(domain.fabric, &attr, events_.out(), nullptr));
  FI_CHECK(fi_ep_bind(ep, events_.fid(), 0));
  connect();
}

Fid<fid_av_set> Member::make_set(const std::vector<fi_addr_t>& members) {
  fi_av_set_attr attr{.start_addr = FI_ADDR_NOTAVAIL, .end_addr = FI_ADDR_NOTAVAIL};
  Fid<fid_av_set> set;
  FI_CHECK(fi_av_set(av, &attr, set.out(), nullptr));
  for (const fi_addr_t member : members) FI_CHECK(fi_av_set_insert(set, member));
  return set;
}

Group Member::describe(const std::vector<int>& ranks) const {
  Group group;
  for (const int each : ranks) group.members.push_back(peers.at(each));
  if (ranks.empty()) group.members = peers;
  group.rank = std::ranges::find(group.members, self) - group.members.begin();
  return group;
}

int Member::await_join(const fid_mc* group) {
  uint32_t event = 0;
  fi_eq_entry entry{};
  if (FI_RETRY(fi_eq_read(events_, &event, &entry, sizeof entry, 0)) == -FI_EAVAIL) {
    fi_eq_err_entry error{};
    FI_CHECK(fi_eq_readerr(events_, &error, 0));
    EXPECT_EQ(error.fid, &group->fid);
    return error.err;
  }
  EXPECT_EQ(event, FI_JOIN_COMPLETE);
  EXPECT_EQ(entry.fid, &group->fid);
  EXPECT_EQ(entry.context, group->fid.context);
  return 0;
}

Group Member::join(const std::vector<int>& ranks) {
  Group group = describe(ranks);
  const Fid<fid_av_set> set = make_set(group.members);
  FI_CHECK(fi_join_collective(ep, FI_ADDR_NOTAVAIL, set, 0, group.mc.out(), this));
  FI_CHECK(-await_join(group.mc));
  return group;
}

Group Member::local_group(uint64_t id, const std::vector<int>& ranks) {
  Group group = describe(ranks);
  FI_CHECK(
      create_group(ep, {id, group.members.size(), group.rank, group.members.data()}, group.mc));
  return group;
}

int create_group(fid_ep* ep, const netshm_group_attr& attr, Fid<fid_mc>& group) {
  void* table = nullptr;
  FI_CHECK(fi_open_ops(&ep->fid, NETSHM_OPS_COLLECTIVE, 0, &table, nullptr));
  return static_cast<netshm_ops_collective*>(table)->create_group(&ep->fid, &attr, group.out(),
                                                                  nullptr);
}

Cluster::Cluster(size_t hosts, int loss_percent) : hosts_(hosts) {
  bridge_.shell("ip link add switch type bridge; ip link set switch up");
  int number = 0;
  for (Host& host : hosts_) {
    const std::string port = "port" + std::to_string(++number);
    bridge_.shell("ip link add " + port + " up master switch type veth peer name eth0 netns " +
                  host.path());
    host.interface = "eth0";
    host.shell("ip address add 10.77.0." + std::to_string(number) +
               "/24 dev eth0; ip link set eth0 up; "
               "timeout 10 sh -c 'until ip link show eth0 | grep -q \"state UP\"; do :; done'");
    if (loss_percent > 0) host.lose_packets(loss_percent);
  }
  bridge_.shell("timeout 10 sh -c 'while bridge link | grep -qv forwarding; do :; done'");
}

namespace {

RankBody as_member(const std::function<void(Member&)>& body) {
  return [&body](Rank& rank) {
    Member member(rank);
    body(member);
    if (!testing::Test::HasFailure()) rank.barrier();
  };
}

}  // namespace

void Cluster::run(std::string_view placement, const std::function<void(Member&)>& body) const {
  const auto size = static_cast<int>(placement.size());
  Job job(size);
  for (int rank = 0; rank < size; ++rank) {
    job.start(rank, as_member(body), &hosts_.at(placement[rank] - '0'));
  }
  job.join();
}

void run_members(int count, const std::function<void(Member&)>& body) {
  run_ranks(count, as_member(body));
}

void await_nothing_held(Member& member) {
  wait_until("stray messages to be dropped", [&] {
    const netshm_stats stats = member.stats();
    return stats.unexpected_messages + stats.pending_sends == 0;
  });
}

Call::Call(const Group& group, fi_collective_op collective, size_t count, size_t root)
    : group_(group), collective_(collective), count_(count), root_(root) {
  const size_t whole = count * group.members.size();
  const bool gives_all =
      collective == FI_ALLTOALL || collective == FI_REDUCE_SCATTER || collective == FI_SCATTER;
  const bool gets_all =
      collective == FI_ALLTOALL || collective == FI_ALLGATHER || collective == FI_GATHER;
  source.resize(gives_all ? whole : count);
  for (size_t i = 0; i < source.size(); ++i) source[i] = word_of(group.rank, i);
  result_.assign((gets_all ? whole : count) + kGuardWords, kUntouched);
}

ssize_t Call::post(fid_ep* ep, uint64_t flags) {
  const fi_addr_t group = group_.address();
  const fi_addr_t root = group_.members[root_];
  const bool is_root = group_.rank == root_;
  uint64_t* in = source.data();
  uint64_t* out = result_.data();
  void* const no = nullptr;  // descriptor
  switch (collective_) {
    case FI_BARRIER: return fi_barrier2(ep, group, flags, this);
    case FI_BROADCAST:
      return fi_broadcast(ep, is_root ? in : out, count_, no, group, root, datatype, flags, this);
    case FI_ALLTOALL: return fi_alltoall(ep, in, count_, no, out, no, group, datatype, flags, this);
    case FI_ALLREDUCE:
      return fi_allreduce(ep, in, count_, no, out, no, group, datatype, FI_SUM, flags, this);
    case FI_ALLGATHER:
      return fi_allgather(ep, in, count_, no, out, no, group, datatype, flags, this);
    case FI_REDUCE_SCATTER:
      return fi_reduce_scatter(ep, in, count_, no, out, no, group, datatype, FI_SUM, flags, this);
    case FI_REDUCE:
      return fi_reduce(ep, in, count_, no, is_root ? out : nullptr, no, group, root, datatype,
                       FI_SUM, flags, this);
    case FI_SCATTER:
      return fi_scatter(ep, is_root ? in : nullptr, count_, no, out, no, group, root, datatype,
                        flags, this);
    default:
      return fi_gather(ep, in, count_, no, is_root ? out : nullptr, no, group, root, datatype,
                       flags, this);
  }
}

std::vector<uint64_t> Call::expected() const {
  const size_t own_share = group_.rank * count_;
  const bool is_root = group_.rank == root_;
  const auto sum = [&](size_t index) {
    uint64_t total = 0;
    for (size_t rank = 0; rank < group_.members.size(); ++rank) total += word_of(rank, index);
    return total;
  };
  const auto word = [&](size_t i) {
    switch (collective_) {
      case FI_BROADCAST: return is_root ? kUntouched : word_of(root_, i);
      case FI_ALLTOALL: return word_of(i / count_, own_share + i % count_);
      case FI_ALLREDUCE: return sum(i);
      case FI_ALLGATHER: return word_of(i / count_, i % count_);
      case FI_REDUCE_SCATTER: return sum(own_share + i);
      case FI_REDUCE: return is_root ? sum(i) : kUntouched;
      case FI_SCATTER: return word_of(root_, own_share + i);
      case FI_GATHER: return is_root ? word_of(i / count_, i % count_) : kUntouched;
      default: return kUntouched;
    }
  };
  std::vector<uint64_t> words(result_.size(), kUntouched);
  for (size_t i = 0, size = words.size() - kGuardWords; i < size; ++i) words[i] = word(i);
  return words;
}

void Call::verify(Cq& cq) {
  EXPECT_TRUE(cq.wait(this).flags & FI_COLLECTIVE);
  EXPECT_TRUE(result_ == expected())
      << "collective " << collective_ << " of " << count_ << " words, root " << root_
      << ", at rank " << group_.rank << " of " << group_.members.size();
}

void Call::run(Member& member, uint64_t flags) {
  FI_POST(post(member, flags));
  verify(member.cq);
}

bool Call::written() const { return result_.front() != kUntouched; }

bool Call::overran() const {
  return std::count(result_.end() - kGuardWords, result_.end(), kUntouched) != kGuardWords;
}

}  // namespace fabtest
