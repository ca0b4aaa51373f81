// Turns the records of a job's processes into one line for each cause of trouble.
#pragma once

#include <functional>
#include <set>

#include "tools/monitor/listener.hpp"
#include "tools/monitor/roll_call.hpp"
#include "tools/run/command_line.hpp"

namespace netshm::tool {

/// What a remedy may have to name.
struct JobFacts {
  Command command;
  std::string plugin_folder;
  uint16_t port = 0;  ///< of the Listener
  bool expects_all_ranks = true;
};

/// One failure usually shows in every rank, and brings others after it. So once a line is out, no
/// other of its kind follows until there have been 10 s without such a report, nor ever for the
/// same hosts. What may be a consequence is left out in that time too.
class Diagnosis final : public Listener::Audience {
 public:
  using Say = std::function<void(const std::string& line)>;
  using Now = std::function<Clock::time_point()>;

  Diagnosis(JobFacts facts, Say say, Now now = Clock::now);

  void on_record(size_t caller, const std::string& kind, const Fields& fields) override;
  void on_hangup(size_t caller) override;
  /// To be called at least once a second.
  void on_tick();
  /// The job has ended by itself, and all its records are in.
  void on_end(bool failed);
  /// For a job that has ended without any endpoint.
  void name_lack_of_use();
  /// The user or the batch system is ending the job, so its deaths need no explaining.
  void on_interrupt() { is_interrupted_ = true; }
  void stop_roll_call() { facts_.expects_all_ranks = false; }

  const Roster& roster() const { return roster_; }

 private:
  /// Those between kKey and kLimit may be mere consequences of another.
  enum class Kind { kVersion, kKey, kAbsence, kSetUp, kPeer, kSilence, kDeath, kLimit };

  void say(Kind kind, const std::set<std::string>& subjects,
           const std::function<std::string()>& line);
  bool follows_other_failure(Kind kind) const;
  void check_version(const Process& process);
  void on_lost_peer(const Process& process, const Fields& fields);
  void on_silent_peer(const Process& process, const Fields& fields);
  std::string host_at(const std::string& address) const;
  std::set<std::string> hosts_between(const Process& process, const std::string& address) const;
  void on_hello(const Process& process);
  void on_ending(const Process& process);
  void name_death(const Process& process);
  void name_failed_start(bool is_over);
  void name_absent_ranks(const RollCall& call, bool is_over);
  void name_failed_set_up(const Process& process);

  JobFacts facts_;
  Say say_;
  Now now_;
  Roster roster_;
  std::map<size_t, RollCall> roll_calls_;  ///< by the number of ranks, as launches may overlap
  const Process* first_to_end_ = nullptr;
  Clock::time_point last_ending_;
  struct Said {
    Clock::time_point when;
    std::set<std::string> subjects;
    size_t lines = 0;
  };
  std::map<Kind, Said> said_;
  std::optional<Clock::time_point> next_look_;
  std::vector<std::string> first_peers_;  ///< on the network, of each process of this launch
  std::string held_back_;                 ///< a line that matters only if the job fails
  bool is_interrupted_ = false;
};

}  // namespace netshm::tool
