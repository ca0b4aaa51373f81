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
constexpr size_t kMostLines = 100;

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
  said->second.when = now_();
  if ((!is_first && (is_recent || is_known)) || lines_++ >= kMostLines) return;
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
    roll_call_.on_hello(*process);
    next_look_ = now_() + kPatienceWithLateRanks;
    check_version(*process);
  } else if (kind == "contact") {
    first_peers_.push_back(fields.text("peer"));
  } else if (kind == "lost") {
    on_lost_peer(*process, fields);
  } else if (kind == "silent") {
    on_silent_peer(*process, fields);
  } else if (kind == "limit") {
    const std::string text = fields.text("text");
    say(Kind::kLimit, {text.substr(0, text.find(':'))},
        [&] { return fmt::format("{}, {}: {}", process->host, process->name(), text); });
  }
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
  if (peer.process && (error == FI_ECONNRESET || peer.process->has_died()))
    return name_death(roster_.first_to_end() ? *roster_.first_to_end() : *peer.process);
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
  const bool has_exited = &process == roster_.first_to_end() && !process.has_died();
  if (has_exited) return;
  say(Kind::kDeath, {process.host + process.name()}, [&] {
    return fmt::format(
        "{} on {} was the first to end without closing its endpoint; unless the job aborted "
        "itself, "
        "it crashed or was killed: see its own output, and `dmesg` on {} for pid {}",
        process.name(), process.host, process.host, process.pid);
  });
}

void Diagnosis::name_absent_ranks() {
  for (const std::string& peer : std::exchange(first_peers_, {})) {
    if (!roster_.endpoint_at(peer).process) roll_call_.on_unknown_peer();
  }
  if (!facts_.expects_all_ranks || roll_call_.is_complete()) return;
  const std::vector<std::string> hosts = roll_call_.absent_hosts(hosts_of_job(facts_.command));
  const std::string ranks = roll_call_.absent_ranks();
  say(Kind::kAbsence, {ranks}, [&] {
    return fmt::format(
        "{}{} did not load netshm {}; install it on {}, so that the plugins are in {} (if they "
        "are, "
        "no word from there reached TCP port {} of {})",
        hosts.empty() ? "" : list_a_few(hosts) + ": ", ranks, NETSHM_VERSION,
        hosts.size() == 1 ? "that host" : "every host", facts_.plugin_folder, facts_.port,
        host_name());
  });
}

/// A process that has loaded netshm and got no endpoint has usually been told why.
void Diagnosis::name_failed_set_up() {
  for (const Process& each : roster_.processes()) {
    if (each.has_had_endpoint() || each.last_warning.empty()) continue;
    say(Kind::kSetUp, {each.last_warning}, [&] {
      return fmt::format(
          "{} on {} has no netshm endpoint: {}; run `netshm doctor` there with the job's settings",
          each.name(), each.host, each.last_warning);
    });
  }
}

void Diagnosis::name_lack_of_use() {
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
  name_failed_set_up();
  name_absent_ranks();
}

void Diagnosis::on_end(bool failed) {
  name_failed_set_up();
  name_absent_ranks();
  if (!failed) return;
  if (const Process* first = roster_.first_to_end()) name_death(*first);
  if (!held_back_.empty()) say(Kind::kPeer, {held_back_}, [&] { return held_back_; });
}

}  // namespace netshm::tool
