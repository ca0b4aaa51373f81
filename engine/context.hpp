#pragma once

#include "engine/drain.hpp"
#include "engine/mapped_access.hpp"
#include "engine/session_table.hpp"

namespace netshm {

struct ContextConfig {
  uint64_t caps = 0;
  size_t tx_size = limits::kOperations;
  size_t rx_size = limits::kOperations;
  size_t unexpected_limit = 64 * kMiB;
  size_t send_limit = 64 * kMiB;
  size_t stall_limit = 0;
  Duration peer_timeout = 60s;  // zero for never
  bool orders_rma = false;
  bool automatic = false;  // FI_PROGRESS_AUTO
};

/// Work that a context does at the end of a poll, with its lock held and nothing else under way.
class Task {
 public:
  virtual void run() = 0;
  Hook hook;

 protected:
  ~Task() = default;
};

/// One transmit and receive context of an endpoint: the message protocol over a list of transports,
/// with one matching queue and one set of completion queues for all of them.
class Context final : ProgressHandler::Work, AddressVector::Observer, RegionTable::Observer {
 public:
  Context(const ContextConfig& config, RegionTable& regions);
  ~Context();

  /// Comes before the contexts of an endpoint are destroyed, and waits for a Drain of each. Returns
  /// 0, or the negated error with which a promise was lost to a peer that is not known to be gone.
  static int drain(std::span<Context* const> contexts);

  /// The one lock that guards all of the context. Contexts that share a receive queue share it too.
  Lock& lock() const override { return matcher_.queue().lock; }

  // These take the lock.

  /// Before start(): takes receives from a shared queue, and with them its lock.
  void share(ReceiveQueue& queue);
  /// The transports, in their order of preference, must outlive the context. If this throws, a
  /// second call finishes the start.
  void start(AddressVector& av, std::vector<Transport*> transports, Scheduler& scheduler);

  /// An application's poll. Completions for the queue that `reading` reads go straight to its
  /// array.
  [[gnu::always_inline]] void progress(Reading* reading = nullptr) {
    const Lock::Guard guard(lock());
    Transport* local = progress_.begin_poll();
    if (!local) [[unlikely]]
      return progress_fully(reading);
    if (local->hint.may_skip()) return;
    completions_.reading = reading;
    local->poll();
    completions_.reading = nullptr;
    if (!progress_.is_idle()) [[unlikely]]
      end_progress();
  }

  /// The fast path of a send. If it returns false it has done nothing, and submit() must follow.
  [[gnu::always_inline]] bool send_short(fi_addr_t address, const Frame& frame, const void* payload,
                                         const CompletionContext& completion) {
    const Lock::Guard guard(lock(), Lock::kForWork);
    return send_short_locked(address, frame, payload, completion);
  }
  /// The same for an RMA write or read of 1 to kLongestInlineRma bytes.
  template <Kind K>
  [[gnu::always_inline]] bool access_short(fi_addr_t peer, void* buffer, fi_rma_iov range,
                                           const CompletionContext& completion) {
    const Lock::Guard guard(lock(), Lock::kForWork);
    Session* route = known_route(peer);
    constexpr bool kReads = K == Kind::read;
    const InlineRma access{.kind = K,
                           .flags = Frame::kInline | (kReads ? Frame::kFetches : 0),
                           .detail = static_cast<uint16_t>(kReads ? range.len : 0),
                           .length = static_cast<uint32_t>(kReads ? 0 : range.len),
                           .key = range.key,
                           .address = range.addr};
    if (!route || completions_.tx_crowded() ||
        !route->sender.access_now(access, buffer, buffer, completion)) [[unlikely]] {
      return false;
    }
    leave();
    return true;
  }
  /// The same for an access through a window. See mapped::perform.
  template <class Touch>
  [[gnu::always_inline]] bool access_mapped(fi_addr_t to, const mapped::Access& access,
                                            const CompletionContext& completion, Touch&& touch) {
    const Lock::Guard guard(lock(), Lock::kForWork);
    Session* route = known_route(to);
    return route && mapped::perform(route->sender, completions_, access, completion, touch);
  }
  /// Any request but a receive. Returns 0 or -FI_EAGAIN, or throws.
  int submit(const Request& request);
  /// fi_cancel of a request that submit() has taken: see cancellation.hpp.
  void cancel(const void* context);

  /// Prepares for the application to sleep on the transports' descriptors, and returns when it must
  /// poll at the latest. If it may sleep in a poll(2) of its own, it `ignores_deadline`, and the
  /// progress thread keeps the time.
  Time arm(bool ignores_deadline);
  /// As ProgressHandler::fall_dormant.
  bool fall_dormant(ProgressHandler::Waker& waker);

  /// Unbinds one side's queue and counters, and returns its buffers to the application.
  void unbind(bool transmit_side);
  /// The sends and receives of `listener` go on, but it is not told when they complete.
  void forget(const Listener& listener);
  /// A number that changes whenever anything is sent or received.
  uint64_t activity() const {
    const Lock::Guard guard(lock());
    return fruitful_polls_ + progress_.local_messages();
  }
  netshm_stats statistics() const;

  // These need no lock, once it has started.
  const std::vector<Transport*>& transports() const { return progress_.transports(); }
  ReceiveQueue& receives() const { return matcher_.queue(); }

  // These need the lock held. Whoever starts work with them calls leave() at the end.

  [[gnu::always_inline]] bool send_short_locked(fi_addr_t address, const Frame& frame,
                                                const void* payload,
                                                const CompletionContext& completion) {
    Session* route = known_route(address);
    if (unlikely(!route) || (!(completion.flags & kSilent) && unlikely(completions_.tx_crowded())))
      return false;
    const uint64_t first = Frame::first_word(frame.kind, frame.flags, frame.length);
    if (unlikely(!route->sender.completes_on_write()) ||
        unlikely(completion.flags & FI_DELIVERY_COMPLETE))
      return send_tracked(route->sender, first, frame.tag, frame.data, payload, completion);
    return route->sender.send_now<Until::written>(first, frame.tag, frame.data, payload,
                                                  message_cost(frame.length), {}, completion);
  }
  int submit_locked(const Request& request);
  /// The same, to a peer that need not be in the address vector.
  int submit_locked(const Request& request, Peer& peer);
  /// Whether a call must be refused until the completion queue is read. If so, arm() will report
  /// room once the queue has been read.
  bool refuses_for_crowding() {
    if (!completions_.tx_crowded()) [[likely]]
      return false;
    crowding_warning_.warn(
        "the limit on unread completions is reached: calls fail; read the completion queue more "
        "often");
    progress_.mark_busy();  // which ends a dormancy
    return crowded_out_ = true;
  }
  netshm_stats statistics_locked() const;
  std::vector<netshm_rail_stats> rail_statistics_locked() const;
  std::string describe_locked() const;
  /// Sends what the path to this peer holds back for more of a burst.
  void flush(fi_addr_t address);
  /// Returns whether anything happened.
  bool poll() override;
  /// Ends an application's call: the progress thread must look after what stays unfinished.
  void leave() { progress_.leave(watch_peers(), has_pending()); }
  void defer(Task& task);
  /// For a task whose send was refused: it runs again when there may be room.
  void defer_until_room(Task& task);
  /// Ends the sends and receives of `listener`, which is not called again. Returns false, and must
  /// be repeated, while a local peer is writing to one of its buffers.
  bool withdraw(const Listener& listener, const Failure& failure);
  /// For a listener that has heard of an inject's failure, and could not tell the application.
  void note_loss(const Failure& failure) { sessions_.note_loss(failure); }
  /// Null for none.
  void set_screen(CollectiveScreen* screen) { matcher_.screen = screen; }
  /// Has the screen decide anew on the collectives' messages that are held.
  void screen_held() { matcher_.screen_held(); }
  /// As TargetWindows::close.
  bool close_windows(std::optional<uint64_t> key) { return !windows_ || windows_->close(key); }
  /// Counts the accesses that peers have made through windows. Call it before changing a counter.
  void collect_accesses() {
    if (windows_) windows_->collect_counts();
  }

  CompletionWriter& completions() { return completions_; }
  PeerTable& peers() { return peers_; }
  const PeerTable& peers() const { return peers_; }
  size_t send_room() const;
  bool has_transfers() const {
    return (senders_.pools.outbounds.in_use() | receive_pools_.inbounds.in_use()) != 0;
  }
  /// Before start(): whether paths may copy from device to device.
  void permit_device_p2p(bool permitted) { device_p2p_ = permitted; }
  /// See ProgressHandler::has_foreign_owner.
  bool has_foreign_owner() const { return progress_.has_foreign_owner; }
  void note_foreign_owner() {
    progress_.has_foreign_owner = true;
    target_.refuse_windows();  // its counters may be touched only inside its own calls
  }

 private:
  bool finish_pending() override {
    if (credits_.withholds()) credits_.resume(true);
    return !do_pending(senders_.early.complete(false)) && tasks_.empty();
  }
  [[gnu::always_inline]] bool watch_peers() override {
    if (!has_transfers() && !credits_.withholds()) return false;
    progress_.start_timer(ProgressHandler::Timer::keepalive);
    if (!senders_.may_stall.empty()) progress_.start_timer(ProgressHandler::Timer::stall);
    return true;
  }
  bool served_rma() override { return target_.take_served(); }
  /// A handshake may have made the room that a sleeping sender waits for.
  void on_event() override { completions_.wake_senders(false); }
  bool on_timer(ProgressHandler::Timer timer) override;
  Time on_exit(Time deadline) override;
  void address_changed(const Address& address) override;
  bool region_changed(uint64_t key, bool closed) override;
  bool release_allocation(uint64_t allocation) override;

  [[gnu::always_inline]] Session* known_route(fi_addr_t address) const {
    const Peer* peer = peers_.cached(address);
    return likely(peer != nullptr) ? peer->route : nullptr;
  }
  bool send_tracked(Sender& sender, uint64_t first, uint64_t tag, uint64_t data,
                    const void* payload, CompletionContext completion);
  void progress_fully(Reading* reading);
  void end_progress();
  bool has_pending() const {
    return !writers_.due.empty() || !senders_.early.due.empty() || !tasks_.empty() ||
           sessions_.has_endings() || credits_.withholds();
  }
  bool do_pending(bool worked);
  void run_tasks();
  void announce_room();
  void review_crowding();
  bool unbind_locked(bool transmit_side);
  bool cut_sinks(const std::function<bool(const Inbound&)>& chosen, const Failure& failure);
  bool is_flushed() const;
  bool poll_while_closing() noexcept;
  Time drain_step(Time deadline);
  void say_goodbye();

  ReceiveQueue own_queue_;
  CompletionWriter completions_;
  ProgressHandler progress_;
  PeerTable peers_;
  FrameWriter::Queue writers_;
  Sender::Shared senders_;
  ReceivePools receive_pools_;
  UnexpectedPool unexpected_;
  CreditPool credits_;
  Matcher matcher_;
  RmaTarget target_;
  SessionTable sessions_;

  RegionTable& regions_;
  TargetWindows* windows_ = nullptr;
  DeviceHandles* device_handles_ = nullptr;
  bool device_p2p_ = true;
  List<Task, &Task::hook> tasks_, tasks_without_room_;
  const Duration peer_timeout_;
  std::optional<Drain> drain_;
  uint64_t fruitful_polls_ = 0;  // polls that did anything, outside the fast path
  uint32_t submissions_since_poll_ = 0;
  bool refused_ = false;      // a call has had -FI_EAGAIN
  bool crowded_out_ = false;  // the cause was a crowded completion queue
  log::Limit crowding_warning_;
};

}  // namespace netshm
