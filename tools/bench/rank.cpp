#include "tools/bench/rank.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <filesystem>

#include "tools/bench/duel.hpp"
#include "tools/bench/workload.hpp"
#include "tools/support/error.hpp"
#include "tools/support/fabric.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

// It changes whenever an Assignment or the frames that follow it do.
constexpr const char* kProtocol = "netshm-bench 3";

template <class Number>
Number decode_number(const std::string& text) {
  if (const auto value = parse_number<Number>(text)) return *value;
  throw std::runtime_error(fmt::format("'{}' is not a number", text));
}

/// Closes what was inherited, so that every other rank's stream ends when the driver closes it.
Fd keep_only(const Fd& socket) {
  constexpr int kKept = STDERR_FILENO + 1;
  Fd kept(dup2(socket.get(), kKept), "dup2");
  std::vector<int> open;  // glibc 2.28 has no closefrom
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    open.push_back(std::stoi(entry.path().filename()));
  for (const int descriptor : open) {
    if (descriptor > kKept) close(descriptor);
  }
  return kept;
}

void enter(const Site& site) {
  if (!site.netns.empty()) {
    const Fd netns(open(site.netns.c_str(), O_RDONLY | O_CLOEXEC), site.netns);
    check_errno(setns(netns.get(), CLONE_NEWNET), "entering " + site.netns);
  }
  pin_thread(site.core);
}

void prepare_environment(const Rank& rank) {
  if (rank.contender.is_ucx()) return;
  unsetenv("FI_PROVIDER");  // it would hide the other contenders
  if (rank.contender.builtin) {
    unsetenv("FI_PROVIDER_PATH");
  } else if (rank.contender.provider == kNetshmPlugins.provider) {
    offer_plugins(kNetshmPlugins);
  } else if (offer_plugins().empty() && is_entry_name(rank.contender.provider)) {
    throw Unavailable("netshm's plugins are not found; for libfabric's own, write builtin:NAME");
  }
  setenv("FI_LNX_PROV_LINKS", ("shm+tcp:" + rank.interface()).c_str(), /*overwrite=*/0);
  for (const auto& [name, value] : rank.contender.settings) setenv(name.c_str(), value.c_str(), 1);
}

/// `run(size)` gives a sample for each contender.
void answer_jobs(const Rank& rank, const Channel& driver, auto run) {
  driver.send(Frame::Kind::kDone);
  while (const auto job = driver.receive()) {
    const auto size = decode_number<size_t>(job->body);
    if (size > rank.parameters.max_size) throw std::runtime_error("a size beyond the agreed one");
    std::vector<std::string> samples;
    for (const Sample& sample : run(size)) samples.push_back(sample.str());
    driver.send(Frame::Kind::kDone, pack(samples));
  }
}

void run_jobs(const Rank& rank, const Channel& driver) {
  enter(rank.sites()[rank.site]);
  prepare_environment(rank);
  for (const Contender& rival : rank.rivals) prepare_environment(rank.as(rival));
  if (rank.handoff) {
    Duel duel(rank);
    answer_jobs(rank, driver, [&](size_t size) { return duel.run(size); });
  } else {
    const auto workload = start_workload(rank);
    answer_jobs(rank, driver, [&](size_t size) { return std::vector{workload->run(size)}; });
  }
}

}  // namespace

std::string Assignment::encode() const {
  const auto text = [](auto number) { return fmt::to_string(number); };
  return pack({kProtocol,
               contender.provider,
               text(int{contender.builtin}),
               text(static_cast<int>(contender.idle_peer)),
               text(static_cast<int>(contender.busy_peer)),
               text(contender.crowd),
               text(int{contender.on_gpu}),
               text(int{contender.shareable}),
               text(int{contender.more}),
               text(int{contender.as_mpi}),
               text(int{contender.touches}),
               text(contender.offset),
               parameters.test,
               text(static_cast<int>(parameters.operation)),
               text(parameters.max_size),
               text(parameters.count),
               text(parameters.window),
               text(parameters.duration.count()),
               text(int{parameters.verify}),
               text(index),
               text(ranks),
               text(site)});
}

Assignment Assignment::decode(std::string_view bytes) {
  const auto fields = unpack(bytes);
  size_t next = 0;
  const auto text = [&] { return fields.at(next++); };
  const auto number = [&] { return decode_number<size_t>(text()); };
  if (fields.empty() || text() != kProtocol) {
    throw std::runtime_error(
        fmt::format("this server speaks {} only: install the same netshm on both", kProtocol));
  }
  Assignment result{.contender = {.provider = text(),
                                  .builtin = number() != 0,
                                  .idle_peer = static_cast<Contender::Neighbour>(number()),
                                  .busy_peer = static_cast<Contender::Neighbour>(number()),
                                  .crowd = number(),
                                  .on_gpu = number() != 0,
                                  .shareable = number() != 0,
                                  .more = number() != 0,
                                  .as_mpi = number() != 0,
                                  .touches = number() != 0,
                                  .offset = number()},
                    .parameters = {.test = text(),
                                   .operation = static_cast<Operation>(number()),
                                   .max_size = number(),
                                   .count = number(),
                                   .window = number(),
                                   .duration = Seconds(decode_number<double>(text())),
                                   .verify = number() != 0},
                    .index = number(),
                    .ranks = number(),
                    .site = number(),
                    .spans_hosts = true};
  if (result.site >= Sites().size() || result.index >= result.ranks ||
      result.parameters.window == 0 || result.contender.crowd > Contender::kLargestCrowd ||
      result.contender.offset > Contender::kLargestOffset) {
    throw std::runtime_error("the client's request makes no sense");
  }
  return result;
}

Rank Rank::as(const Contender& other) const {
  Rank rank = *this;
  rank.contender = other;
  return rank;
}

std::vector<std::string> Rank::gather(std::string_view mine, const Idle& idle) const {
  driver_.send(Frame::Kind::kGather, mine);
  while (idle && !driver_.socket().readable_by(Clock::now())) {
    idle();
    sched_yield();  // the driver needs a core to answer
  }
  const auto answer = driver_.receive();
  if (!answer) throw std::runtime_error("the driver has gone");
  auto all = unpack(answer->body);
  if (all.size() != ranks) throw std::runtime_error("the driver counts other ranks");
  return all;
}

std::vector<double> Rank::gather(double mine, const Idle& idle) const {
  std::vector<double> values;
  for (const std::string& text : gather(fmt::to_string(mine), idle)) {
    values.push_back(decode_number<double>(text));
  }
  return values;
}

void pin_thread(int core) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(core, &set);
  check_errno(sched_setaffinity(0, sizeof set, &set), "sched_setaffinity");
}

int rank_main(const Assignment& assignment, const Sites& sites, const Fd& driver) {
  const Channel channel(keep_only(driver));
  try {
    run_jobs(Rank(assignment, sites, channel), channel);
    return 0;
  } catch (const Unavailable& error) {
    channel.send(Frame::Kind::kUnavailable, error.what());
  } catch (const std::exception& error) {
    channel.send(Frame::Kind::kFailed, error.what());
  }
  return 1;
}

}  // namespace netshm::tool
