#include "prov_efa_like/reliable/multipath.hpp"

namespace netshm::net {
namespace {

constexpr size_t kLeastStriped = 8 * kKiB;

constexpr uint32_t kLargestAllowance = 1024;
constexpr Duration kFirstJoinRetry = 2ms;
constexpr uint8_t kJoinsWithoutTraffic = 7;  // later attempts wait for the stream to be used
constexpr Duration kPauseBetweenRetries = 200ms;
// So many challenges, at pauses of a quarter of an outage's length, last for a minute of it.
constexpr uint32_t kChallengesForOutage = 24;
constexpr Duration kShortestPauseInOutage = 400ms;
constexpr uint8_t kJoinsBeforeSaving = 5;
constexpr Duration kPauseAfterStall = 5s;  // of a subflow that carried probes, but no data

// A progress thread answers within a round, and a failover takes about ten.
constexpr Duration kShortestRound = 20ms;
constexpr uint8_t kStrikesForFailover = 8;
constexpr uint8_t kSilentRoundsForDoubling = 8;
constexpr uint8_t kMostSilentRounds = 3 * kSilentRoundsForDoubling;
constexpr uint8_t kVainFailoversBeforeStuck = 12;

}  // namespace

Multipath::Multipath(StreamBytes& stream, Subflow& first, std::span<const RailPair> others,
                     size_t packets, Time now)
    : stream_(stream),
      members_{{&first}},
      lead_(&first),
      allowance_(static_cast<uint32_t>(packets)) {
  for (const RailPair& pair : others) {
    Branch& branch = branches_.emplace_back(pair, stream, members_.size());
    if (first.cipher()) branch.cipher.emplace(*first.cipher());
    branch.flow.establish({.largest_datagram = pair.largest_datagram,
                           .cipher = branch.cipher ? &*branch.cipher : nullptr},
                          now);
    members_.push_back({&branch.flow, &branch, State::unproven, random_word(), now});
  }
}

// Striping.

size_t Multipath::backlog_limit() const {
  size_t sum = 0;
  for (const Member& member : members_)
    sum += member.state == State::up ? member.flow->backlog_limit() : 0;
  return sum;
}

/// `candidates` has a bit for each member, and is not 0.
Multipath::Member* Multipath::next_to_send(uint32_t candidates) {
  Member* best = &members_[std::countr_zero(candidates)];
  if (stream_.outgoing.unsent() < kLeastStriped) return best;
  const auto time_to_empty = [](const Member* member) {
    return time_for(member->flow->in_flight(), member->flow->path().delivery_rate());
  };
  for (; candidates != 0; candidates &= candidates - 1) {
    Member* other = &members_[std::countr_zero(candidates)];
    if (time_to_empty(other) < time_to_empty(best)) best = other;
  }
  return best;
}

bool Multipath::transmit(bool more_follows, Time now) noexcept {
  uint32_t candidates = 0;
  for (size_t index = 0; index < members_.size(); ++index)
    candidates |= uint32_t{members_[index].state == State::up} << index;
  bool sent = false;
  while (candidates != 0) {
    Member* member = next_to_send(candidates);
    if (member->flow->transmit({more_follows, true}, now)) {
      sent = true;
    } else {
      candidates &= ~(1U << (member - members_.data()));
    }
  }
  retry(now);
  return sent;
}

bool Multipath::on_header(const PacketHeader& head, Bytes payload, const Reception& reception) {
  Member& member = members_[subflow_of(head.number)];
  const bool was_flushed = stream_.outgoing.flushed();
  const bool changed = member.flow->on_header(head, payload, reception);
  if (!was_flushed && stream_.outgoing.flushed()) {
    for (const Member& each : members_) each.flow->on_flushed();
  }
  if (member.state == State::up || head.type != PacketType::probe_reply) return changed;
  const Time probed_at{Duration(head.offset)};
  if (probed_at < member.left_at || probed_at > reception.now) return changed;
  come_up(member, reception.now - probed_at);
  return true;
}

// Joining, and coming back.

void Multipath::send_bare(Member& member, PacketType type, uint64_t token, unsigned path) {
  member.flow->send_bare({.type = type,
                          .path = static_cast<uint8_t>(path),
                          .connection = stream_.id,
                          .offset = token});
}

void Multipath::challenge(Member& member) {
  if (allowance_ == 0) return;
  --allowance_;
  send_bare(member, PacketType::path_challenge, member.token,
            member.attempts % member.flow->rail.device.traits().paths);
}

bool Multipath::admit(const PacketHeader& head, Time now) {
  Member& member = members_[subflow_of(head.number)];
  const bool wants_response = member.branch && head.type == PacketType::path_challenge;
  // The response to a challenge is paid for by that.
  allowance_ += !wants_response && allowance_ < kLargestAllowance;
  if (!member.branch || is_about_tcp(head.type) ||
      (member.state != State::unproven && !is_reachability(head.type)))
    return true;
  if (member.state == State::unproven) {
    if (head.type == PacketType::path_response && head.offset == member.token) {
      member.state = State::down;
      member.flow->probe_once(false, now);
      ask_if_alive(member);
    } else if (head.type != PacketType::path_response) {
      challenge(member);  // ahead of our response, so that the peer's probe comes after its own
    }
  }
  if (wants_response) send_bare(member, PacketType::path_response, head.offset, head.path);
  return false;
}

/// Not for an unproven address. The connection itself asks for the first subflow.
void Multipath::ask_if_alive(const Member& member) const {
  if (!member.branch) return;
  const PacketHeader quote{.connection = stream_.id};
  member.flow->rail.device.ask_if_alive(member.branch->route.remote, bytes_of(quote));
}

void Multipath::challenge_again(Member& member, Time now) {
  if (silent_rounds_ > 0) {
    if (now < member.challenge_in_outage_at) return;
    member.challenge_in_outage_at =
        now + std::max<Duration>(kShortestPauseInOutage, (now - silent_since_) / 4);
    return challenge(member);
  }
  // Retries leave a challenge for each, with which to follow up one of the peer's. When they have
  // failed for a while, they leave enough for an outage, and replies to probes earn that.
  const uint32_t reserve = std::ranges::count(members_, State::unproven, &Member::state) *
                           (member.attempts < kJoinsBeforeSaving ? 1 : kChallengesForOutage);
  if (allowance_ > reserve) return challenge(member);
  if (member.attempts != kJoinsBeforeSaving) return;
  for (uint32_t probes = 0; probes < kChallengesForOutage + 2; ++probes)
    lead_->probe_once(false, now);
}

/// For one that is not up.
void Multipath::ask(Member& member, Time now) {
  if (member.state == State::unproven) {
    member.attempts == 0 ? challenge(member) : challenge_again(member, now);
  } else {
    member.flow->probe_once(true, now);
    ask_if_alive(member);
  }
  const bool joins = member.attempts < kJoinsWithoutTraffic;
  member.retry_at = now + (joins ? kFirstJoinRetry * (1 << member.attempts) : kPauseBetweenRetries);
  member.attempts = member.attempts == UINT8_MAX ? kJoinsWithoutTraffic : member.attempts + 1;
}

void Multipath::retry(Time now) {
  for (Member& member : members_) {
    if (now >= member.retry_at) ask(member, now);
  }
}

void Multipath::come_up(Member& member, Duration round_trip) {
  member.state = State::up;
  member.retry_at = kNever;
  member.strikes = 0;
  member.flow->start_over(round_trip);
  choose_lead();
}

/// The first that is up, which is as a rule the peer's choice too: a reply then carries the ack.
void Multipath::choose_lead() {
  lead_->set_lead(false);
  lead_ = std::ranges::find(members_, State::up, &Member::state)->flow;
  lead_->set_lead(true);
}

// Failover.

bool Multipath::is_stalled(const Member& member, Time now) const {
  const Subflow& flow = *member.flow;
  return flow.busy() &&
         flow.liveness().waited(now) >= kShortestRound + 2 * flow.path().round_trip.probe_timeout();
}

bool Multipath::is_overdue(const Member& member, Time now) const {
  const Liveness& liveness = member.flow->liveness();
  return liveness.probe_due() != kNever &&
         (is_stalled(member, now) ||
          (liveness.unanswered() > 0 && liveness.waited(now) >= kShortestRound));
}

void Multipath::call_roll(Time now) {
  const bool goes_on = round_ends_ != kNever;
  Duration length = kShortestRound * (1 << silent_rounds_ / kSilentRoundsForDoubling);
  for (Member& member : members_) {
    if (member.state == State::up) {
      length = std::max(length, member.flow->path().round_trip.smoothed());
      member.flow->probe_once(goes_on && !has_answered(member), now);
    } else if (silent_rounds_ > 0) {
      ask(member, now);
    }
  }
  if (silent_rounds_ > 0)
    length = lead_->rail.retries.pause(length, now, (now - silent_since_) / 2);
  called_at_ = now;
  round_ends_ = now + length;
}

/// Returns whether a subflow was left.
bool Multipath::judge_round(Time now) {
  const auto answers = [&](const Member& member) {
    return member.state == State::up && has_answered(member);
  };
  const auto delivers = [&](const Member& member) {
    return answers(member) && !is_stalled(member, now);
  };
  const bool any_delivers = std::ranges::any_of(members_, delivers);
  if (!any_delivers && silent_rounds_ == 0) {
    silent_since_ = now;
    for (Member& member : members_) member.challenge_in_outage_at = now;
  }
  silent_rounds_ = any_delivers ? 0 : silent_rounds_ + (silent_rounds_ < kMostSilentRounds);
  // A dead subflow's gap can stall all the others, once the peer has no room for what overtakes it.
  const auto passes = [&](const Member& member) {
    return any_delivers ? delivers(member) : answers(member);
  };
  const auto heir = std::ranges::find_if(members_, passes);
  if (heir == members_.end()) return false;
  bool left = false;
  for (Member& member : members_) {
    if (member.state != State::up || &member == &*heir || passes(member)) {
      member.strikes = 0;
    } else if (member.strikes + 1 < kStrikesForFailover) {
      ++member.strikes;
    } else {
      left |= succeeds([&] { leave(member, *heir, now); });
    }
  }
  return left;
}

void Multipath::leave(Member& member, Member& heir, Time now) {
  member.flow->hand_over_to(*heir.flow);
  member.state = State::down;
  member.left_at = now;
  member.attempts = kJoinsWithoutTraffic;
  member.retry_at = now + (has_answered(member) ? kPauseAfterStall : kPauseBetweenRetries);
  choose_lead();

  const StreamSender& outgoing = stream_.outgoing;
  if (outgoing.flushed() || std::exchange(stalled_at_, outgoing.acked()) != outgoing.acked())
    vain_failovers_ = 0;
  if (vain_failovers_ == 0) stalled_since_ = now;
  vain_failovers_ += vain_failovers_ < UINT8_MAX;
}

/// Each failover starts the subflows' timeouts anew, so this one stands in for them.
bool Multipath::flaps_in_vain(Time now) const {
  const Duration timeout = lead_->rail.peer_timeout;
  return timeout > 0s && vain_failovers_ >= kVainFailoversBeforeStuck &&
         now - stalled_since_ >= timeout;
}

Time Multipath::deadline() const {
  Time first = round_ends_;
  for (const Member& member : members_) {
    first = std::min(first, member.flow->deadline());
    if (member.attempts < kJoinsWithoutTraffic) first = std::min(first, member.retry_at);
  }
  return first;
}

Multipath::Health Multipath::on_timer(Time now) {
  const bool round_is_over = now >= round_ends_;
  bool resumes = round_is_over && judge_round(now);
  if (resumes && flaps_in_vain(now)) return Health::stuck;
  for (const Member& member : members_) resumes |= member.flow->may_resume(now);
  if (resumes && !stream_.outgoing.flushed()) transmit(false, lead_->rail.device.now());
  retry(now);

  Health worst = Health::fine;
  bool overdue = false;
  for (const Member& member : members_) {
    const auto vouches = [&](const Member& other) {
      return &other != &member && other.state == State::up &&
             now - other.flow->answered_at() < lead_->rail.peer_timeout / 2;
    };
    const Health health = member.flow->on_timer(now);
    if (health == Health::dead && std::ranges::any_of(members_, vouches)) {
      member.flow->keep_waiting(now);
    } else {
      worst = std::max(worst, health);
    }
    if (health == Health::unanswered) ask_if_alive(member);
    // The roll call's own answers may acknowledge all that was overdue, and it must still go on.
    overdue |= is_overdue(member, now) ||
               (member.state == State::up && member.strikes > 0 && silent_rounds_ == 0);
  }

  if (overdue && (round_is_over || round_ends_ == kNever)) {
    call_roll(now);
  } else if (round_is_over) {
    round_ends_ = kNever;
    silent_rounds_ = 0;
    for (Member& member : members_) member.strikes = 0;
  }
  return worst;
}

}  // namespace netshm::net
