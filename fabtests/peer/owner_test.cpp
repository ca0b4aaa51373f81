// Our shm under an owner that behaves like efa. TestOwner checks at every call from the peer that
// it comes on the right thread, with the right lock held, and in the right order.
#include "fabtests/peer/owner.hpp"

#include "fabtests/support/device_view.hpp"

namespace fabtest {
namespace {

constexpr size_t kLarge = 3 << 20;
constexpr size_t kOwnerSizes[] = {0, 1, 4096, 70'000, kLarge};
constexpr std::optional<uint64_t> kUntagged;

using OwnerBody = std::function<void(Rank&, TestOwner&)>;

// Rank 0 sends, and has rank 1 at address 0.
void run_owners(const OwnerBody& sender, const OwnerBody& receiver) {
  run_ranks(2, [&](Rank& rank) {
    TestOwner owner(rank.id());
    if (rank.id() == 0) owner.insert(1);
    rank.barrier();
    (rank.id() == 0 ? sender : receiver)(rank, owner);
    rank.barrier();
  });
}

void send_through(TestOwner& owner, size_t size, std::optional<uint64_t> tag) {
  const Bytes bytes = pattern(size, size);
  owner.post_send(0, bytes, tag);
  EXPECT_EQ(owner.wait(&bytes).err, 0);
}

// Keeps the owner's progress going until the other rank has published `event`.
void progress_until(Rank& rank, TestOwner& owner, const char* event) {
  idle_until(event, [&] {
    owner.progress();
    return rank.published(event);
  });
}

void exchange_all_sizes(bool expected) {
  run_owners(
      [](Rank& rank, TestOwner& owner) {
        for (const size_t size : kOwnerSizes) {
          for (const auto tag : {kUntagged, std::optional<uint64_t>(size)}) {
            rank.barrier();
            send_through(owner, size, tag);
          }
        }
        EXPECT_EQ(owner.successes, 2 * std::size(kOwnerSizes));
        rank.publish("sent");
      },
      [&](Rank& rank, TestOwner& owner) {
        owner.insert(0);
        for (const size_t size : kOwnerSizes) {
          for (const auto tag : {kUntagged, std::optional<uint64_t>(size)}) {
            Bytes bytes(size);
            if (expected) owner.post_receive(bytes, tag, TestOwner::id_of(0));
            rank.barrier();
            if (!expected) {
              EXPECT_EQ(owner.wait_for_unexpected().size, size);
              owner.post_receive(bytes, tag, TestOwner::id_of(0));
            }
            const Completion done = owner.wait(&bytes);
            EXPECT_EQ(done.err, 0);
            EXPECT_EQ(done.len, size);
            EXPECT_EQ(done.flags, FI_RECV | (tag ? FI_TAGGED : FI_MSG));
            EXPECT_EQ(done.source, TestOwner::id_of(0));
            EXPECT_TRUE(holds_pattern(bytes, size));
            EXPECT_TRUE(owner.entries.empty());
          }
        }
        EXPECT_EQ(owner.successes, 2 * std::size(kOwnerSizes));
        progress_until(rank, owner, "sent");
      });
}

TEST(Owner, ExpectedMessagesArrive) { exchange_all_sizes(true); }

TEST(Owner, UnexpectedMessagesArrive) { exchange_all_sizes(false); }

TEST(Owner, AnInsertionNamesTheSourceOfAWaitingMessage) {
  run_owners(
      [](Rank&, TestOwner& owner) {
        const Bytes bytes = pattern(3, 100);
        FI_CHECK(fi_tsenddata(owner.ep, bytes.data(), 100, nullptr, 0xda7a, 0, 7, &owner));
        owner.wait(&owner);
      },
      [](Rank&, TestOwner& owner) {
        const TestOwner::Entry& entry = owner.wait_for_unexpected();
        EXPECT_EQ(entry.source, FI_ADDR_UNSPEC);
        EXPECT_TRUE(entry.flags & FI_REMOTE_CQ_DATA);
        EXPECT_EQ(entry.cq_data, 0xda7aU);
        owner.insert(0);
        EXPECT_EQ(entry.source, TestOwner::id_of(0));
        Bytes bytes(60);
        owner.post_receive(bytes, 7, TestOwner::id_of(0));
        const Completion done = owner.wait(&bytes);
        EXPECT_EQ(done.err, FI_ETRUNC);
        EXPECT_EQ(done.olen, 40U);
        EXPECT_EQ(done.data, 0xda7aU);
        EXPECT_EQ(owner.errors, 1U);
        EXPECT_TRUE(holds_pattern(bytes, 3));
        EXPECT_TRUE(owner.entries.empty());
      });
}

TEST(Owner, DiscardingReleasesTheSender) {
  run_owners(
      [](Rank& rank, TestOwner& owner) {
        send_through(owner, kLarge, 1);
        rank.publish("sent");
      },
      [](Rank& rank, TestOwner& owner) {
        owner.discard(owner.wait_for_unexpected());
        progress_until(rank, owner, "sent");
        EXPECT_EQ(stats_of(owner.ep.fid()).unexpected_messages, 0U);
        EXPECT_TRUE(owner.completions.empty());
      });
}

TEST(Owner, OnlyItsOwnProgressCallsReachItsQueue) {
  run_owners(
      [](Rank& rank, TestOwner& owner) {
        send_through(owner, 8, 1);  // the other rank's progress thread answers the first contact
        rank.publish("sent");
        progress_until(rank, owner, "received");
      },
      [](Rank& rank, TestOwner& owner) {
        rank.await("sent", Meanwhile::kIdle);
        // Sends that queue up, to a peer that never listens, would make an ordinary endpoint poll.
        const fi_addr_t nobody = owner.insert(9);
        const Bytes bytes(8);
        for (int i = 0; i < 100; ++i) owner.post_send(nobody, bytes, 1);
        std::this_thread::sleep_for(500ms);
        EXPECT_TRUE(owner.entries.empty());
        EXPECT_TRUE(owner.completions.empty());
        owner.wait_for_unexpected();
        EXPECT_EQ(owner.wait(&bytes).err, FI_ECONNREFUSED);
        rank.publish("received");
      });
}

TEST(Owner, HearsOfADeadPeerFromItsProgressCalls) {
  Job job(2);
  job.start_all([](Rank& rank) {
    TestOwner owner(rank.id());
    const fi_addr_t other = owner.insert(1 - rank.id());
    rank.barrier();
    const Bytes offered(kLarge);
    owner.post_send(other, offered, 1);
    owner.wait_for_unexpected();
    if (rank.id() == 1) progress_until(rank, owner, "its death");
    rank.publish("ready");
    rank.await("killed", Meanwhile::kIdle);
    std::this_thread::sleep_for(50ms);
    EXPECT_TRUE(owner.completions.empty());
    EXPECT_EQ(owner.wait(&offered).err, FI_ECONNRESET);
    Bytes bytes(kLarge);
    owner.post_receive(bytes, 1);
    EXPECT_EQ(owner.wait(&bytes).err, FI_ECONNRESET);
    EXPECT_TRUE(owner.entries.empty());
  });
  job.await("ready", Meanwhile::kIdle);
  job.kill(1);
  job.publish("killed");
  job.join(0);
}

TEST(Owner, EntriesMayOutliveTheEndpoint) {
  run_owners(
      [](Rank&, TestOwner& owner) {
        const Bytes large(kLarge);
        send_through(owner, 8, 1);
        owner.post_send(0, large, 2);
        EXPECT_EQ(owner.wait(&large).err, FI_ECONNRESET);
      },
      [](Rank&, TestOwner& owner) {
        owner.wait_for_unexpected(2);
        owner.ep.close();
        Bytes bytes(8);
        EXPECT_THROW(owner.post_receive(bytes, 1), Failure);
        owner.close();  // discards the other
        EXPECT_TRUE(owner.completions.empty());
      });
}

TEST(Owner, RegionsGoByItsKeysAndVirtualAddresses) {
  constexpr uint64_t kKey = 0x600d;
  run_owners(
      [](Rank& rank, TestOwner& owner) {
        const auto address = rank.await_value<uint64_t>("address");
        const Bytes bytes = pattern(5, 1000);
        Bytes back(1000);
        FI_CHECK(fi_write(owner.ep, bytes.data(), 1000, nullptr, 0, address, kKey, &owner));
        EXPECT_EQ(owner.wait(&owner).err, 0);
        FI_CHECK(fi_read(owner.ep, back.data(), 1000, nullptr, 0, address, kKey, &back));
        EXPECT_EQ(owner.wait(&back).err, 0);
        EXPECT_TRUE(holds_pattern(back, 5));
        rank.publish("done");
      },
      [](Rank& rank, TestOwner& owner) {
        Bytes bytes(1000);
        Fid<fid_mr> mr;
        FI_CHECK(fi_mr_reg(owner.domain, bytes.data(), 1000, Region::kAllAccess, 0, kKey, 0,
                           mr.out(), nullptr));
        rank.publish_value<uint64_t>("address", reinterpret_cast<uintptr_t>(bytes.data()));
        progress_until(rank, owner, "done");
        EXPECT_TRUE(holds_pattern(bytes, 5));
      });
}

// efa passes on the attributes and flags with which its application has registered.
int register_dmabuf(Domain& domain, netshm::abi::MrDmaBuf buffer, uint64_t key, Fid<fid_mr>& mr) {
  const struct fi_mr_attr attr {
    .mr_iov = reinterpret_cast<const iovec*>(&buffer), .iov_count = 1, .access = Region::kAllAccess,
    .requested_key = key,
    .iface = target().device_memory && buffer.base_addr ? FI_HMEM_CUDA : FI_HMEM_SYSTEM
  };
  return fi_mr_regattr(domain, &attr, netshm::abi::kMrDmaBuf, mr.out());
}

TEST(Owner, ADmaBufIsAtItsBaseAddressAndOffset) {
  run_owners(
      [](Rank& rank, TestOwner& owner) {
        const auto base = rank.await_value<uint64_t>("base");
        const Bytes bytes = pattern(5, 1000);
        const auto write = [&](uint64_t address, uint64_t key) {
          FI_CHECK(fi_write(owner.ep, bytes.data(), 1000, nullptr, 0, address, key, &owner));
          return owner.wait(&owner).err;
        };
        EXPECT_EQ(write(base + 4096, 1), 0);
        EXPECT_EQ(write(base + 4095, 1), FI_EACCES);
        EXPECT_EQ(write(base + 4097, 1), FI_EACCES);
        EXPECT_EQ(write(4096, 2), FI_EACCES);
        rank.publish("done");
      },
      [](Rank& rank, TestOwner& owner) {
        Bytes bytes(8192);
        void* base = provider_view(bytes.data());
        Fid<fid_mr> mr;
        Fid<fid_mr> without_address;
        FI_CHECK(register_dmabuf(owner.domain, {-1, 4096, 1000, base}, 1, mr));
        FI_CHECK(register_dmabuf(owner.domain, {-1, 4096, 1000, nullptr}, 2, without_address));
        rank.publish_value<uint64_t>("base", reinterpret_cast<uintptr_t>(base));
        progress_until(rank, owner, "done");
        EXPECT_TRUE(holds_pattern(std::span(bytes).subspan(4096, 1000), 5));
      });
}

TEST(Owner, AloneMayRegisterADmaBufWithoutAnAddress) {
  run_alone([] {
    Domain domain;
    Fid<fid_mr> mr;
    Bytes bytes(8);
    void* base = provider_view(bytes.data());
    EXPECT_EQ(register_dmabuf(domain, {-1, 0, 8, nullptr}, 1, mr), -FI_EINVAL);
    EXPECT_EQ(register_dmabuf(domain, {-1, UINT64_MAX, 8, base}, 1, mr), -FI_EINVAL);
    EXPECT_EQ(register_dmabuf(domain, {-1, 0, SIZE_MAX, base}, 1, mr), -FI_EINVAL);
    EXPECT_EQ(register_dmabuf(domain, {-1, 0, 8, base}, 1, mr), 0);
  });
}

TEST(Owner, AloneIsToldThatAnUnknownOptionIsNotImplemented) {
  run_alone([] {
    const auto set_unknown = [](fid_ep* ep) {
      const size_t value = 0;
      return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_BUFFERED_MIN, &value, sizeof value);
    };
    EXPECT_EQ(set_unknown(TestOwner(0).ep), -FI_ENOSYS);
    EXPECT_EQ(set_unknown(Endpoint()), -FI_ENOPROTOOPT);
  });
}

TEST(OldOwner, IsRefused) {
  run_alone([] {
    if (foreign::owners_speak_our_layout()) throw Skip("this libfabric has the current layout");
    // Its query may reach the hidden built-in shm, but that entry then comes to our fi_fabric.
    fi_info* found = nullptr;
    const int result = discover_as_efa(&found);
    const Info entries(found);
    EXPECT_TRUE(result == 0 || result == -FI_ENODATA) << result;
    for (const fi_info* entry = found; entry != nullptr; entry = entry->next) {
      Fid<fid_fabric> fabric;
      EXPECT_EQ(fi_fabric(entry->fabric_attr, fabric.out(), nullptr), -FI_ENODATA);
    }

    // An owner that does not ask for the capability gets as far as lending its objects.
    Domain domain;
    std::array<void*, 8> lent{};
    foreign::Context<void> context{sizeof context, lent.data()};
    fi_cq_attr cq_attr{.flags = FI_PEER};
    fi_cntr_attr counter_attr{.flags = FI_PEER};
    fi_rx_attr rx_attr{.op_flags = FI_PEER};
    EXPECT_EQ(fi_cq_open(domain, &cq_attr, Fid<fid_cq>().out(), &context), -FI_ENOSYS);
    EXPECT_EQ(fi_cntr_open(domain, &counter_attr, Fid<fid_cntr>().out(), &context), -FI_ENOSYS);
    EXPECT_EQ(fi_srx_context(domain, &rx_attr, Fid<fid_ep>().out(), &context), -FI_ENOSYS);
    EXPECT_EQ(lent, decltype(lent){});
  });
}

}  // namespace
}  // namespace fabtest
