#include <gtest/gtest.h>

#include "prov_efa_like/owner.hpp"

namespace netshm {
namespace {

class ProviderWithRange final : public Provider {
 public:
  explicit ProviderWithRange(InjectRange range) : range_(range) {}
  InjectRange inject_range(const Settings&) const override { return range_; }
  std::unique_ptr<ProviderDomain> open(const fi_info&, const Settings&) const override {
    return nullptr;
  }

 private:
  InjectRange range_;
};

constexpr InjectRange flexible(size_t usual) { return {usual, limits::kInjectSize}; }

/// What an owner and its peer offer to hints that ask for `wanted`.
size_t negotiated(InjectRange owners, InjectRange peers, size_t wanted) {
  const ProviderWithRange owner(owners);
  const ProviderWithRange peer(peers);
  return net::Owner(owner, peer).inject_range({}).raised_to(wanted);
}

TEST(InjectNegotiation, ASmallerPeerSetsTheSizeAndIsRaisedOnRequest) {
  EXPECT_EQ(negotiated(flexible(8192), flexible(512), 0), 512);
  EXPECT_EQ(negotiated(flexible(8192), flexible(512), 513), 513);
  EXPECT_EQ(negotiated(flexible(8192), flexible(512), 20000), 20000);
  EXPECT_EQ(negotiated(flexible(8192), flexible(512), kMiB), limits::kInjectSize);
}

TEST(InjectNegotiation, ALargerPeerLeavesTheOwnersSize) {
  EXPECT_EQ(negotiated(flexible(8192), flexible(32768), 0), 8192);
  EXPECT_EQ(negotiated(InjectRange::from(100, 8192), flexible(32768), 101), 100);
}

TEST(InjectNegotiation, AFixedPeerCannotBeRaised) {
  EXPECT_EQ(negotiated(flexible(8192), InjectRange::from(256, 4096), 257), 256);
  EXPECT_EQ(negotiated(flexible(8192), InjectRange::from(16384, 4096), 0), 8192);
  EXPECT_EQ(negotiated(flexible(8192), InjectRange::from(16384, 4096), 20000), 16384);
}

TEST(InjectNegotiation, AProviderAloneKeepsItsOwnRange) {
  const ProviderWithRange alone({300, 700});
  EXPECT_EQ(alone.inject_range({}).raised_to(0), 300);
  EXPECT_EQ(alone.inject_range({}).raised_to(900), 700);
}

}  // namespace
}  // namespace netshm
