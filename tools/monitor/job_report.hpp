// `netshm run --report`: the sums of a whole job, the ranks that stand out, and advice.
#pragma once

#include <vector>

#include "tools/monitor/roster.hpp"

namespace netshm::tool {

struct JobReport {
  struct Outlier {
    const Process* process;
    const char* measure;  ///< the name of a rank's field in the JSON
    double value;
    double median;
    std::string text;
  };
  struct Advice {
    const char* topic;
    std::string text;
  };

  explicit JobReport(const Roster& roster);

  std::vector<const Process*> ranks;  ///< the processes that have given statistics, in order
  size_t unheard = 0;  ///< those that had an endpoint, or were promised, and gave none
  size_t hosts = 0;
  Totals totals;
  double seconds = 0;  ///< these two are medians over the ranks
  double seconds_waited = 0;
  std::vector<Outlier> outliers;
  std::vector<Advice> advice;
};

std::string to_text(const JobReport& report);
std::string to_json(const JobReport& report, int exit_code);

}  // namespace netshm::tool
