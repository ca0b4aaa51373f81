#pragma once

#include <functional>
#include <memory>

#include "engine/deputy.hpp"
#include "engine/matchmaker.hpp"
#include "engine/sender.hpp"
#include "engine/target.hpp"
#include "peer_api/transport.hpp"

namespace netshm {

struct EngineConfig {
  const fid* endpoint = nullptr;  // what regions are bound to
  uint64_t caps = 0;
  size_t tx_size = limits::kQueueSize;
  size_t rx_size = limits::kQueueSize;
  size_t unexpected_limit = 64 * kMiB;
  size_t send_limit = 64 * kMiB;
  bool orders_rma = false;
  bool automatic = false;  // FI_PROGRESS_AUTO
};

/// Work that an engine does at the end of a poll, with its lock held and nothing else under way.
class Task {
 public:
  virtual void run() = 0;
  Hook hook;

 protected:
  ~Task() = default;
};

/// One context of an endpoint: the message protocol over up to two paths, with one matching queue
/// and one set of completion queues for both. The parts are public because they work together, and
/// the paths with them.
///
/// lock() guards everything. The first group of methods takes it; all others need it held.
class Engine final : AddressVector::Observer, RegionTable::Observer {
 public:
  Engine(const EngineConfig& config, RegionTable& regions);
  /// Lingers, for a bounded time, until what was injected has been delivered.
  ~Engine();

  /// Before start(): takes receives from a shared queue, and with them its lock.
  void share(ReceiveQueue& queue);
  /// Either path may be null; so may the keeper, if the caller plays its part.
  void start(AddressVector& av, std::unique_ptr<Transport> nic, std::unique_ptr<Transport> local,
             ProgressThread* keeper);

  /// Completions for the queue of `reading` go straight there.
  [[gnu::always_inline]] void progress(Reading* reading = nullptr) {
    const Lock::Guard guard(lock());
    deputy.note_poll();
    if (!calm_ || nic_awake_.load(std::memory_order_relaxed)) [[unlikely]]
      return progress_fully(reading);
    if (local_->quiet()) return;
    reporter.reading = reading;
    local_->poll();
    reporter.reading = nullptr;
    if (!calm_) [[unlikely]]
      end_progress();
  }

  /// The fast path of a send. Returns false, having done nothing, unless it is on its way.
  [[gnu::always_inline]] bool send_short(fi_addr_t address, const Frame& frame, const void* payload,
                                         const CompletionContext& ending) {
    const Lock::Guard guard(lock());
    return send_short_locked(address, frame, payload, ending);
  }
  [[gnu::always_inline]] bool send_short_locked(fi_addr_t address, const Frame& frame,
                                                const void* payload,
                                                const CompletionContext& ending) {
    const Peer* peer = peers.cached(address);
    Channel* channel = peer ? peer->route : nullptr;
    if (!channel || !channel->express || channel->credit <= 0 ||
        (!(ending.flags & kSilent) && reporter.tx_crowded())) [[unlikely]] {
      return false;
    }
    const uint64_t opening = Frame::opening(frame.kind, frame.flags, frame.length);
    if (!channel->instant) [[unlikely]] {
      return sender.send_whole(*channel, opening, frame.tag, frame.data, payload, ending);
    }
    if (!channel->write_whole(opening, frame.tag, frame.data, payload)) [[unlikely]]
      return false;
    channel->credit -= credit_cost(frame.length);
    ++channel->stats.tx_messages;
    channel->stats.tx_bytes += frame.length;
    reporter.sent(ending, FI_SEND | completion_flags(frame.kind), frame.length);
    return true;
  }

  /// The same for an RMA write of 1 to kLongestBrief bytes.
  [[gnu::always_inline]] bool write_short(fi_addr_t to, Bytes bytes, uint64_t address, uint64_t key,
                                          const CompletionContext& ending) {
    const Lock::Guard guard(lock());
    const Peer* peer = peers.cached(to);
    if (!peer || !peer->route || reporter.tx_crowded() ||
        !sender.write_briefly(*peer->route, bytes, address, key, ending)) [[unlikely]] {
      return false;
    }
    leave();
    return true;
  }

  /// Any request but a receive. Returns 0 or -FI_EAGAIN, or throws.
  int submit(const Request& request);
  /// Prepares for the application to sleep on wait_fds(). Returns when it must poll at the latest.
  /// One that sleeps in a poll(2) of its own is `heedless` of that.
  Time arm(bool heedless);
  /// Lets go of the application's buffers on one side, whose outlets are unbound.
  void disown(bool transmit_side);
  /// Waits, for a bounded time, until what was injected has been delivered.
  void drain();
  netshm_stats statistics();
  std::string describe();

  Lock& lock() const { return matchmaker.queue().lock; }
  std::array<int, 2> wait_fds() const { return {nic_fd_, doorbell_fd_}; }
  AddressVector* av() const { return av_; }
  int nic_fd() const { return nic_fd_; }
  int doorbell_fd() const { return doorbell_fd_; }
  /// The only method that needs no lock.
  void wake_nic() { nic_awake_.store(true, std::memory_order_relaxed); }

  /// Returns whether anything happened.
  bool poll();
  /// Ends an application's call: the keeper must look after what stays unfinished.
  void leave();
  /// There is more for a poll to do than to look for local arrivals.
  void stir() { calm_ = false; }
  int submit_locked(const Request& request);
  void defer(Task& task);
  /// Ends the sends and receives of `listener` at once. It hears of none of them afterwards.
  void withdraw(const Listener& listener, const Failure& failure);
  /// The channel that carries requests to `peer`, which may just be opening.
  Channel& route_to(Peer& peer);

  // For the paths.
  void adopt(Channel& channel, const ContextAddress& name);
  void opened(Channel& channel, size_t peer_inject_size);
  /// The local path cannot reach this peer after all. The channel is the path's to destroy.
  void refused(Channel& channel, int error, const char* cause);
  enum class Fate { departed, replaced, lost };
  /// Fails what depended on the channel, which is then the path's to destroy.
  void closed(Channel& channel, Fate fate, int error, std::string_view cause) noexcept;
  /// Fails the directed receives that were meant for an incarnation before the one `born` then.
  void outlived(const Peer& peer, Time born);
  /// The peer has restarted. Returns whether the stream from `released` on can go to the new one.
  bool restart(Channel& channel);

  // For the deputy.
  bool has_transfers() const { return (sender.pending() | receiver.pending()) != 0; }
  bool progresses_itself() const { return automatic_; }
  Time arm_paths(bool with_doorbell);
  /// Probes the peers that anything waits for. Returns whether to do so again.
  bool sweep();
  Time on_alarm(Time now) { return local_ ? local_->on_alarm(now) : kNever; }
  void on_local_event(int fd);

  /// An error that names the peer and the cause.
  Failure blame(const Peer& peer, int error, std::string_view cause) const noexcept;
  Failure blame(const Channel& channel, int error, std::string_view cause) const noexcept {
    return blame(*channel.peer, error, cause);
  }

 private:
  ReceiveQueue own_queue_;

 public:
  Reporter reporter;
  PeerTable peers;
  Budget budget;
  Sender sender;
  Receiver receiver;
  Matchmaker matchmaker;
  Target target;
  Deputy deputy;
  /// Another provider has lent its queues or counters, and locks them only around its own calls for
  /// progress. So no other call polls, and the keeper does nothing but handshakes.
  bool has_foreign_owner = false;

 private:
  void address_changed(const Address& address) override;
  void region_changed(uint64_t key, bool closed) override;
  void progress_fully(Reading* reading);
  void end_progress();
  bool has_chores() const;
  bool poll_nic(bool local_worked);
  bool do_chores(bool worked);
  void attach(Channel& channel, Peer& peer);
  void detach(Channel& channel);
  void refresh(Peer& peer);
  void linger(const std::function<bool()>& done, Duration patience);

  RegionTable& regions_;
  AddressVector* av_ = nullptr;
  const bool automatic_;
  std::unique_ptr<Transport> nic_;
  std::unique_ptr<Transport> local_;
  int nic_fd_ = -1;
  int doorbell_fd_ = -1;
  List<Channel, &Channel::engine_hook> channels_;
  List<Task, &Task::hook> tasks_;

  bool calm_ = false;
  std::atomic<bool> nic_awake_ = true;
  uint32_t nic_turns_missed_ = 0;
  uint64_t local_messages_seen_ = 0;  // when the NIC last had traffic
  uint32_t queued_submissions_ = 0;
  bool refused_ = false;    // a call has had -FI_EAGAIN
  bool room_news_ = false;  // and may now succeed
};

}  // namespace netshm
