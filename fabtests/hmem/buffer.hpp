// Registered buffers on the host or on the GPU, which is the real one or the stand-in.
#pragma once

#include <array>
#include <atomic>

#include "fabtests/hmem/stand_in.hpp"
#include "fabtests/support/fabtest.hpp"
#include "tools/support/gpu.hpp"

namespace fabtest {

enum Where { kHost, kDevice };

// Those of a source and of its target.
inline constexpr std::array<std::pair<Where, Where>, 3> kCrossings{
    {{kDevice, kDevice}, {kDevice, kHost}, {kHost, kDevice}}};

// One size for each way in which some path carries a message.
inline constexpr std::array<size_t, 5> kDeviceSizes = {8, 3000, 12'000, 100'000, 1'300'003};
inline constexpr size_t kManyChunks = kDeviceSizes.back();

inline Config device_config(Config config = {}) {
  config.caps |= FI_HMEM;
  config.mr_mode |= FI_MR_HMEM;
  return config;
}

// With this, FI_HMEM is granted on any machine.
inline Config override_config(Config config = {}) {
  setenv("FI_NET_HMEM_OVERRIDE", "yes", 1);
  return device_config(std::move(config));
}

// Null on a real driver.
inline const StandIn* find_stand_in() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  return driver ? static_cast<const StandIn*>(dlsym(driver, StandIn::kSymbol)) : nullptr;
}

inline const StandIn& stand_in() {
  if (const StandIn* found = find_stand_in()) return *found;
  throw Skip("needs the stand-in driver");
}

inline int register_memory(Domain& domain, iovec memory, fi_hmem_iface iface, Fid<fid_mr>& region,
                           int device = 0, uint64_t flags = 0) {
  struct fi_mr_attr attr {};
  attr.mr_iov = &memory;
  attr.iov_count = 1;
  attr.access = Region::kAllAccess | FI_SEND | FI_RECV;
  attr.iface = iface;
  attr.device.cuda = device;
  return fi_mr_regattr(domain, &attr, flags, region.out());
}

// The context of its operations is its address.
class Buffer {
 public:
  Buffer(Domain& domain, Where where, const Bytes& contents) : host_(contents) {
    if (where == kDevice) device_.emplace(size()).write(0, std::as_bytes(std::span(contents)));
    FI_CHECK(register_memory(domain, part(), device_ ? FI_HMEM_CUDA : FI_HMEM_SYSTEM, region));
  }
  Buffer(Domain& domain, Where where, size_t size) : Buffer(domain, where, Bytes(size)) {}

  size_t size() const { return host_.size(); }
  void* data() { return device_ ? static_cast<void*>(device_->data()) : host_.data(); }
  iovec part() { return {data(), size()}; }
  void* desc() const { return fi_mr_desc(region); }
  Remote remote() { return {reinterpret_cast<uint64_t>(data()), fi_mr_key(region)}; }
  const Bytes& contents() {
    if (device_) device_->read(0, std::as_writable_bytes(std::span(host_)));
    return host_;
  }

  void send(Node& node, uint64_t tag = 0) {
    FI_POST(fi_tsend(node, data(), size(), desc(), node.other, tag, this));
  }
  void receive(Node& node, uint64_t tag = 0) {
    FI_POST(fi_trecv(node, data(), size(), desc(), FI_ADDR_UNSPEC, tag, 0, this));
  }
  void write(Node& node, Remote to) {
    FI_POST(fi_write(node, data(), size(), desc(), node.other, to.addr, to.key, this));
  }
  void read(Node& node, Remote from) {
    FI_POST(fi_read(node, data(), size(), desc(), node.other, from.addr, from.key, this));
  }

 private:
  Bytes host_;
  std::optional<netshm::tool::GpuMemory> device_;

 public:
  Fid<fid_mr> region;  // closed before the memory is freed
};

// Collective: the other rank's buffer.
inline Remote exchange(Node& node, Buffer& mine) {
  return node.rank.gather(mine.remote())[node.rank.id() ^ 1];
}

// Collective: a message from rank 0 to rank 1.
inline void pass(Node& node, Buffer& buffer) {
  node.first() ? buffer.send(node) : buffer.receive(node);
  node.cq.wait(&buffer);
}

// Returns once the message before it has come.
inline void pass_marker(Node& node) {
  constexpr uint64_t kMarker = 1 << 20;
  if (node.first()) return node.send(node.other, {}, kMarker);
  node.receive(0, kMarker);
}

}  // namespace fabtest
