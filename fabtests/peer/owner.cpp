#include "fabtests/peer/owner.hpp"

#include <algorithm>

#include "fabtests/support/device_view.hpp"

namespace fabtest {
namespace {

using State = TestOwner::Entry::State;

Info efa_entry() {
  fi_info* entries = nullptr;
  FI_CHECK(discover_as_efa(&entries));
  return Info(entries);
}

bool accepts(fi_addr_t wanted, fi_addr_t source) {
  return wanted == FI_ADDR_UNSPEC || wanted == source;
}

}  // namespace

int discover_as_efa(fi_info** entries) {
  const Info hints = make_hints({.provider = kShmOnly, .mr_mode = FI_MR_VIRT_ADDR});
  if (hints->caps & FI_HMEM) hints->domain_attr->mr_mode |= FI_MR_HMEM;
  hints->fabric_attr->name = strdup("shm");
  hints->domain_attr->av_type = FI_AV_TABLE;
  hints->domain_attr->caps = FI_LOCAL_COMM | FI_PEER | FI_AV_USER_ID;
  const uint32_t version = std::min<uint32_t>(FI_VERSION(1, 19), fi_version());
  return fi_getinfo(version, nullptr, nullptr, netshm::abi::kIncludeHidden, hints.get(), entries);
}

class TestOwner::Locked {
 public:
  explicit Locked(TestOwner& owner) : owner_(owner) { owner.locked_ = true; }
  ~Locked() { owner_.locked_ = false; }

 private:
  TestOwner& owner_;
};

TestOwner::TestOwner(int rank) : domain(efa_entry()) {
  fi_av_attr av_attr{.type = FI_AV_TABLE, .count = 128};
  FI_CHECK(fi_av_open(domain, &av_attr, av.out(), nullptr));
  lend_cq_and_counter();
  FI_CHECK(fi_endpoint(domain, domain.info.get(), ep.out(), this));
  FI_CHECK(fi_ep_bind(ep, av.fid(), 0));
  FI_CHECK(fi_ep_bind(ep, cq.fid(), FI_TRANSMIT | FI_RECV));
  FI_CHECK(fi_ep_bind(ep, counter.fid(), FI_SEND | FI_RECV));

  const Locked locked(*this);
  lend_receive_queue();
  std::string name = name_of_rank(rank);
  FI_CHECK(fi_setname(ep.fid(), name.data(), name.size() + 1));
  FI_CHECK(fi_ep_bind(ep, srx_.fid(), 0));
  FI_CHECK(fi_enable(ep));
}

TestOwner::~TestOwner() { close(); }

void TestOwner::close() {
  for (auto next = entries.begin(); next != entries.end();) {
    if (Entry& entry = *next++; entry.state == State::kUnexpected) discard(entry);
  }
  entries.clear();
  srx_.close();
  lent_srx_.reset();
  ep.close();
}

std::string TestOwner::name_of_rank(int rank) {
  return "fe80::4a5:28ff:fe3c:9d01_000" + std::to_string(rank) + "_5eed5eed_03e8";
}

TestOwner& TestOwner::called_by_peer(const fid& handle) {
  auto& self = *static_cast<TestOwner*>(handle.context);
  EXPECT_EQ(std::this_thread::get_id(), self.thread_) << "a thread of the peer called the owner";
  return self;
}

TestOwner& TestOwner::with_queue_of(const foreign::Srx& srx) {
  TestOwner& self = called_by_peer(srx.handle.fid);
  EXPECT_TRUE(self.locked_) << "the peer used the receive queue without the owner's lock";
  return self;
}

void TestOwner::lend_cq_and_counter() {
  static foreign::CqOps cq_ops{
      sizeof cq_ops,
      [](foreign::Cq* lent, void* context, uint64_t flags, size_t size, void* buffer, uint64_t data,
         uint64_t tag, fi_addr_t source) -> ssize_t {
        called_by_peer(lent->handle)
            .completions.push_back({{context, flags, size, host_view(buffer), data, tag}, source});
        return 0;
      },
      [](foreign::Cq* lent, const netshm::abi::CqErrorEntry* e) -> ssize_t {
        called_by_peer(lent->handle)
            .completions.push_back({{e->op_context, e->flags, e->len, e->buf, e->data, e->tag},
                                    e->src_addr,
                                    e->err,
                                    e->olen});
        return 0;
      }};
  lent_cq_ = {{.context = this}, &cq_ops};
  foreign::Context<foreign::Cq> cq_context{sizeof cq_context, &lent_cq_};
  fi_cq_attr cq_attr{.flags = FI_PEER, .format = FI_CQ_FORMAT_TAGGED};
  FI_CHECK(fi_cq_open(domain, &cq_attr, cq.out(), &cq_context));

  static foreign::CntrOps counter_ops{
      sizeof counter_ops, [](foreign::Cntr* lent) { ++called_by_peer(lent->handle).successes; },
      [](foreign::Cntr* lent) { ++called_by_peer(lent->handle).errors; }};
  lent_counter_ = {{.context = this}, &counter_ops};
  foreign::Context<foreign::Cntr> counter_context{sizeof counter_context, &lent_counter_};
  fi_cntr_attr counter_attr{.flags = FI_PEER};
  FI_CHECK(fi_cntr_open(domain, &counter_attr, counter.out(), &counter_context));
}

void TestOwner::lend_receive_queue() {
  static foreign::SrxOwnerOps ops{
      sizeof ops, {get<false>, get<true>}, {queue, queue}, name_sources, free_entry};
  lent_srx_ = std::make_unique<foreign::Srx>();
  lent_srx_->handle.fid.context = this;
  lent_srx_->owner_ops = &ops;
  foreign::Context<foreign::Srx> context{sizeof context, lent_srx_.get()};
  fi_rx_attr attr{.op_flags = FI_PEER};
  FI_CHECK(fi_srx_context(domain, &attr, srx_.out(), &context));
}

template <bool Tagged>
int TestOwner::get(foreign::Srx* srx, foreign::MatchAttr* attr, foreign::RxEntry** out) {
  TestOwner& self = with_queue_of(*srx);
  for (Entry& entry : self.entries) {
    if (entry.state != State::kPosted || entry.tagged != Tagged) continue;
    if ((Tagged && entry.tag != attr->tag) || !accepts(entry.source, attr->source)) continue;
    entry.state = State::kMatched;
    entry.srx = srx;
    *out = &entry;
    return 0;
  }
  *out = &self.entries.emplace_back(
      Entry{{srx, attr->source, attr->size, attr->tag}, State::kMatched, Tagged});
  return -FI_ENOENT;
}

int TestOwner::queue(foreign::RxEntry* entry) {
  with_queue_of(*entry->srx);
  static_cast<Entry*>(entry)->state = State::kUnexpected;
  return 0;
}

void TestOwner::name_sources(foreign::Srx* srx, fi_addr_t (*source_of)(foreign::RxEntry*)) {
  for (Entry& entry : with_queue_of(*srx).entries) {
    if (entry.state == State::kUnexpected && entry.source == FI_ADDR_UNSPEC) {
      entry.source = source_of(&entry);
    }
  }
}

void TestOwner::free_entry(foreign::RxEntry* entry) {
  TestOwner& self = with_queue_of(*entry->srx);
  // Here efa reports the release of a multi-receive buffer, which must follow its last message.
  EXPECT_TRUE(!self.completions.empty() && self.completions.back().op_context == entry->context);
  EXPECT_EQ(self.entries.remove_if([&](const Entry& other) { return &other == entry; }), 1U);
}

fi_addr_t TestOwner::insert(int rank) {
  const Locked locked(*this);
  fi_addr_t address = id_of(rank);
  EXPECT_EQ(fi_av_insert(av, name_of_rank(rank).c_str(), 1, &address, FI_AV_USER_ID, nullptr), 1);
  return address;
}

void* TestOwner::descriptor_for(const Bytes& bytes) {
  if (!target().device_memory) return nullptr;
  const iovec memory{const_cast<uint8_t*>(provider_view(bytes.data())), bytes.size()};
  const struct fi_mr_attr attr {
    .mr_iov = &memory, .iov_count = 1, .access = FI_SEND | FI_RECV, .iface = FI_HMEM_CUDA
  };
  FI_CHECK(fi_mr_regattr(domain, &attr, FI_HMEM_DEVICE_ONLY, regions_.emplace_back().out()));
  return fi_mr_desc(regions_.back());
}

void TestOwner::post_receive(Bytes& bytes, std::optional<uint64_t> tag, fi_addr_t from) {
  const Locked locked(*this);
  const auto found = std::ranges::find_if(entries, [&](const Entry& entry) {
    return entry.state == State::kUnexpected && entry.tagged == tag.has_value() &&
           (!tag || entry.tag == *tag) && accepts(from, entry.source);
  });
  const bool waiting = found != entries.end();
  Entry& entry = waiting ? *found : entries.emplace_back();
  entry.state = waiting ? State::kMatched : State::kPosted;
  entry.tagged = tag.has_value();
  entry.tag = tag.value_or(0);
  entry.source = from;
  entry.context = &bytes;
  entry.buffer = {provider_view(bytes.data()), bytes.size()};
  entry.desc = descriptor_for(bytes);
  entry.descriptors = &entry.desc;
  entry.buffers = &entry.buffer;
  entry.count = 1;
  if (waiting) FI_CHECK(lent_srx_->peer_ops->start[entry.tagged](&entry));
}

void TestOwner::post_send(fi_addr_t to, const Bytes& bytes, std::optional<uint64_t> tag) {
  void* context = const_cast<Bytes*>(&bytes);
  const void* buffer = provider_view(bytes.data());
  void* desc = descriptor_for(bytes);
  const auto send = [&] {
    const ssize_t result = tag ? fi_tsend(ep, buffer, bytes.size(), desc, to, *tag, context)
                               : fi_send(ep, buffer, bytes.size(), desc, to, context);
    if (result == -FI_EAGAIN) progress();
    return result;
  };
  FI_POST(send());
}

void TestOwner::discard(Entry& entry) {
  const Locked locked(*this);
  EXPECT_EQ(lent_srx_->peer_ops->discard[entry.tagged](&entry), 0);
  entries.remove_if([&](const Entry& other) { return &other == &entry; });
}

void TestOwner::progress() {
  const Locked locked(*this);
  fi_cq_read(cq, nullptr, 0);
}

Completion TestOwner::wait(const void* context) {
  auto found = completions.end();
  idle_until("a completion at the owner", [&] {
    progress();
    found = std::ranges::find(completions, context, &Completion::op_context);
    return found != completions.end();
  });
  Completion completion = *found;
  completions.erase(found);
  return completion;
}

TestOwner::Entry& TestOwner::wait_for_unexpected(size_t count) {
  idle_until("unexpected messages", [&] {
    progress();
    return static_cast<size_t>(std::ranges::count(entries, State::kUnexpected, &Entry::state)) >=
           count;
  });
  return *std::ranges::find(entries, State::kUnexpected, &Entry::state);
}

}  // namespace fabtest
