#include "tools/doctor/clients.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "tools/doctor/replay/rank.hpp"
#include "tools/run/environment.hpp"

namespace netshm::tool {
namespace {

/// One way in which a client uses libfabric.
struct Usage {
  const char* client;
  const char* title;
  void (*calls)(replay::Rank&);
  const Plugins& plugins;
  const char* launcher;
};

constexpr Usage kUsages[] = {
    {"mpich", "MPICH 5", replay::mpich_5, kUsualPlugins, "mpiexec -n 4 ./program"},
    {"mpich", "MPICH 4", replay::mpich_4, kUsualPlugins, "mpiexec -n 4 ./program"},
    {"mvapich", "MVAPICH", replay::mvapich, kUsualPlugins, "mpiexec -n 4 ./program"},
    {"impi", "Intel MPI", replay::intel_mpi, kUsualPlugins, "mpiexec -n 4 ./program"},
    {"openmpi", "Open MPI cm", replay::open_mpi_cm, kUsualPlugins, "mpirun -n 4 ./program"},
    {"openmpi", "Open MPI ob1", replay::open_mpi_ob1, kUsualPlugins, "mpirun -n 4 ./program"},
    {"nccl", "NCCL plugin", replay::nccl_plugin, kUsualPlugins, "./program"},
    {"shmem", "OpenSHMEM", replay::open_shmem, kUsualPlugins, "oshrun -n 4 ./program"},
    {"gasnet", "GASNet-EX", replay::gasnet, kTcpPlugins, "gasnetrun_ofi -n 4 ./program"},
    {"mercury", "Mercury tcp", replay::mercury_over_tcp, kTcpPlugins, "./program ofi+tcp"},
    {"mercury", "Mercury shm", replay::mercury_over_shm, kUsualPlugins, "./program ofi+shm"},
    {"lci", "LCI", replay::lci, kUsualPlugins, "mpiexec -n 4 ./program"}};

constexpr Seconds kLongestReplay{30};

/// Runs in a forked process, and tells `doctor` how it went.
int replay_as(int id, const Usage& usage, const Channel& other, const Channel& doctor) {
  replay::Rank rank(id, other);
  try {
    if (offer_plugins(usage.plugins).empty()) {
      throw Unavailable("there are no plugins in " + plugin_folder(usage.plugins));
    }
    select_netshm({.name = usage.plugins.provider}, usage.plugins);
    usage.calls(rank);
    doctor.send(Frame::Kind::kDone, rank.summary());
    return 0;
  } catch (const std::exception& error) {
    doctor.send(Frame::Kind::kFailed, error.what());
    _exit(1);  // its objects are still open, and some point into the stack that has just unwound
  }
}

/// A rank's process, and the stream on which it reports.
class ReplayProcess {
 public:
  /// `other` leads to the other rank. `unused` is that rank's end, which must not stay open here.
  ReplayProcess(int id, const Usage& usage, Fd other, Fd& unused,
                std::pair<Fd, Fd> ends = socket_pair())
      : process_([&] {
          unused = {};
          return replay_as(id, usage, Channel(std::move(other)), Channel(std::move(ends.second)));
        }),
        reports_(std::move(ends.first)) {}

  Frame outcome(Clock::time_point deadline) {
    if (!process_.wait(deadline)) return {Frame::Kind::kFailed, "it hangs"};
    const auto report = reports_.receive();
    if (report && (report->kind == Frame::Kind::kFailed || process_.exit_code() == 0))
      return *report;
    return {Frame::Kind::kFailed, fmt::format("it crashed, with status {}", process_.exit_code())};
  }

 private:
  Child process_;
  Channel reports_;
};

Finding replay_usage(const Usage& usage) {
  auto between = socket_pair();
  ReplayProcess first(0, usage, std::move(between.first), between.second);
  ReplayProcess second(1, usage, std::move(between.second), between.first);
  const auto deadline = after(kLongestReplay);
  Frame outcome = first.outcome(deadline);
  const Frame others = second.outcome(deadline);
  const bool knows_cause =
      outcome.kind == Frame::Kind::kFailed && outcome.body != replay::kOtherRankGone;
  if (others.kind == Frame::Kind::kFailed && !knows_cause) outcome = others;
  if (outcome.kind == Frame::Kind::kDone) return Finding::ok(usage.title, outcome.body);
  return Finding::failure(
      usage.title, outcome.body,
      fmt::format("FI_LOG_LEVEL=info netshm doctor --for {}   (the log says why)", usage.client));
}

}  // namespace

std::vector<std::string> client_names() {
  std::vector<std::string> names;
  for (const Usage& usage : kUsages) {
    if (std::ranges::count(names, usage.client) == 0) names.emplace_back(usage.client);
  }
  return names;
}

Findings replay_client(const std::string& name) {
  Findings findings;
  for (const Usage& usage : kUsages) {
    if (usage.client == name) findings.push_back(replay_usage(usage));
  }
  return findings;
}

std::string launch_advice(const std::string& name) {
  std::string advice;
  for (const Usage& usage : kUsages) {
    if (usage.client != name) continue;
    const bool renamed = &usage.plugins != &kUsualPlugins;
    const std::string line =
        fmt::format("  netshm run {}-- {}\n",
                    renamed ? fmt::format("--as {} ", usage.plugins.provider) : "", usage.launcher);
    if (!advice.ends_with(line)) advice += line;
  }
  return "Launch it with:\n" + advice +
         "`netshm run -v -- true` prints FI_PROVIDER=net and the other settings, for a job "
         "script.\n";
}

}  // namespace netshm::tool
