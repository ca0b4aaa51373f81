// The command line of `netshm`. The subcommands themselves know nothing of CLI11.
#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "tools/bench/command.hpp"
#include "tools/bench/workload.hpp"
#include "tools/compare/compare.hpp"
#include "tools/doctor/clients.hpp"
#include "tools/doctor/doctor.hpp"
#include "tools/inspect/commands.hpp"
#include "tools/run/forwarding.hpp"
#include "tools/run/run.hpp"
#include "tools/support/posix.hpp"

namespace netshm::tool {
namespace {

constexpr const char* kExitCodes =
    "Exit codes: 0 success, 1 a run or a check failed, 2 a wrong command line or input file,\n"
    "3 what was asked for is not available. See netshm(1).";

/// An unset shell variable must not turn an option off.
std::string refuse_empty(const std::string& value) { return value.empty() ? "it is empty" : ""; }

std::string bench_footer() {
  std::string text =
      "Contenders:\n"
      "  net;shm, net, shm, tcp, ...  a provider, with netshm's plugins loaded\n"
      "  builtin:shm                  a provider, without them\n"
      "  PROVIDER,FI_NAME=VALUE       with a setting\n"
      "  PROVIDER,idle=local|remote   each rank also has a contacted, idle peer\n"
      "  PROVIDER,busy=local|remote   each rank also gets traffic on that path\n"
      "  PROVIDER,crowd=N             each rank has first talked to N other local endpoints\n"
      "  PROVIDER,more                with FI_MORE on all sends of a window but the last\n"
      "  PROVIDER,mpi                 with directed receives, CQ data and selective completion\n"
      "  PROVIDER,touch               payloads are written before a send, and read after it\n"
      "  PROVIDER,offset=N            its buffers start so far into a page (0; 2112 for tcp)\n"
      "  PROVIDER,label=TEXT          under that name\n"
      "  PROVIDER,memory=shared       with its buffers in memory that a peer could map\n"
      "  PROVIDER,memory=cuda         with its buffers on the GPU\n"
      "  ucx[,memory=shared]          UCX's shared memory\n"
      "  exec:LABEL=COMMAND           another benchmark program\n\nTests:\n";
  for (const Test& test : all_tests()) {
    text += fmt::format("  {:<16} {}\n", test.name, test.summary);
  }
  return text + "\nExample: netshm bench -p 'net;shm' -p builtin:shm -s 1:1M --svg out.svg\n\n" +
         kExitCodes;
}

void add_bench(CLI::App& app, Exit& status) {
  auto arguments = std::make_shared<BenchArguments>();
  BenchArguments& a = *arguments;
  CLI::App* command = app.add_subcommand("bench", "Measure and compare libfabric providers");
  command->footer(bench_footer());
  command->callback([arguments, &status] { status = bench(*arguments); });
  const auto list = [&](const char* names, auto& values, const char* help) {
    return command->add_option(names, values, help)->delimiter(',')->type_name("LIST");
  };
  const auto number = [&](const char* names, auto& value, const char* help, double most) {
    using Number = std::remove_reference_t<decltype(value)>;
    const Number least = std::is_integral_v<Number> ? Number(1) : Number(0.001);
    return command->add_option(names, value, help)
        ->check(CLI::Range(least, static_cast<Number>(most)).description(""));
  };

  command->add_option("-p,--provider", a.contenders, "A contender; repeat it to compare several")
      ->capture_default_str();
  list("-t,--test", a.tests, "Tests to run")->capture_default_str();
  list("-o,--op", a.operations, "tagged (the default), write, read or fetch-add");
  list("-s,--sizes", a.sizes, "Sizes and sweeps, such as 8,4K or 1:16M or 8:1M:4");
  number("-r,--rounds", a.rounds, "Rounds at each size", 1e4)->capture_default_str();
  number("--time", a.seconds, "Seconds for each contender in a round", 3600)->capture_default_str();
  number("--extend", a.extension, "Seconds of further rounds while near or far cores are missing",
         3600);
  number("--window", a.window, "Operations in flight", 1024)->capture_default_str();
  number("--count", a.count, "Senders, entries, peers or processes, where a test has them", 1e7);
  number("--timeout", a.timeout, "Seconds after which a round has failed", 1e5)
      ->capture_default_str();
  command->add_flag("--verify", a.verify, "Check every byte, which slows the run");

  command->option_defaults()->group("Placement, with one value or one for each of the two sites");
  list("--cores", a.cores, "Cores to pin the ranks to [the first two]");
  list("--iface", a.interfaces, "Interfaces, or domain names [lo]");
  list("--netns", a.namespaces, "Network namespaces, by name or path");

  command->option_defaults()->group("Two hosts");
  CLI::Option* listen = command->add_option("--listen", a.listen, "Be the second site");
  CLI::Option* connect = command->add_option("--connect", a.connect, "Use that second site");
  listen->type_name("HOST:PORT")->excludes(connect->type_name("HOST:PORT"));

  command->option_defaults()->group("Output");
  command->add_option("-f,--format", a.format, "What to print")
      ->transform(CLI::IsMember({"table", "csv", "json"}, CLI::ignore_case))
      ->capture_default_str();
  command->add_option("--json", a.json_file, "Also store the results")->type_name("FILE");
  command->add_option("--svg", a.svg_file, "Also draw them")->type_name("FILE");
  command->add_option("--from", a.from, "Run nothing, and show stored results")
      ->type_name("FILE")
      ->excludes(listen, connect);
  command->add_flag("-q,--quiet", a.quiet, "Show no progress");
  for (const char* name : {"--listen", "--connect", "--json", "--svg", "--from"}) {
    command->get_option(name)->check(refuse_empty);
  }
}

void add_doctor(CLI::App& app, Exit& status) {
  auto client = std::make_shared<std::string>();
  CLI::App* command = app.add_subcommand("doctor", "Check the set-up, and say how to mend it");
  command->add_option("--for", *client, "Replay that client's calls, and print its launch line")
      ->check(CLI::IsMember(client_names()));
  auto listen = std::make_shared<std::string>();
  auto connect = std::make_shared<std::string>();
  command->add_option("--listen", *listen, "Wait there for another host's --connect")
      ->type_name("HOST:PORT")
      ->check(refuse_empty)
      ->excludes("--for");
  command->add_option("--connect", *connect, "Test the way to that host: versions, MTU and key")
      ->type_name("HOST:PORT")
      ->check(refuse_empty)
      ->excludes("--for", "--listen");
  command->callback([=, &status] {
    const bool alone = listen->empty() && connect->empty();
    status = alone ? doctor(*client) : doctor_two_hosts(*listen, *connect);
  });
}

/// What `run` and `compare` have in common.
void add_job(CLI::App& command, RunOptions& options) {
  command.add_option("--as", options.name, "The provider name to go by")
      ->transform(CLI::IsMember({"net", "netshm", "tcp"}, CLI::ignore_case))
      ->capture_default_str();
  command.add_flag("--all", options.all,
                   "Take on-node traffic from the MPI too; MPICH loses shared windows");
  command.add_flag("--no-shm", options.no_shm, "Use the NIC alone");
  command.add_option("COMMAND", options.command, "The program and its arguments")->required();
  command.positionals_at_end();
}

void add_run(CLI::App& app, Exit& status) {
  auto options = std::make_shared<RunOptions>();
  CLI::App* command = app.add_subcommand("run", "Run a program, mpirun included, on netshm");
  command->footer(
      "Example: netshm run -- mpirun -n 4 ./program\n\n"
      "The exit code is the program's; 126 or 127 if it cannot be run; 3 without the plugins.");
  add_job(*command, *options);
  command->add_flag("--strict", options->strict, "Exit with 3 if the program did not use netshm");
  command->add_flag("-v,--verbose", options->verbose, "Show the settings, and who used netshm");
  command->add_flag("--report", options->report, "End with a summary of the whole job");
  command->add_option("--json", options->json_file, "Store that summary")
      ->type_name("FILE")
      ->check(refuse_empty);
  command->callback([options, &status] { status = run(*options); });
}

void add_compare(CLI::App& app, Exit& status) {
  auto options = std::make_shared<CompareOptions>();
  CLI::App* command = app.add_subcommand("compare", "Time your own job with netshm and without");
  command->footer(
      std::string(
          "Example: netshm compare --figure 'Loop time of (\\S+)' -- mpirun lmp -in run.lmp\n\n") +
      kExitCodes);
  add_job(*command, options->job);
  command->add_option("-r,--rounds", options->rounds, "Runs of each kind")
      ->check(CLI::Range(1, 10000).description(""))
      ->capture_default_str();
  command->add_option("--figure", options->figure, "Also compare the number that this matches")
      ->type_name("REGEX")
      ->check(refuse_empty);
  command
      ->add_option("--without", options->settings_without, "A variable for the runs without netshm")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  command->add_option("--timeout", options->timeout, "Seconds after which a run has failed")
      ->check(CLI::Range(0.001, 1e7).description(""))
      ->capture_default_str();
  command->add_option("-f,--format", options->format, "What to print")
      ->transform(CLI::IsMember({"table", "json"}, CLI::ignore_case))
      ->capture_default_str();
  command->add_flag("-q,--quiet", options->quiet, "Show no progress");
  command->callback([options, &status] { status = compare(*options); });
}

/// `netshm restore` is started only by `netshm run`, so the help leaves it out.
void add_restore(CLI::App& app, Exit&) {
  auto words = std::make_shared<Command>();
  CLI::App* command = app.add_subcommand("restore")->group("");
  command->add_option("COMMAND", *words)->required();
  command->positionals_at_end();
  command->callback([words] {
    restore_variables();
    execute(*words);
  });
}

void add_top(CLI::App& app, Exit& status) {
  auto options = std::make_shared<TopOptions>();
  CLI::App* command = app.add_subcommand("top", "Watch the endpoints of your running processes");
  command->add_option("PID", options->pids, "Only these processes")->check(CLI::PositiveNumber);
  command->add_option("-d,--interval", options->interval, "Seconds between screens")
      ->check(CLI::Range(0.01, 3600.0).description(""))
      ->capture_default_str();
  command->add_option("-n,--screens", options->screens, "Stop after so many")
      ->check(CLI::PositiveNumber.description(""));
  command->add_flag("--totals", options->totals, "Print totals once, in place of rates");
  command
      ->add_option("-f,--format", options->format, "What to print; prometheus prints totals once")
      ->transform(CLI::IsMember({"table", "prometheus"}, CLI::ignore_case))
      ->capture_default_str();
  command->callback([options, &status] { status = top(*options); });
}

void add_dump(CLI::App& app, Exit& status) {
  auto pid = std::make_shared<pid_t>();
  CLI::App* command = app.add_subcommand("dump", "Print a process's peers and pending operations");
  command->add_option("PID", *pid, "The process")->required()->check(CLI::PositiveNumber);
  command->callback([pid, &status] { status = dump(*pid); });
}

Exit dispatch(int argc, char** argv) {
  CLI::App app("Measures, checks and looks into the netshm provider for libfabric.", "netshm");
  app.set_version_flag("--version", "netshm " NETSHM_VERSION);
  app.footer(kExitCodes);
  app.require_subcommand(1);
  Exit status = Exit::kSuccess;
  for (const auto add :
       {add_doctor, add_run, add_compare, add_restore, add_top, add_dump, add_bench})
    add(app, status);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? Exit::kSuccess : Exit::kUsage;
  }
  check_errno(fflush(stdout), "writing the output");
  return status;
}

int complain(const std::exception& error, Exit status) {
  fprintf(stderr, "netshm: %s\n", error.what());
  return static_cast<int>(status);
}

}  // namespace
}  // namespace netshm::tool

int main(int argc, char** argv) {
  using namespace netshm::tool;
  try {
    return static_cast<int>(dispatch(argc, argv));
  } catch (const UsageError& error) {
    return complain(error, Exit::kUsage);
  } catch (const Unavailable& error) {
    return complain(error, Exit::kUnavailable);
  } catch (const std::exception& error) {
    return complain(error, Exit::kFailure);
  }
}
