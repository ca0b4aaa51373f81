#include "engine/context.hpp"

#include "engine/describe.hpp"

namespace netshm {
namespace {

constexpr Duration kGoodbyePatience = 100ms;
constexpr Duration kLongestGoodbye = 5s;
// A caller that only ever sends must still get its credit and acknowledgements.
constexpr uint32_t kMostSubmissionsWithoutPoll = 32;

bool is_injected(const Outbound& op) { return op.completion.flags & FI_INJECT; }

}  // namespace

Context::Context(const ContextConfig& config, RegionTable& regions)
    : own_queue_(config.rx_size),
      progress_(*this, config.automatic),
      writers_{progress_},
      senders_{{config.tx_size, config.send_limit, config.stall_limit},
               completions_,
               config.orders_rma,
               {progress_}},
      credits_(unexpected_, completions_, config.unexpected_limit),
      matcher_(completions_, progress_, peers_, unexpected_, own_queue_),
      target_(completions_, regions, *this, config.caps),
      sessions_({progress_, writers_, senders_, receive_pools_, credits_, matcher_, target_},
                peers_),
      regions_(regions),
      peer_timeout_(config.peer_timeout) {
  completions_.source_errors = config.caps & FI_SOURCE_ERR;
  own_queue_.join(matcher_);
}

void Context::share(ReceiveQueue& queue) {
  const Lock::Guard guard(queue.lock);
  queue.join(matcher_);
  matcher_.use(queue);
  if (queue.owner()) note_foreign_owner();
}

void Context::start(AddressVector& av, std::vector<Transport*> transports, Scheduler& scheduler) {
  if (progress_.started()) return;
  {
    const Lock::Guard guard(lock());
    peers_.use(av);
    for (Transport* each : transports) {
      if (!device_p2p_) each->device_handles = nullptr;
      if (each->device_handles) device_handles_ = each->device_handles;
      if (each->windows) windows_ = each->windows;
    }
    if (windows_) windows_->start(target_);
  }
  try {
    av.observers().add(*this);
    regions_.add(*this);
    progress_.start(std::move(transports), sessions_, scheduler);
  } catch (const std::exception&) {
    progress_.stop();
    av.observers().remove(*this);
    regions_.remove(*this);
    throw;
  }
}

// Progress.

/// The whole poll. progress() has a shortcut for when the first step is all that there is to do.
bool Context::poll() {
  NETSHM_ASSERT(lock().held());
  // Arrivals and acknowledgements come back through SessionTable, and complete operations.
  bool worked = progress_.poll_local();
  progress_.run_timers_if_due();
  worked |= progress_.poll_network_if_due(worked);
  fruitful_polls_ += worked;
  return has_pending() || refused_ ? do_pending(worked) : worked;
}

/// The second half of a poll: the work that the arrivals have caused.
bool Context::do_pending(bool worked) {
  if (credits_.withholds()) credits_.resume(false);
  if (!writers_.due.empty()) worked |= writers_.pump();  // replies, credit and queued requests
  if (!senders_.early.due.empty()) worked |= senders_.early.complete(true);
  // A refused call may succeed after any progress, and also when a dead peer's sends have failed.
  if (sessions_.take_endings()) worked = refused_ = true;
  if (worked && refused_) announce_room();
  worked |= !tasks_.empty();
  run_tasks();  // the next steps of collectives
  return worked;
}

void Context::announce_room() {
  refused_ = false;
  completions_.wake_senders(true);
  tasks_.splice(tasks_.end(), tasks_without_room_);
}

/// Nothing tells us when the queue is read, so we look before we rest.
void Context::review_crowding() {
  if (!crowded_out_ || completions_.tx_crowded()) return;
  crowded_out_ = false;
  completions_.wake_senders(true);
}

void Context::run_tasks() {
  List<Task, &Task::hook> due;
  for (due.swap(tasks_); !due.empty();) {
    Task& task = due.front();
    due.pop_front();
    task.run();
  }
}

void Context::progress_fully(Reading* reading) {
  completions_.reading = reading;
  succeeds([this] { poll(); });
  completions_.reading = nullptr;
  leave();
}

void Context::end_progress() {
  do_pending(true);
  leave();
}

Time Context::arm(bool ignores_deadline) {
  const Lock::Guard guard(lock());
  const Time deadline = progress_.arm_for_application();
  leave();
  review_crowding();
  progress_.on_sleep(deadline, ignores_deadline);
  return deadline;
}

bool Context::fall_dormant(ProgressHandler::Waker& waker) {
  const Lock::Guard guard(lock());
  review_crowding();
  return !crowded_out_ && !credits_.withholds() && progress_.fall_dormant(waker);
}

bool Context::on_timer(ProgressHandler::Timer timer) {
  if (timer == ProgressHandler::Timer::keepalive) {
    if (matcher_.screen) matcher_.screen->on_keepalive();
    if (credits_.withholds()) credits_.on_keepalive(receives().is_awaited());
    const bool again = sessions_.keepalive() || credits_.withholds();
    if (refused_ && senders_.pools.stall_limit > 0) announce_room();  // a peer may have stalled
    return again;
  }
  bool again = false;
  auto& senders = senders_.may_stall;
  for (auto next = senders.begin(); next != senders.end();) again |= next++->wake_peer_if_stalled();
  return again;
}

void Context::defer(Task& task) {
  task.hook.unlink();
  tasks_.push_back(task);
  progress_.mark_busy();
}

void Context::defer_until_room(Task& task) {
  if (!task.hook.is_linked()) tasks_without_room_.push_back(task);
}

// Sending.

bool Context::send_tracked(Sender& sender, uint64_t first, uint64_t tag, uint64_t data,
                           const void* payload, CompletionContext completion) {
  if (!sender.send_message_now(first, tag, data, payload, completion)) return false;
  leave();
  return true;
}

int Context::submit(const Request& request) {
  const Lock::Guard guard(lock());
  const int result = submit_locked(request);
  if ((result != 0 || submissions_since_poll_ >= kMostSubmissionsWithoutPoll) &&
      !progress_.has_foreign_owner) {
    submissions_since_poll_ = 0;
    succeeds([this] { poll(); });
  }
  leave();
  return result;
}

int Context::submit_locked(const Request& request) {
  Peer* peer = sessions_.resolve(request.address);
  if (!peer) fail(FI_EINVAL, "the address {:#x} is not in the address vector", request.address);
  return submit_locked(request, *peer);
}

int Context::submit_locked(const Request& request, Peer& peer) {
  NETSHM_ASSERT(lock().held());
  progress_.mark_busy();
  Sender& sender = sessions_.route_to(peer).sender;
  if (!is_matched(request.kind) && mapped::submit(sender, completions_, request)) return 0;
  // A collective's call has passed this check, and its shares write no entries.
  if ((request.kind != Kind::collective && refuses_for_crowding()) || !sender.submit(request)) {
    refused_ = true;
    return -FI_EAGAIN;
  }
  submissions_since_poll_ += sender.has_queued();
  return 0;
}

void Context::cancel(const void* context) {
  const Lock::Guard guard(lock());
  Outbound* op = senders_.cancellable.take(context);
  if (!op) return;
  op->owner->writer.channel.session->sender.cancel(*op);
  if (refused_) announce_room();
  leave();
}

void Context::flush(fi_addr_t address) {
  Session* route = known_route(address);
  if (route && route->is_open()) route->channel().flush(Flush::now);
}

size_t Context::send_room() const {
  return senders_.pools.queue_size -
         std::min(senders_.pools.queue_size, senders_.pools.outbounds.in_use());
}

// Taking buffers back.

/// Takes back the targets of the chosen sinks. Returns false while a local peer is writing to one.
bool Context::cut_sinks(const std::function<bool(const Inbound&)>& chosen, const Failure& failure) {
  bool released = true;
  receive_pools_.inbounds.for_each([&](Inbound& sink) {
    if (!sink.consumer || !chosen(sink)) return;
    released &= sink.receiver->cut(sink, failure.error, sink.receive ? &failure : nullptr);
  });
  return released;
}

bool Context::withdraw(const Listener& listener, const Failure& failure) {
  const auto is_its = [&](const Receive& receive) {
    return receive.completion.listener == &listener;
  };
  receives().fail_collective_if(is_its, failure);
  senders_.pools.outbounds.for_each([&](Outbound& op) {
    if (op.completion.listener != &listener) return;
    op.completion.listener = &null_listener;
    if (!is_injected(op)) op.owner->cut(op, failure.error);
  });
  if (refused_) announce_room();
  return cut_sinks([&](const Inbound& sink) { return sink.receive && is_its(*sink.receive); },
                   failure);
}

void Context::forget(const Listener& listener) {
  const Lock::Guard guard(lock());
  receives().forget(listener);
  senders_.pools.outbounds.for_each([&](Outbound& op) {
    if (op.completion.listener == &listener) op.completion.listener = &null_listener;
  });
}

/// Injected data is still delivered. Returns false while a local peer is writing to a buffer.
bool Context::unbind_locked(bool transmit_side) {
  const Failure closed(FI_ECANCELED, "the endpoint was closed");
  if (transmit_side) {
    completions_.tx = {};
    senders_.pools.outbounds.for_each([](Outbound& op) {
      if (!is_request(op.frame.kind)) return;
      // No completion may come of it, even if the application binds this context again.
      op.completion = {nullptr, op.completion.flags & FI_INJECT, &null_listener};
      op.result.clear();
      if (!is_injected(op) && op.error == 0) op.owner->cut(op, FI_ECANCELED);
    });
    return cut_sinks([](const Inbound& sink) { return sink.frame.kind == Kind::response; }, closed);
  }
  completions_.rx = {};
  receives().forget_owner();
  own_queue_.clear_queued();
  matcher_.withdraw(own_queue_);
  return cut_sinks([](const Inbound& sink) { return sink.receive != nullptr; }, closed);
}

void Context::unbind(bool transmit_side) {
  retry_with(lock(), [&] {
    collect_accesses();
    return unbind_locked(transmit_side);
  });
}

bool Context::region_changed(uint64_t key, bool closed) {
  const Lock::Guard guard(lock());
  bool released = target_.region_changed(key, closed);
  released &= close_windows(key) || !closed;
  if (has_pending()) leave();
  return released;
}

bool Context::release_allocation(uint64_t allocation) {
  const Lock::Guard guard(lock());
  return !device_handles_ || device_handles_->release(allocation);
}

void Context::address_changed(const Address& address) {
  const Lock::Guard guard(lock());
  sessions_.on_address_changed(address);
}

// Closing.

bool Context::is_flushed() const {
  return writers_.due.empty() && std::ranges::all_of(transports(), &Transport::flushed);
}

/// Polls the network too, whatever its budget. Returns whether there was work.
bool Context::poll_while_closing() noexcept {
  bool progressed = false;
  progress_.request_poll(false);
  succeeds([&] { progressed = poll(); });
  return progressed;
}

/// Returns when to take the next step, or kNever if the drain is over.
Time Context::drain_step(Time deadline) {
  if (!progress_.started()) return kNever;
  // Arriving messages are refused only from the second step on. A close that is over at once would
  // otherwise have to wait for its own refusals to be delivered.
  if (drain_) {
    succeeds([this] { matcher_.refuse_all(); });
  } else {
    drain_.emplace(sessions_, peer_timeout_);
  }
  if (drain_->is_over(is_flushed())) return kNever;
  const Duration pause = drain_->after_poll(poll_while_closing(), deadline);
  on_timer(ProgressHandler::Timer::stall);
  leave();
  return drain_->is_over(is_flushed()) ? kNever : Clock::now() + pause;
}

// While the closing thread sleeps, the progress thread serves each packet and doorbell as it comes.
int Context::drain(std::span<Context* const> contexts) {
  for (Context* each : contexts) {
    each->unbind(true);
    each->unbind(false);
  }
  for (Hurry hurry;;) {
    const Time deadline = hurry.deadline();
    Time next = kNever;
    int loss = 0;
    for (Context* each : contexts) {
      const Lock::Guard guard(each->lock());
      next = std::min(next, each->drain_step(deadline));
      if (loss == 0) loss = each->sessions_.loss();
    }
    if (next == kNever) return -loss;
    pause_for(std::max(next - Clock::now(), drain_pause(0s)));
  }
}

Time Context::on_exit(Time deadline) {
  // The application's buffers and queues may be gone by now.
  unbind_locked(true);
  unbind_locked(false);
  // Another context of this process may be waiting for our acknowledgements, and at exit the
  // progress thread polls only here.
  if (!has_foreign_owner()) poll_while_closing();
  const Time next = drain_step(deadline);
  progress_.flush_network();
  return next;
}

void Context::say_goodbye() {
  constexpr Duration kLongestStep = 50ms;
  Patience total(Clock::now());
  Patience silence = total;
  retry_with(lock(), [&] {
    // A peer keeps its directed receives posted after our goodbye. If they wait for messages that
    // we have lost they must fail, so we then leave without one, as a dead process does.
    if (sessions_.loss() != 0) {
      progress_.flush_network();
      return true;
    }
    bool said = true;
    for (Transport* each : transports()) said &= each->say_goodbye();
    if (said) return true;
    const Time now = Clock::now();
    if (poll_while_closing()) silence = Patience(now);
    return silence.waited(now, kLongestStep) >= kGoodbyePatience ||
           total.waited(now, kLongestStep) >= kLongestGoodbye;
  });
}

Context::~Context() {
  unbind(true);
  unbind(false);
  progress_.stop();
  const Failure closed(FI_ECANCELED, "the endpoint was closed");
  const auto is_pulling = [](const Inbound& sink) { return sink.stage == Inbound::Stage::pulling; };
  if (progress_.started()) {
    retry_with(lock(), [&] { return close_windows({}); });
    say_goodbye();
    retry_with(lock(), [&] { return cut_sinks(is_pulling, closed); });
    peers_.av()->observers().remove(*this);
    regions_.remove(*this);
  }
  const Lock::Guard guard(lock());
  sessions_.close_all();
  matcher_.clear();
  receives().leave(matcher_);
}

// Inspection.

netshm_stats Context::statistics() const {
  const Lock::Guard guard(lock());
  return statistics_locked();
}

netshm_stats Context::statistics_locked() const {
  netshm_stats stats{};
  for (const Transport* each : transports())
    (each->traits.on_node ? stats.shm : stats.net) = each->statistics();
  stats.unexpected_messages = unexpected_.count();
  stats.unexpected_bytes = unexpected_.bytes();
  stats.unexpected_total = unexpected_.arrivals;
  stats.posted_receives = receives().posted();
  senders_.pools.outbounds.for_each([&](const Outbound& op) {
    if (is_request(op.frame.kind) && !op.completed) stats.pending_sends += 1 + op.repeats;
  });
  return stats;
}

std::vector<netshm_rail_stats> Context::rail_statistics_locked() const {
  for (const Transport* each : transports()) {
    if (!each->traits.on_node) return each->rail_statistics();
  }
  return {};
}

std::string Context::describe_locked() const {
  return netshm::describe(peers_, senders_.pools.outbounds, receives(), unexpected_);
}

}  // namespace netshm
