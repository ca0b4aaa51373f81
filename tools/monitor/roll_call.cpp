#include "tools/monitor/roll_call.hpp"

#include <fmt/format.h>

#include <set>

#include "tools/monitor/hosts.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {

void RollCall::on_hello(const Process& process) {
  if (const auto earlier = present_.find(process.rank->index); earlier != present_.end()) {
    if (!earlier->second->has_hung_up) return;  // a rank's own child has the rank's variables too
    std::erase_if(present_, [](const auto& each) { return each.second->has_hung_up; });
  }
  present_[process.rank->index] = &process;
}

std::string RollCall::absent_ranks() const {
  std::vector<std::string> ranges;
  size_t next = 0;
  const auto skip_to = [&](size_t index) {
    if (index == next + 1) ranges.push_back(fmt::to_string(next));
    if (index > next + 1) ranges.push_back(fmt::format("{}-{}", next, index - 1));
    next = index + 1;
  };
  for (const auto& answered : present_) skip_to(answered.first);
  skip_to(count_);
  return (count_ - present_.size() == 1 ? "rank " : "ranks ") + list_a_few(ranges);
}

std::vector<std::string> RollCall::absent_hosts(const std::vector<std::string>& hosts) const {
  constexpr size_t kMostLookedUp = 16;
  std::set<std::string> answered;
  for (const auto& each : present_) answered.insert(short_name(each.second->host));
  std::set<std::string> unlisted = answered;
  std::vector<std::string> absent;
  for (const std::string& host : hosts) {
    const std::string name = short_name(hosts.size() <= kMostLookedUp ? name_of_host(host) : host);
    unlisted.erase(name);
    if (!answered.contains(name)) absent.push_back(host);
  }
  return unlisted.empty() ? absent : std::vector<std::string>();
}

}  // namespace netshm::tool
