// Hears from the processes of a job on every host, and prints the cause when they are in trouble.
#pragma once

#include "tools/monitor/diagnosis.hpp"

namespace netshm::tool {

class Monitor {
 public:
  /// Starts to listen, and sets the variables that lead processes here, unless FI_NET_MONITOR is
  /// "no".
  Monitor();

  /// Forgets any earlier job.
  void begin(Command command, std::string plugin_folder);
  /// Returns by the deadline, within a second, and whenever something has come.
  void serve(Clock::time_point deadline);
  void also_wake_for(const Fd& descriptor) const { listener_.also_wake_for(descriptor); }
  /// Takes the last records.
  void end(bool failed);

  bool is_on() const { return is_on_; }
  Diagnosis& diagnosis() { return *diagnosis_; }

 private:
  const bool is_on_;
  Listener listener_;
  std::optional<Diagnosis> diagnosis_;
};

}  // namespace netshm::tool
