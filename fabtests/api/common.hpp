// What the API suites share beyond the harness.
#pragma once

#include <algorithm>
#include <array>

#include "fabtests/support/fabtest.hpp"

namespace fabtest {

inline constexpr size_t kMiB = size_t{1} << 20;
inline constexpr uint8_t kUntouched = 0xee;

// One size for each way in which some path carries a message.
inline constexpr std::array<size_t, 5> kProtocolSizes = {8, 1000, 9000, 100'000, 2 * kMiB + 3};

// The arguments of a call that takes flags, with one buffer.
struct Call {
  std::span<uint8_t> bytes;
  fi_addr_t peer = FI_ADDR_UNSPEC;
  uint64_t tag = 0;
  uint64_t ignore = 0;
  Remote remote{};
  uint64_t data = 0;
  void* context = nullptr;
  uint64_t flags = 0;
};

// Each returns the call's first result that is not -FI_EAGAIN.
ssize_t send_untagged(fid_ep* ep, const Call& call);
ssize_t receive_untagged(fid_ep* ep, const Call& call);
ssize_t send_tagged(fid_ep* ep, const Call& call);
ssize_t receive_tagged(fid_ep* ep, const Call& call);
ssize_t write_remote(fid_ep* ep, const Call& call);
ssize_t read_remote(fid_ep* ep, const Call& call);
ssize_t add_remote(fid_ep* ep, const Call& call);  // FI_SUM of FI_UINT64

// Adds to a remote FI_UINT64, and returns what it was.
uint64_t fetch_add(Endpoint& endpoint, fi_addr_t peer, Remote remote, uint64_t amount);

inline Remote operator+(Remote remote, uint64_t offset) {
  return {remote.addr + offset, remote.key};
}

inline std::span<uint8_t> bytes_of(uint64_t& word) {
  return {reinterpret_cast<uint8_t*>(&word), sizeof word};
}

// Cuts a buffer into unequal pieces; the second is empty when there are four.
std::vector<iovec> pieces_of(std::span<uint8_t> bytes, size_t count);

// Returns once a message with that tag waits unmatched.
void await_unexpected(Endpoint& endpoint, uint64_t tag);

// For a test that mixes the paths: the rank `remote` forbids shared memory, where that is a choice.
Config with_remote_rank(const Rank& rank, int remote, Config config = {});

template <class T>
int set_option(fid* endpoint, int option, T value) {
  return fi_setopt(endpoint, FI_OPT_ENDPOINT, option, &value, sizeof value);
}

template <class T>
T get_option(fid* endpoint, int option) {
  T value{};
  size_t size = sizeof value;
  FI_CHECK(fi_getopt(endpoint, FI_OPT_ENDPOINT, option, &value, &size));
  EXPECT_EQ(size, sizeof value);
  return value;
}

// Whether a message finds its receive posted.
enum class Arrival { kExpected, kUnexpected };
inline constexpr std::array kArrivals = {Arrival::kExpected, Arrival::kUnexpected};

// Rank 0 sends `message` with tag 0, and rank 1 runs `post`, in the order that `arrival` asks for.
// The completions are the caller's to take; the send's context is &message.
void stage(Node& node, Arrival arrival, const Bytes& message, const std::function<void()>& post);

}  // namespace fabtest

#define SKIP_UNLESS(condition) \
  if (!(condition)) GTEST_SKIP() << "needs " #condition
