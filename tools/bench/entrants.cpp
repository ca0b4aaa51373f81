#include "tools/bench/entrants.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "tools/bench/summary.hpp"
#include "tools/support/error.hpp"

namespace netshm::tool {
namespace {

void mark_failed(Result& result, const std::exception_ptr& cause) try {
  std::rethrow_exception(cause);
} catch (const std::exception& error) {
  const bool unavailable = dynamic_cast<const Unavailable*>(&error);
  result.status = unavailable ? Result::Status::kUnavailable : Result::Status::kFailed;
  result.error = error.what();
  result.metrics.clear();
}

}  // namespace

bool Entrants::admit(size_t contender) {
  const bool welcome = std::ranges::all_of(members_, [&](size_t member) {
    return can_duel(options_.contenders[member], options_.contenders[contender], parameters_,
                    options_);
  });
  if (welcome) members_.push_back(contender);
  return welcome;
}

void Entrants::run_round(std::span<Result> point) {
  for (const auto& [member, cause] : cannot_start_) mark_failed(point[member], cause);
  Members able = members_;
  std::erase_if(able, [&](size_t member) { return point[member].status != Result::Status::kOk; });
  if (able.empty()) return;
  try {
    const std::vector<Sample> samples = run(able, point.front().size);
    for (size_t i = 0; i < able.size(); ++i) {
      add_round(point[able[i]], samples.at(i));
      point[able[i]].with_first = able.front() == 0;
    }
  } catch (const std::exception&) {
    dismiss();
    if (able.size() > 1 && find_culprits(able, point)) return run_round(point);
    // If contenders fail only when run together, report them all: a retry might hide a rare fault.
    for (const size_t member : able) mark_failed(point[member], std::current_exception());
  }
}

bool Entrants::find_culprits(const Members& suspects, std::span<Result> point) {
  bool found = false;
  for (const size_t suspect : suspects) {
    try {
      run({suspect}, point.front().size);
    } catch (const std::exception&) {
      mark_failed(point[suspect], std::current_exception());
      found = true;
    }
    dismiss();
  }
  return found;
}

std::vector<Sample> Entrants::run(const Members& members, size_t size) {
  const Contender& first = options_.contenders[members.front()];
  if (!first.command.empty()) return {ask(first.command, size)};
  if (first.is_ucx() && !options_.server.empty()) throw Unavailable("UCX runs within a host only");
  if (!team_ || members != in_team_) start_team(members);
  return team_->run(size);
}

void Entrants::start_team(const Members& members) try {
  std::vector<Contender> contenders;
  for (const size_t member : members) contenders.push_back(options_.contenders[member]);
  team_.emplace(contenders, parameters_, options_);
  in_team_ = members;
} catch (const std::exception&) {
  if (members.size() == 1) cannot_start_[members.front()] = std::current_exception();
  throw;
}

Sample Entrants::ask(const std::string& command, size_t size) const {
  auto ends = socket_pair();
  Child child([&]() -> int {
    dup2(ends.second.get(), STDOUT_FILENO);
    execute({"/bin/sh", "-c",
             fmt::format("exec {} {} {} {} {:f}", command, parameters_.test,
                         name_of(parameters_.operation), size, parameters_.duration.count())});
  });
  ends.second = Fd();
  const auto deadline = after(options_.timeout + parameters_.duration);
  const std::string output = ends.first.read_to_end(deadline);
  if (!child.wait(deadline)) throw std::runtime_error("the command did not end in time");
  const int code = child.exit_code();
  if (code == static_cast<int>(Exit::kUnavailable)) throw Unavailable("it has no such test");
  if (code != 0) throw std::runtime_error(fmt::format("the command ended with {}", code));
  return Sample::parse(output);
}

}  // namespace netshm::tool
