#include "tools/monitor/diagnosis.hpp"

#include <fmt/format.h>
#include <rdma/fi_errno.h>

#include "tools/monitor/hosts.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

using namespace std::chrono_literals;

constexpr auto kAftermath = 10s;
constexpr auto kPatienceWithLateRanks = 5s;
constexpr auto kSlowestLauncher = 60s;  // to end the job after a rank has ended
constexpr size_t kMostLinesOfKind = 10;

constexpr const char* kMendTheNetwork =
    "let UDP and TCP pass between them, or choose another network with FI_NET_IFACE; "
    "`netshm doctor --listen` and `--connect` test the way";

}  // namespace

Diagnosis::Diagnosis(JobFacts facts, Say say, Now now)
    : facts_(std::move(facts)), say_(std::move(say)), now_(std::move(now)) {}

void Diagnosis::say(Kind kind, const std::set<std::string>& subjects,
                    const std::function<std::string()>& line) {
  const bool may_be_consequence = kind > Kind::kKey && kind != Kind::kLimit;
  if (may_be_consequence && (is_interrupted_ || follows_other_failure(kind))) return;
  const auto [said, is_first] = said_.try_emplace(kind);
  const bool is_recent = kind != Kind::kLimit && now_() - said->second.when < kAftermath;
  const bool is_known = std::ranges::includes(said->second.subjects, subjects);
  if (is_known && (kind == Kind::kAbsence || kind == Kind::kSetUp)) return;  // that is no news
  said->second.when = now_();
  if ((!is_first && (is_recent || is_known)) || said->second.lines++ >= kMostLinesOfKind) return;
  said->second.subjects.insert(subjects.begin(), subjects.end());
  say_(line());
}

bool Diagnosis::follows_other_failure(Kind kind) const {
  return std::ranges::any_of(said_, [&](const auto& each) {
    return each.first != kind && each.first != Kind::kLimit &&
           now_() - each.second.when < kAftermath;
  });
}

void Diagnosis::on_record(size_t caller, const std::string& kind, const Fields& fields) {
  const Process* process = roster_.take(caller, kind, fields);
  if (!process) return;
  if (kind == "hello") {
    on_hello(*process);
  } else if (kind == "exit") {
    on_ending(*process);
  } else if (kind == "contact") {
    if (first_peers_.size() < roster_.processes().size())
      first_peers_.push_back(fields.text("peer"));
  } else if (kind == "lost") {
    on_lost_peer(*process, fields);
  } else if (kind == "silent") {
    on_silent_peer(*process, fields);
  } else if (kind == "limit") {
    const std::string text = fields.text("text");
    std::string subject = text;
    std::erase_if(subject, [](unsigned char letter) { return std::isdigit(letter); });
    say(Kind::kLimit, {subject},
        [&] { return fmt::format("{}, {}: {}", process->host, process->name(), text); });
  }
}

void Diagnosis::on_hello(const Process& process) {
  check_version(process);
  // What has called exit before this one has started was of an earlier step of a script.
  if (first_to_end_ && !first_to_end_->has_died()) first_to_end_ = nullptr;
  if (!process.rank || process.rank->index >= process.rank->count) return;
  RollCall& call = roll_calls_.try_emplace(process.rank->count, process.rank->count).first->second;
  const size_t before = call.present().size();
  call.on_hello(process);
  if (call.present().size() < before) first_peers_.clear();
  if (call.is_complete()) said_.erase(Kind::kAbsence);  // they were only late
  next_look_ = now_() + kPatienceWithLateRanks;
}

void Diagnosis::on_hangup(size_t caller) {
  const Process* process = roster_.on_hangup(caller);
  if (process && process->has_died()) on_ending(*process);
}

/// It has left an endpoint open. The launcher usually kills the others, so the first is the cause.
void Diagnosis::on_ending(const Process& process) {
  if (!first_to_end_ || now_() - last_ending_ >= kAftermath) first_to_end_ = &process;
  last_ending_ = now_();
}

void Diagnosis::check_version(const Process& process) {
  const Process* odd = &process;
  const Process* usual = &roster_.processes().front();
  if (odd->version == usual->version) return;
  if (odd->version == NETSHM_VERSION) std::swap(odd, usual);
  say(Kind::kVersion, {odd->host, usual->host}, [&] {
    return fmt::format("{} has netshm {}, and {} has {}; install the same release on every host",
                       odd->host, odd->version, usual->host, usual->version);
  });
}

std::string Diagnosis::host_at(const std::string& address) const {
  const Process* process = roster_.endpoint_at(address).process;
  return process ? process->host : name_of_host(host_in(address));
}

/// Unlike host_at(), this never asks the resolver.
std::set<std::string> Diagnosis::hosts_between(const Process& process,
                                               const std::string& address) const {
  const Process* peer = roster_.endpoint_at(address).process;
  return {process.host, peer ? peer->host : host_in(address)};
}

void Diagnosis::on_lost_peer(const Process& process, const Fields& fields) {
  const std::string address = fields.text("peer");
  const uint64_t error = fields.number("error");
  const Roster::Endpoint peer = roster_.endpoint_at(address);
  const auto explain = [&](Kind kind, const char* remedy) {
    say(kind, hosts_between(process, address), [&] {
      return fmt::format("{} on {} cannot talk to {} ({}): {}; {}", process.name(), process.host,
                         host_at(address), address, fields.text("text"), remedy);
    });
  };
  if (error == FI_EOPNOTSUPP)
    return explain(Kind::kVersion, "install the same release on every host");
  if (error == FI_EACCES) {
    return explain(Kind::kKey, "give every rank the same keys, and the same FI_NET_ENCRYPT");
  }
  if (peer.is_closed) {  // as happens when ranks finish at different times
    held_back_ = fmt::format(
        "{} on {} had closed its endpoint when {} on {} called it; see whether it ended too soon",
        peer.process->name(), peer.process->host, process.name(), process.host);
    return;
  }
  // A neighbour may hear of a death before we do, but a network peer takes 0.4 s.
  if (peer.process && (peer.process->has_died() ||
                       (error == FI_ECONNRESET && peer.process->host == process.host))) {
    const bool follows_ending = first_to_end_ && now_() - last_ending_ < kAftermath;
    return name_death(follows_ending ? *first_to_end_ : *peer.process);
  }
  if (peer.process && error == FI_ECONNRESET) {
    return say(Kind::kSilence, hosts_between(process, address), [&] {
      return fmt::format(
          "the packets of {} on {} are rejected on their way to {}, though {} there still runs; {}",
          process.name(), process.host, peer.process->host, peer.process->name(), kMendTheNetwork);
    });
  }
  if (error == FI_ECONNRESET) return explain(Kind::kDeath, "see that process's own output");
  if (error == FI_ENOMEM) return explain(Kind::kPeer, "give the job more memory and descriptors");
  const bool is_network =
      error == FI_ETIMEDOUT || error == FI_EHOSTUNREACH || error == FI_ECONNREFUSED;
  // A silence that has been named ends like this.
  explain(is_network ? Kind::kSilence : Kind::kPeer,
          is_network ? kMendTheNetwork : "run `netshm doctor` on both");
}

void Diagnosis::on_silent_peer(const Process& process, const Fields& fields) {
  const std::string address = fields.text("peer");
  const Roster::Endpoint peer = roster_.endpoint_at(address);
  if (peer.process && peer.process->has_died()) return name_death(*peer.process);
  if (peer.is_closed) return;
  say(Kind::kSilence, hosts_between(process, address), [&] {
    return fmt::format(
        "{} on {} has had no answer from {} ({}) for {} s; unless it is stopped or down, {}",
        process.name(), process.host, host_at(address), address, fields.number("seconds"),
        kMendTheNetwork);
  });
}

/// A process that has called exit has said why itself.
void Diagnosis::name_death(const Process& process) {
  const bool has_exited = &process == first_to_end_ && !process.has_died();
  if (has_exited) return;
  say(Kind::kDeath, {process.host + process.name()}, [&] {
    return fmt::format(
        "{} on {} was the first to end without closing its endpoint; unless the job aborted "
        "itself, it crashed or was killed: see its own output, and `dmesg` on {} for pid {}",
        process.name(), process.host, process.host, process.pid);
  });
}

/// Nothing is wrong with the start of a job whose ranks talk, unless it has failed. And if one
/// talks to a process that is not on the roster, the absent ranks do run netshm, and only cannot
/// reach us.
void Diagnosis::name_failed_start(bool is_over) {
  const auto is_unknown = [&](const std::string& peer) {
    return !roster_.endpoint_at(peer).process;
  };
  if (is_over ? std::ranges::any_of(first_peers_, is_unknown) : !first_peers_.empty()) return;
  for (const auto& [count, call] : roll_calls_) {
    for (const auto& [rank, process] : call.present()) name_failed_set_up(*process);
    if (facts_.expects_all_ranks && !call.is_complete()) name_absent_ranks(call, is_over);
  }
}

void Diagnosis::name_absent_ranks(const RollCall& call, bool is_over) {
  const std::string ranks = call.absent_ranks();
  const std::vector<std::string> hosts = call.absent_hosts(hosts_of_job(facts_.command));
  // This host has the plugins, so its ranks were only killed before they got so far.
  if (is_over && hosts.size() == 1 && short_name(hosts[0]) == short_name(host_name())) return;
  say(Kind::kAbsence, {ranks}, [&] {
    return fmt::format(
        "{}{} did not load netshm {}{} install it on {}, so that the plugins are in {} (if they "
        "are, no word from there reached TCP port {} of {})",
        hosts.empty() ? "" : list_a_few(hosts) + ": ", ranks, NETSHM_VERSION,
        is_over ? ";" : " within 5 s of the others; if the job hangs,",
        hosts.size() == 1 ? "that host" : "every host", facts_.plugin_folder, facts_.port,
        host_name());
  });
}

/// A process that has loaded netshm and got no endpoint has usually been told why.
void Diagnosis::name_failed_set_up(const Process& process) {
  if (process.has_had_endpoint() || process.last_refusal.empty()) return;
  say(Kind::kSetUp, {process.last_refusal}, [&] {
    return fmt::format(
        "{} on {} has no netshm endpoint: {}; run `netshm doctor` there with the job's settings",
        process.name(), process.host, process.last_refusal);
  });
}

void Diagnosis::name_lack_of_use() {
  for (const Process& each : roster_.processes()) name_failed_set_up(each);
  if (!said_.empty()) return;
  std::vector<std::string> others = hosts_of_job(facts_.command);
  std::erase_if(others, [](auto& host) { return short_name(host) == short_name(host_name()); });
  const bool may_lack_plugins = roster_.processes().empty() && !others.empty();
  say_("no process opened a netshm endpoint; " +
       (may_lack_plugins
            ? fmt::format("see that the plugins are in {} on {}, and try `netshm doctor` there",
                          facts_.plugin_folder, list_a_few(others))
            : "try `netshm doctor`"));
}

void Diagnosis::on_tick() {
  if (!next_look_ || now_() < *next_look_) return;
  next_look_.reset();
  name_failed_start(false);
}

void Diagnosis::on_end(bool failed) {
  if (!failed) return;
  name_failed_start(true);
  if (first_to_end_ && now_() - last_ending_ < kSlowestLauncher) name_death(*first_to_end_);
  if (!held_back_.empty()) say(Kind::kPeer, {held_back_}, [&] { return held_back_; });
}

}  // namespace netshm::tool
