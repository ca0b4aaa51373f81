// An engine's life, and its progress over two paths.
#include "engine/engine.hpp"

#include <thread>

namespace netshm {
namespace {

// A poll of the NIC is a system call, and costs several times an on-node message. While only local
// traffic flows, the keeper watches the socket instead; waking through it is slow, but small
// against the silence that came before.
constexpr Duration kSilenceBeforeParking = 2ms;
constexpr uint32_t kMostNicTurnsMissed = 16;

constexpr Duration kLingerWithoutProgress = 1s;
constexpr Duration kLongestLinger = 5s;
constexpr Duration kGoodbyePatience = 100ms;

}  // namespace

Engine::Engine(const EngineConfig& config, RegionTable& regions)
    : own_queue_(config.rx_size),
      budget(*this, config.unexpected_limit),
      sender(*this, config.tx_size, config.send_limit, config.orders_rma),
      receiver(*this),
      matchmaker(*this, reporter, budget, own_queue_),
      target(*this, regions, config.endpoint, config.caps),
      deputy(*this),
      regions_(regions),
      automatic_(config.automatic) {
  reporter.source_errors = config.caps & FI_SOURCE_ERR;
  own_queue_.join(*this);
}

void Engine::share(ReceiveQueue& queue) {
  const Lock::Guard guard(queue.lock);
  queue.join(*this);
  matchmaker.use(queue);
  has_foreign_owner |= queue.owner != nullptr;
}

void Engine::start(AddressVector& av, std::unique_ptr<Transport> nic,
                   std::unique_ptr<Transport> local, ProgressThread* keeper) {
  {
    const Lock::Guard guard(lock());
    av_ = &av;
    peers.use(av);
    nic_fd_ = nic ? nic->wait_fd() : -1;
    doorbell_fd_ = local ? local->wait_fd() : -1;
  }
  av.observers().add(*this);
  regions_.observers().add(*this);
  if (keeper) deputy.start(*keeper);
  const Lock::Guard guard(lock());
  nic_ = std::move(nic);
  local_ = std::move(local);
  if (nic_) nic_->start(*this);
  if (local_) local_->start(*this);
  deputy.keep_watch();        // a shared queue may hold directed receives already
  deputy.set_alarm(kAtOnce);  // the keeper answers peers from now on
}

Engine::~Engine() {
  disown(true);
  disown(false);
  drain();
  deputy.stop();
  if (local_) {
    const Lock::Guard guard(lock());
    local_->say_goodbye();
  }
  if (nic_) linger([this] { return nic_->say_goodbye(); }, kGoodbyePatience);
  if (av_) av_->observers().remove(*this);
  regions_.observers().remove(*this);

  const Lock::Guard guard(lock());
  while (!channels_.empty()) closed(channels_.front(), Fate::replaced, FI_ESHUTDOWN, {});
  nic_.reset();
  local_.reset();
  matchmaker.clear();
  matchmaker.queue().leave(*this);
}

void Engine::disown(bool transmit_side) {
  const Lock::Guard guard(lock());
  if (transmit_side) {
    reporter.tx = {};
    sender.disown();
    receiver.disown(Inbound::Purpose::result);
  } else {
    reporter.rx = {};
    matchmaker.queue().owner = nullptr;  // its queue may be gone already
    receiver.disown(Inbound::Purpose::receive);
    own_queue_.clear();
  }
}

void Engine::withdraw(const Listener& listener, const Failure& failure) {
  matchmaker.queue().fail_if(
      [&](const Receive& receive) { return receive.ending.listener == &listener; }, failure);
  receiver.withdraw(listener, failure);
  sender.withdraw(listener, failure.error);
}

void Engine::drain() {
  linger(
      [this] {
        const bool delivered = !sender.has_undelivered() && (!nic_ || nic_->flushed());
        if (!delivered && local_) local_->knock();
        return delivered;
      },
      kLingerWithoutProgress);
}

void Engine::linger(const std::function<bool()>& done, Duration patience) {
  const Time start = Clock::now();
  for (Time give_up = start + patience; Clock::now() < std::min(give_up, start + kLongestLinger);) {
    {
      const Lock::Guard guard(lock());
      if (done()) return;
      wake_nic();
      if (poll()) {
        give_up = Clock::now() + patience;
        continue;
      }
    }
    std::this_thread::sleep_for(50us);
  }
}

bool Engine::has_chores() const {
  return sender.has_scheduled() || budget.constrains_anyone() || !tasks_.empty() || refused_;
}

bool Engine::poll() {
  bool worked = local_ && !local_->quiet() && local_->poll();
  if (nic_awake_.load(std::memory_order_relaxed)) worked |= poll_nic(worked);
  if (has_chores()) worked |= do_chores(worked);
  return worked;
}

void Engine::leave() {
  const bool unfinished = has_transfers() || automatic_;
  if (unfinished || nic_awake_.load(std::memory_order_relaxed)) deputy.need(Deputy::Pace::slow);
  calm_ = local_ && !unfinished && !has_chores();
}

void Engine::progress_fully(Reading* reading) {
  reporter.reading = reading;
  succeeds([this] { poll(); });
  reporter.reading = nullptr;
  leave();
}

void Engine::end_progress() {
  do_chores(true);
  leave();
}

int Engine::submit(const Request& request) {
  const Lock::Guard guard(lock());
  const int result = submit_locked(request);
  // A caller that only ever sends must still get its credit and acknowledgements.
  if ((result != 0 || queued_submissions_ >= 32) && !has_foreign_owner) {
    queued_submissions_ = 0;
    poll();
  }
  leave();
  return result;
}

int Engine::submit_locked(const Request& request) {
  stir();
  Peer* peer = peers.resolve(request.address);
  if (!peer) fail(FI_EINVAL, "the address {:#x} is not in the address vector", request.address);
  Channel& channel = route_to(*peer);
  if (reporter.tx_crowded() || !sender.submit(channel, request)) {
    refused_ = true;
    return -FI_EAGAIN;
  }
  room_news_ = false;
  queued_submissions_ += !channel.requests.empty();
  return 0;
}

void Engine::defer(Task& task) {
  if (!task.hook.is_linked()) tasks_.push_back(task);
  stir();
}

bool Engine::poll_nic(bool local_worked) {
  if (!nic_) {
    nic_awake_.store(false, std::memory_order_relaxed);
    return false;
  }
  if (local_worked && ++nic_turns_missed_ < kMostNicTurnsMissed) return false;
  nic_turns_missed_ = 0;
  const bool worked = nic_->poll();
  if (!local_) return worked;
  const uint64_t local_messages = local_->stats.tx_messages + local_->stats.rx_messages;
  if (worked) {
    local_messages_seen_ = local_messages;
  } else if (local_messages != local_messages_seen_ && nic_->silent_for(kSilenceBeforeParking) &&
             nic_->arm() == kNever) {
    nic_awake_.store(false, std::memory_order_relaxed);
    if (!deputy.mind_nic()) wake_nic();
  }
  return worked;
}

bool Engine::do_chores(bool worked) {
  if (budget.constrains_anyone()) budget.relax();
  if (sender.has_scheduled()) worked |= sender.pump();
  if (!tasks_.empty()) {
    List<Task, &Task::hook> due;
    due.swap(tasks_);
    while (!due.empty()) {
      Task& task = due.front();
      due.pop_front();
      task.run();
    }
    worked = true;
  }
  if (worked && std::exchange(refused_, false)) {
    room_news_ = true;
    reporter.wake_senders();
  }
  return worked;
}

Time Engine::arm(bool heedless) {
  const Lock::Guard guard(lock());
  deputy.note_poll();
  Time deadline = arm_paths(true);
  for (int tries = 0; deadline == kAtOnce && tries < 4; ++tries) {
    poll();
    deadline = arm_paths(true);
  }
  leave();
  if (std::exchange(room_news_, false)) return kAtOnce;
  if (heedless && deadline != kNever && deadline != kAtOnce) deputy.need(Deputy::Pace::fast);
  if (!heedless && deadline != kAtOnce) deputy.note_sleep();
  return deadline;
}

Time Engine::arm_paths(bool with_doorbell) {
  if (do_chores(false) || !tasks_.empty()) return kAtOnce;
  const Time nic = nic_ ? nic_->arm() : kNever;
  return local_ && with_doorbell ? std::min(nic, local_->arm()) : nic;
}

void Engine::on_local_event(int fd) {
  local_->on_ready(fd);
  reporter.wake_senders();  // the event may be the room that one waits for
}

void Engine::region_changed(uint64_t key, bool closed) {
  const Lock::Guard guard(lock());
  target.region_changed(key, closed);
}

}  // namespace netshm
