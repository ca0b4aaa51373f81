// Which memory the device is given, for how long, and how much of it a peer can read.
#include <algorithm>
#include <atomic>

#include "fabtests/verbs/fabric_scenes.hpp"

namespace fabtest {
namespace {

using stand_in::remotely_readable;

size_t registrations_of(const Bytes& bytes) {
  const auto all = fabric()->registered;
  return std::ranges::count_if(all, [&](const void* start) {
    return start >= bytes.data() && start < bytes.data() + bytes.size();
  });
}

bool is_pinned(const Bytes& bytes) { return fabric()->pinned.contains(bytes.data()); }

// Reads from `offset` of a region into one of ours, whose descriptor it passes.
void read_into(Region& ours, Endpoint& reader, Endpoint& owner, Region& theirs, size_t offset = 0) {
  static uint64_t seed = 0;
  fill_pattern(theirs.bytes, ++seed);
  const uint64_t before = reader.stats().net.direct_bytes;
  FI_POST(fi_read(reader, ours.bytes.data(), kLongMessage, fi_mr_desc(ours.mr),
                  reader.av.insert(owner.name()), theirs.remote().addr + offset,
                  theirs.remote().key, &ours));
  reader.cq.wait(&ours);
  EXPECT_EQ(memcmp(ours.bytes.data(), &theirs.bytes[offset], kLongMessage), 0);
  EXPECT_EQ(reader.stats().net.direct_bytes - before, kLongMessage);
}

TEST(Region, IsRegisteredOnceForAllReadsAndEndpoints) {
  on_fabric(Link::kRoce, [] {
    // As Mercury asks.
    const Config config{.mr_mode =
                            FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY};
    TwoEnds ends(config);
    Endpoint sibling(ends.one, config);
    Region ours(ends.one.domain, 2 * kLongMessage);
    Region theirs(ends.two.domain, 2 * kLongMessage);
    EXPECT_FALSE(is_pinned(ours.bytes)) << "a job on one node needs none of it";
    for (size_t round = 1; round <= 3; ++round)
      read_into(ours, round == 2 ? sibling : ends.one, ends.two, theirs, round);
    EXPECT_EQ(registrations_of(ours.bytes), 1U);
    EXPECT_EQ(registrations_of(theirs.bytes), 1U);
    ours.mr.close();
    theirs.mr.close();
    EXPECT_FALSE(is_pinned(ours.bytes));
    EXPECT_FALSE(is_pinned(theirs.bytes));
  });
}

TEST(Region, IsRegisteredOnceForEveryCallThatFillsIt) {
  on_fabric(Link::kRoce, [] {
    TwoEnds ends;
    Region ours(ends.one.domain, kLongMessage);
    Region theirs(ends.two.domain, kLongMessage);
    const fi_addr_t us = ends.two.av.insert(ends.one.name());
    const fi_addr_t them = ends.one.av.insert(ends.two.name());
    std::array descs{fi_mr_desc(ours.mr), fi_mr_desc(ours.mr)};
    const iovec whole{ours.bytes.data(), kLongMessage};
    const std::array<iovec, 2> halves{
        {{&ours.bytes[0], 100}, {&ours.bytes[100], kLongMessage - 100}}};
    const fi_rma_iov range{theirs.remote().addr, kLongMessage, theirs.remote().key};
    const fi_msg_tagged tagged{&whole, descs.data(), 1, them, 0, 0, &ours};
    const fi_msg_rma read{&whole, descs.data(), 1, them, &range, 1, &ours};

    uint64_t transfers = 0;
    const auto expect_filled = [&] {
      EXPECT_TRUE(ours.bytes == theirs.bytes);
      EXPECT_EQ(ends.one.stats().net.direct_bytes, ++transfers * kLongMessage);
      fill_pattern(theirs.bytes, transfers);
    };
    const auto received = [&](ssize_t posted) {
      FI_CHECK(posted);
      ends.two.send(us, theirs.bytes);
      ends.one.cq.wait(&ours);
      expect_filled();
    };
    received(fi_trecv(ends.one, whole.iov_base, kLongMessage, descs[0], them, 0, 0, &ours));
    received(fi_trecvv(ends.one, halves.data(), descs.data(), 2, them, 0, 0, &ours));
    received(fi_trecvmsg(ends.one, &tagged, FI_COMPLETION));
    FI_POST(fi_readv(ends.one, halves.data(), descs.data(), 2, them, range.addr, range.key, &ours));
    ends.one.cq.wait(&ours);
    expect_filled();
    FI_POST(fi_readmsg(ends.one, &read, FI_COMPLETION));
    ends.one.cq.wait(&ours);
    expect_filled();
    post_write(ends.two, us, theirs.bytes, ours.remote());
    ends.two.cq.wait(&theirs.bytes);
    expect_filled();
    EXPECT_EQ(registrations_of(ours.bytes), 1U);
  });
}

TEST(Region, WhosePagesMayChangeIsRegisteredForEachTransfer) {
  on_fabric(Link::kRoce, [] {
    TwoEnds ends({.mr_mode = 0});
    Region ours(ends.one.domain, kLongMessage);
    Region theirs(ends.two.domain, kLongMessage);
    for (int i = 0; i < 3; ++i) read_into(ours, ends.one, ends.two, theirs);
    for (const Region* each : {&ours, &theirs}) {
      EXPECT_EQ(registrations_of(each->bytes), 3U);
      doze_until("its registrations to go", [&] { return !is_pinned(each->bytes); });
    }
  });
}

TEST(Region, IsRegisteredAgainAfterARefresh) {
  on_fabric(Link::kRoce, [] {
    TwoEnds ends;
    Region ours(ends.one.domain, kLongMessage);
    Region theirs(ends.two.domain, kLongMessage);
    for (int i = 0; i < 2; ++i) read_into(ours, ends.one, ends.two, theirs);
    for (const Region* each : {&ours, &theirs}) {
      stand_in::detach_pages(each->bytes);
      FI_CHECK(fi_mr_refresh(each->mr, nullptr, 0, 0));
    }
    for (int i = 0; i < 2; ++i) read_into(ours, ends.one, ends.two, theirs);
    EXPECT_EQ(registrations_of(ours.bytes), 2U);
    EXPECT_EQ(registrations_of(theirs.bytes), 2U);
  });
}

TEST(Region, ThatCannotBeRegisteredWholeIsRegisteredForEachTransfer) {
  on_fabric(Link::kRoce, [] {
    TwoEnds ends;
    Region ours(ends.one.domain, kLongMessage);
    Region theirs(ends.two.domain, kLongMessage);
    read_into(ours, ends.one, ends.two, theirs);
    Region large(ends.two.domain, kLongMessage);
    fabric()->on_slow_call = [calls =
                                  std::make_shared<std::atomic<int>>()](const std::string& call) {
      return call == "ibv_reg_mr" && ++*calls == 1 ? ENOMEM : 0;
    };
    for (int i = 0; i < 2; ++i) read_into(ours, ends.one, ends.two, large);
    EXPECT_EQ(registrations_of(large.bytes), 2U);
  });
}

// Though another region holds the same memory.
TEST(Region, ThatIsClosedIsNotReadByAReadUnderWay) {
  on_fabric(Link::kRoce, [] {
    TwoEnds ends;
    Region theirs(ends.two.domain, kLongMessage);
    Fid<fid_mr> alias;
    FI_CHECK(fi_mr_reg(ends.two.domain, theirs.bytes.data(), kLongMessage, FI_SEND, 0, 0, 0,
                       alias.out(), nullptr));
    fabric()->holds_reads = true;
    Bytes in(kLongMessage);
    post_read(ends.one, ends.one.av.insert(ends.two.name()), in, theirs.remote());
    wait_until("the read", [] { return fabric()->held_reads > 0; });
    theirs.mr.close();
    fill_pattern(theirs.bytes, 5);
    stand_in::release_reads();
    EXPECT_NE(ends.one.cq.outcome(&in).err, 0);
    EXPECT_TRUE(holds_only(in, 0));
  });
}

// Open MPI's cache keeps a region open after its memory has been freed and allocated again.
struct StaleRegion : TwoEnds {
  StaleRegion() {
    read_into(stale, one, two, theirs);
    read_into(theirs, two, one, stale);
    stand_in::detach_pages(stale.bytes);
    fill_pattern(stale.bytes, 100);
    fill_pattern(theirs.bytes, 200);
  }

  // Every way for bytes to leave and to reach those addresses.
  void expect_fresh_pages(void* desc) {
    const fi_addr_t them = one.av.insert(two.name());
    const Remote remote = theirs.remote();
    uint8_t* start = stale.bytes.data();
    auto expect_same = [&, seed = 300](const char* call) mutable {
      one.cq.wait(this);
      EXPECT_TRUE(stale.bytes == theirs.bytes) << call;
      fill_pattern(stale.bytes, ++seed);
      fill_pattern(theirs.bytes, ++seed);
    };
    FI_POST(fi_tsend(one, start, kLongMessage, desc, them, 0, this));
    two.post_receive(theirs.bytes);
    two.cq.wait(&theirs.bytes);
    expect_same("a send");
    FI_POST(fi_trecv(one, start, kLongMessage, desc, them, 0, 0, this));
    two.send(two.av.insert(one.name()), theirs.bytes);
    expect_same("a receive");
    FI_POST(fi_write(one, start, kLongMessage, desc, them, remote.addr, remote.key, this));
    expect_same("a write");
    FI_POST(fi_read(one, start, kLongMessage, desc, them, remote.addr, remote.key, this));
    expect_same("a read");
  }

  Region stale{one.domain, kLongMessage};
  Region theirs{two.domain, kLongMessage};
};

TEST(Region, ServesNoCallThatDoesNotNameIt) {
  on_fabric(Link::kRoce, [] {
    StaleRegion scene;
    Region another(scene.one.domain, kLongMessage);
    for (void* desc : {static_cast<void*>(nullptr), fi_mr_desc(another.mr),
                       fi_mr_desc(scene.theirs.mr), static_cast<void*>(&scene)}) {
      scene.expect_fresh_pages(desc);
    }
  });
}

TEST(Region, ServesNoKeyButItsOwn) {
  on_fabric(Link::kRoce, [] {
    TwoEnds ends;
    Region ours(ends.one.domain, kLongMessage);
    Region theirs(ends.two.domain, kLongMessage);
    Fid<fid_mr> newer;
    FI_CHECK(fi_mr_reg(ends.two.domain, theirs.bytes.data(), kLongMessage, Region::kAllAccess, 0, 0,
                       0, newer.out(), nullptr));
    read_into(ours, ends.one, ends.two, theirs);
    theirs.mr.close();
    EXPECT_EQ(remotely_readable(theirs.bytes), 0U) << "nobody has shown the other region's key";
  });
}

// Sends or writes the middle third of a region.
void expect_only_the_buffer_exposed(uint64_t access, bool writes) {
  on_fabric(Link::kRoce, [=] {
    TwoEnds ends;
    Region ours(ends.one.domain, 3 * kLongMessage, access);
    Region theirs(ends.two.domain, kLongMessage);
    const std::span part(&ours.bytes[kLongMessage], kLongMessage);
    const fi_addr_t them = ends.one.av.insert(ends.two.name());
    fill_pattern(part, 1);
    fabric()->holds_reads = true;
    fabric()->on_slow_call = [](const std::string& call) {
      return call == "ibv_dereg_mr" ? usleep(30'000) : 0;
    };
    if (writes) {
      FI_POST(fi_write(ends.one, part.data(), part.size(), fi_mr_desc(ours.mr), them,
                       theirs.remote().addr, theirs.remote().key, &ours));
    } else {
      ends.two.post_receive(theirs.bytes);
      FI_POST(fi_tsend(ends.one, part.data(), part.size(), fi_mr_desc(ours.mr), them, 0, &ours));
    }
    wait_until("the read", [] { return fabric()->held_reads > 0; });
    EXPECT_EQ(remotely_readable(part), part.size());
    EXPECT_EQ(remotely_readable(ours.bytes), part.size());
    stand_in::release_reads();
    ends.one.cq.wait(&ours);
    EXPECT_EQ(remotely_readable(ours.bytes), 0U);
    EXPECT_EQ(remotely_readable(theirs.bytes), 0U);
    EXPECT_TRUE(holds_pattern(theirs.bytes, 1));
  });
}

TEST(Exposure, IsOfTheBufferAloneAndEndsBeforeTheCompletion) {
  for (const uint64_t access : {uint64_t{FI_SEND | FI_WRITE}, Region::kAllAccess}) {
    for (const bool writes : {false, true}) expect_only_the_buffer_exposed(access, writes);
  }
}

TEST(Exposure, EndsBeforeTheCompletionThoughThePeerDoesNotReleaseIt) {
  on_fabric(Link::kRoce, [] {
    static constexpr size_t kSidebandSize = 144;
    static constexpr uint64_t kRelease = 6;
    TwoEnds ends;
    fabric()->loses = [](std::span<const char> datagram) {
      return datagram.size() > kSidebandSize &&
             memcmp(datagram.last(kSidebandSize).data(), &kRelease, sizeof kRelease) == 0;
    };
    fabric()->on_slow_call = [](const std::string& call) {
      return call == "ibv_dereg_mr" ? usleep(30'000) : 0;
    };
    const Bytes out = pattern(1, kLongMessage);
    Bytes in(kLongMessage);
    const auto start = Clock::now();
    EXPECT_EQ(carry(ends.one, ends.two, out, in), Way::kRead);
    EXPECT_EQ(remotely_readable(out), 0U);
    EXPECT_GT(Clock::now() - start, 1s) << "the releases were not lost";
  });
}

}  // namespace
}  // namespace fabtest
