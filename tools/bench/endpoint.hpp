// An endpoint with its queue and its memory. What a measuring loop calls is inline and small.
#pragma once

#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "tools/bench/domain.hpp"
#include "tools/bench/sample.hpp"
#include "tools/support/gpu.hpp"

namespace netshm::tool {

enum class Waiting { kSpin, kYield, kSleep };

/// Page-aligned, zeroed and resident memory.
class Pages {
 public:
  /// Shareable pages lie in a memfd that stays open and cannot shrink, so a peer could map them.
  explicit Pages(size_t size, bool shareable = false);
  Pages(const Pages&) = delete;
  ~Pages();
  std::span<std::byte> bytes() const { return bytes_; }

 private:
  Fd file_;
  std::span<std::byte> bytes_;
};

/// Throws the error behind a failed read of the queue.
[[noreturn]] void throw_cq_error(fid_cq* cq, ssize_t result);

/// "shm", "net" or "shm+net": the paths on which messages were sent between two readings.
std::string path_between(const std::optional<netshm_stats>& before,
                         const std::optional<netshm_stats>& now);

class Endpoint {
 public:
  struct Config {
    size_t memory = 0;      ///< bytes for the workload's buffers
    size_t operations = 4;  ///< the most that are pending at once
    Waiting waiting = Waiting::kSpin;
    bool forbid_shared_memory = false;
    bool on_gpu = false;  ///< where the workload's buffers are
    bool shareable = false;
    bool selective_completion = false;  ///< which send_with() needs
  };

  Endpoint(Domain& domain, const Config& config);

  fid_ep* get() const { return endpoint_.get(); }
  fid_cq* cq() const { return cq_.get(); }
  std::string address() const { return address_of(*endpoint_); }
  std::optional<netshm_stats> stats() const { return read_stats(endpoint_->fid); }
  size_t inject_size() const { return inject_size_; }

  /// The workload's memory, and how operations name it: here, and at a peer.
  std::byte* memory() const { return gpu_memory_ ? gpu_memory_->data() : memory_.bytes().data(); }
  void* descriptor() const { return descriptor_; }
  uint64_t remote_key() const { return fi_mr_key(region_.get()); }
  uint64_t remote_base() const { return remote_base_; }

  /// Calls `use` with a part of that memory, or if it is on the GPU with a copy, which goes back.
  void touch(std::byte* start, size_t size, auto use) const {
    const auto offset = static_cast<size_t>(start - memory());
    const std::span bytes = memory_.bytes().subspan(offset, size);
    if (gpu_memory_) gpu_memory_->read(offset, bytes);
    use(bytes);
    if (gpu_memory_) gpu_memory_->write(offset, bytes);
  }

  /// Starts an operation that gives no completion. `call()` is repeated while there is no room.
  void inject(const char* what, auto call) {
    for (ssize_t result = 0; (result = call()) != 0;) make_room(result, what);
  }

  /// Starts an operation that drain() waits for. `call(context)` is repeated likewise.
  void post(const char* what, auto call) {
    void* context = &contexts_[next_context_++];
    inject(what, [&] { return call(context); });
    ++pending_;
  }

  void send(fi_addr_t peer, const std::byte* data, size_t size, uint64_t tag) {
    if (size <= inject_size_) {
      inject("fi_tinject", [&] { return fi_tinject(get(), data, size, peer, tag); });
    } else {
      post("fi_tsend", [&](void* context) {
        return fi_tsend(get(), data, size, descriptor_for(data), peer, tag, context);
      });
    }
  }

  /// The same with flags. An injected message then needs selective completion to stay silent.
  void send_with(uint64_t flags, fi_addr_t peer, std::byte* data, size_t size, uint64_t tag) {
    const iovec payload{data, size};
    const auto call = [&](void* context, uint64_t completion) {
      const fi_msg_tagged message{&payload, &descriptor_, 1, peer, tag, 0, context, 0};
      return fi_tsendmsg(get(), &message, flags | completion);
    };
    if (size <= inject_size_) {
      inject("fi_tsendmsg", [&] { return call(nullptr, FI_INJECT); });
    } else {
      post("fi_tsendmsg", [&](void* context) { return call(context, FI_COMPLETION); });
    }
  }

  /// The same with remote CQ data, in which an MPI passes the sender's rank.
  void send_data(fi_addr_t peer, const std::byte* data, size_t size, uint64_t tag) {
    constexpr uint64_t kRank = 1;
    if (size <= inject_size_) {
      inject("fi_tinjectdata", [&] { return fi_tinjectdata(get(), data, size, kRank, peer, tag); });
    } else {
      post("fi_tsenddata", [&](void* context) {
        return fi_tsenddata(get(), data, size, descriptor_, kRank, peer, tag, context);
      });
    }
  }

  void receive(std::byte* data, size_t size, uint64_t tag, fi_addr_t from = FI_ADDR_UNSPEC) {
    post("fi_trecv", [&](void* context) {
      return fi_trecv(get(), data, size, descriptor_for(data), from, tag, 0, context);
    });
  }

  /// Waits for everything that was posted.
  void drain() {
    while (pending_ > 0) {
      if (!progress() && waiting_ != Waiting::kSpin) [[unlikely]] {
        rest();
      }
    }
    next_context_ = 0;
  }

  /// Reads the queue once, and tells whether anything had completed.
  bool progress() { return count(fi_cq_read(cq(), entries_.data(), entries_.size())); }
  /// For Rank::gather, while peers may need this endpoint.
  Rank::Idle idle() {
    return [this] { progress(); };
  }

  /// A word outside the measured traffic. Both calls drain.
  void tell(fi_addr_t peer, uint64_t word);
  uint64_t hear();
  /// Sends a word to another endpoint of this thread, and drives both until they are done.
  void deliver_to(Endpoint& other, fi_addr_t its_address);

 private:
  bool count(ssize_t completions) {
    if (completions == -FI_EAGAIN) return false;
    if (completions < 0) [[unlikely]] {
      throw_cq_error(cq(), completions);
    }
    pending_ -= completions;
    return true;
  }
  void* descriptor_for(const std::byte* data) const {
    return data == word_ ? word_descriptor_ : descriptor_;
  }
  void make_room(ssize_t result, const char* what);
  void rest();

  // What the provider writes to comes first, so that it outlives the endpoint.
  Pages memory_;
  std::optional<GpuMemory> gpu_memory_;
  std::vector<fi_context2> contexts_;
  Fid<fid_cq> cq_;
  Fid<fid_mr> region_;
  Fid<fid_mr> word_region_;  ///< if the other is on the GPU
  Fid<fid_ep> endpoint_;
  std::byte* word_;
  void* descriptor_ = nullptr;
  void* word_descriptor_ = nullptr;
  uint64_t remote_base_ = 0;
  size_t inject_size_;
  Waiting waiting_;
  size_t pending_ = 0;
  size_t next_context_ = 0;
  std::array<fi_cq_entry, 64> entries_{};
};

/// Inserts the addresses of all ranks, in their order.
std::vector<fi_addr_t> meet_all(const Rank& rank, const Domain& domain, const Endpoint& endpoint);

}  // namespace netshm::tool
