#include <fmt/format.h>
#include <gmock/gmock.h>
#include <rdma/fi_errno.h>
#include <sys/socket.h>

#include <nlohmann/json.hpp>
#include <random>

#include "core/os/unix_socket.hpp"
#include "tools/monitor/diagnosis.hpp"
#include "tools/monitor/hosts.hpp"
#include "tools/monitor/job_report.hpp"

namespace netshm::tool {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// A job of `ranks` ranks, two on each of the hosts n0, n1 and so on, with a clock of its own.
struct PlayedJob {
  explicit PlayedJob(size_t ranks, Command command = {"program"})
      : ranks(ranks),
        diagnosis(
            {std::move(command), "/plugins", 5000},
            [this](const std::string& line) { lines.push_back(line); }, [this] { return now; }) {}

  static std::string address(size_t rank) { return fmt::format("fi_verbs://{}", rank); }
  void tell(size_t rank, const std::string& kind, const std::string& fields = "") {
    diagnosis.on_record(rank, kind, Fields(fields));
  }
  void start(size_t from, size_t to) {
    for (size_t rank = from; rank < to; ++rank) {
      tell(rank, "hello",
           fmt::format("version={} host=n{}.cluster pid=7 rank={} ranks={}", NETSHM_VERSION,
                       rank / 2, rank, ranks));
      tell(rank, "enabled", "entry=net address=" + address(rank));
    }
  }
  void lose(size_t rank, size_t peer, int error) {
    tell(rank, "lost", fmt::format("error={} peer={} text=a cause", error, address(peer)));
  }
  void wait(Clock::duration time) {
    now += time;
    diagnosis.on_tick();
  }

  const size_t ranks;
  Clock::time_point now;
  std::vector<std::string> lines;
  Diagnosis diagnosis;
};

TEST(Diagnosis, SaysOnceWhatAThousandRanksReport) {
  for (const int error :
       {FI_EACCES, FI_EOPNOTSUPP, FI_ETIMEDOUT, FI_EHOSTUNREACH, FI_ECONNRESET, FI_EIO}) {
    PlayedJob job(1000);
    job.start(0, 1000);
    for (size_t rank = 0; rank < 998; ++rank) job.lose(rank, 999, error);
    for (size_t rank = 0; rank < 1000; ++rank) job.diagnosis.on_hangup(rank);
    job.diagnosis.on_end(true);
    EXPECT_THAT(job.lines, ElementsAre(HasSubstr("n499"))) << error;
  }
}

TEST(Diagnosis, DoesNotRepeatASilenceWhenItTimesOut) {
  PlayedJob job(1000);
  job.start(0, 1000);
  for (int second = 3; second < 60; ++second) {
    for (size_t rank = 0; rank < 998; ++rank)
      job.tell(rank, "silent", "seconds=3 peer=" + job.address(999));
    job.tell(999, "silent", "seconds=3 peer=" + job.address(second));
    job.wait(1s);
  }
  job.lose(5, 999, FI_ETIMEDOUT);
  for (size_t rank = 0; rank < 1000; ++rank) job.diagnosis.on_hangup(rank);
  job.diagnosis.on_end(true);
  EXPECT_THAT(job.lines, ElementsAre(HasSubstr("no answer from n499")));
}

TEST(Diagnosis, NamesALaterFailureOfOtherHosts) {
  PlayedJob job(8);
  job.start(0, 8);
  job.lose(0, 2, FI_ETIMEDOUT);
  job.wait(1h);
  job.lose(4, 6, FI_ETIMEDOUT);
  EXPECT_THAT(job.lines, ElementsAre(HasSubstr("n1"), HasSubstr("n3")));
}

TEST(Diagnosis, DoesNotCallARankDeadThatAFirewallHides) {
  PlayedJob job(4);
  job.start(0, 4);
  job.lose(0, 2, FI_ECONNRESET);
  EXPECT_THAT(job.lines, ElementsAre(HasSubstr("rank 2 there still runs; let UDP and TCP pass")));
}

TEST(Diagnosis, NamesEachLimitOnce) {
  PlayedJob job(4);
  job.start(0, 4);
  for (size_t rank = 0; rank < 4; ++rank) {
    job.tell(rank, "limit", fmt::format("text=the limit on a is reached: {}", rank));
    job.tell(rank, "limit", "text=the limit on b is reached: 5");
  }
  job.diagnosis.on_hangup(1);
  job.diagnosis.on_end(true);
  EXPECT_THAT(job.lines,
              ElementsAre(HasSubstr("on a is"), HasSubstr("on b is"), HasSubstr("rank 1 on n0")));
}

TEST(Diagnosis, IsSilentOnASoundOrInterruptedJob) {
  PlayedJob sound(2);
  sound.start(0, 2);
  sound.tell(0, "refusal", "text=fi_control: no command 5 here");
  sound.tell(1, "closed", "address=" + sound.address(1));
  sound.lose(0, 1, FI_ECONNREFUSED);
  sound.wait(1h);
  sound.diagnosis.on_hangup(0);  // by _exit
  sound.diagnosis.on_end(false);
  EXPECT_THAT(sound.lines, IsEmpty());

  PlayedJob interrupted(4);
  interrupted.start(0, 3);
  interrupted.diagnosis.on_interrupt();
  interrupted.diagnosis.on_hangup(1);
  interrupted.lose(0, 1, FI_ECONNRESET);
  interrupted.diagnosis.on_end(true);
  EXPECT_THAT(interrupted.lines, IsEmpty());
}

TEST(Diagnosis, DoesNotBlameTheRanksThatAnExitBringsDown) {
  PlayedJob job(4);
  job.start(0, 4);
  job.tell(2, "exit", "by_signal=0");
  job.tell(2, "closed", "address=" + job.address(2));
  for (const size_t rank : {2, 3, 0}) job.diagnosis.on_hangup(rank);
  job.lose(1, 0, FI_ECONNRESET);
  job.diagnosis.on_end(true);
  EXPECT_THAT(job.lines, IsEmpty());
}

TEST(Diagnosis, DoesNotTakeAnEarlierEndingForTheCauseOfALaterOne) {
  for (const bool by_exit : {true, false}) {
    PlayedJob job(4);
    job.start(0, 4);
    job.tell(9, "hello", "version=" NETSHM_VERSION " host=helper");
    job.tell(9, "enabled", "entry=net address=x");
    if (by_exit) job.tell(9, "exit", "by_signal=0");
    job.diagnosis.on_hangup(9);
    job.wait(1h);
    for (const size_t rank : {2, 3, 0, 1}) job.diagnosis.on_hangup(rank);
    job.diagnosis.on_end(true);
    EXPECT_THAT(job.lines, ElementsAre(testing::StartsWith("rank 2 on n1")));
  }
}

TEST(Diagnosis, TakesARefusalForACauseOnlyInARankThatLacksAnEndpoint) {
  PlayedJob job(2);
  job.tell(9, "hello", "version=" NETSHM_VERSION " host=n0 rank=0 ranks=2");  // such as fi_info
  job.tell(9, "refusal", "text=fi_control: no command 5 here");
  job.wait(1s);
  job.diagnosis.on_hangup(9);
  job.start(0, 2);
  job.wait(1min);
  job.diagnosis.on_hangup(1);
  job.diagnosis.on_end(true);
  EXPECT_THAT(job.lines, ElementsAre(HasSubstr("rank 1 on n0.cluster was the first")));
}

TEST(RollCall, DoesNotBlameRanksThatWereKilledBeforeTheyStarted) {
  PlayedJob job(4);
  job.tell(2, "hello", "version=" NETSHM_VERSION " host=n1 rank=2 ranks=4");
  job.tell(2, "refusal", "text=FI_NET_SHM makes no sense");
  job.diagnosis.on_end(true);
  EXPECT_THAT(job.lines, ElementsAre(HasSubstr("rank 2 on n1 has no netshm endpoint: FI_NET_SHM")));
}

TEST(RollCall, BlamesNobodyInAJobThatRuns) {
  PlayedJob job(4);
  job.start(0, 2);  // the others do not use libfabric
  job.tell(0, "contact", "peer=" + job.address(1));
  job.wait(1min);
  job.diagnosis.on_end(false);
  EXPECT_THAT(job.lines, IsEmpty());

  PlayedJob overlapping(2);
  overlapping.start(0, 1);
  overlapping.tell(9, "hello", "version=" NETSHM_VERSION " rank=0 ranks=1");
  overlapping.start(1, 2);
  overlapping.wait(1min);
  EXPECT_THAT(overlapping.lines, IsEmpty());
}

TEST(RollCall, NamesTheHostsThatTheLauncherWasGiven) {
  PlayedJob job(8, {"srun", "--nodelist=n[0-3]", "program"});
  job.start(0, 2);
  job.start(4, 6);
  job.wait(4s);
  EXPECT_THAT(job.lines, IsEmpty());
  job.wait(2s);
  job.wait(1h);
  job.diagnosis.on_end(true);
  EXPECT_THAT(job.lines, ElementsAre(testing::StartsWith("n1, n3: ranks 2-3, 6-7 did not load")));
}

TEST(RollCall, NamesNoHostFromAListOfOtherNames) {
  PlayedJob job(3, {"mpirun", "-hosts", "n0-ib,n1-ib", "program"});
  job.start(0, 2);
  job.diagnosis.on_end(true);
  EXPECT_THAT(job.lines, ElementsAre(testing::StartsWith("rank 2 did not load")));
}

TEST(RollCall, StartsAnewWithEachLaunchOfAScript) {
  PlayedJob job(4);
  job.start(0, 4);
  for (size_t rank = 0; rank < 4; ++rank) {
    job.tell(rank, "closed", "address=" + job.address(rank));
    job.diagnosis.on_hangup(rank);
  }
  job.wait(1min);
  job.start(0, 2);
  job.wait(1min);
  EXPECT_THAT(job.lines, ElementsAre(HasSubstr("ranks 2-3 did not load")));
}

TEST(HostLists, AreThoseOfSlurmAndOfTheLaunchers) {
  EXPECT_THAT(expand_host_list("a[08-10,3],b:4,r[1-2]n[1-2]"),
              ElementsAre("a08", "a09", "a10", "a3", "b", "r1n1", "r1n2", "r2n1", "r2n2"));
  EXPECT_LE(expand_host_list("a[0-4000000000]b[0-4000000000]").size(), 1 << 17);
  EXPECT_THAT(expand_host_list("a[x],b[2-1],c["), testing::Each(HasSubstr("[")));
  EXPECT_THAT(hosts_of_job({"sh", "-c", "rm -f x; mpirun -H a:2,b --host a,c ./p -w 5"}),
              ElementsAre("a", "b", "c"));

  const std::string file = testing::TempDir() + "netshm-hosts";
  save(file, "\xEF\xBB\xBF# ours\r\na slots=2\r\n\r\n  b:4 # two\r\nc\r\n");
  EXPECT_THAT(hosts_of_job({"mpiexec", "-f", file, "./p"}), ElementsAre("a", "b", "c"));
  std::filesystem::remove(file);
  EXPECT_EQ(host_in("fi_sockaddr_in6://[fd77::2]:80"), "fd77::2");
}

TEST(JobReport, NamesOutliersAndGivesAdvice) {
  PlayedJob job(7);
  job.start(0, 7);
  job.tell(2, "nic", "name=eth0 speed=1000000000 card=1");
  job.tell(2, "nic", "name=docker0 speed=400000000000 card=0");
  job.tell(2, "nic", "name=ens5 speed=25000000000 card=1");
  job.tell(4, "two-copies", "text=Operation not permitted");
  for (size_t rank = 0; rank < 6; ++rank) {
    job.tell(rank, "totals",
             fmt::format("domain=eth0 net.tx_messages=10 net.tx_bytes={} net.retransmissions={} "
                         "tx_sizes=4,6 age_ns=9000000000 wait_ns={}",
                         rank == 1 ? 9 << 20 : 2 << 20, rank == 5 ? 500 : 0,
                         rank == 3 ? 1000 : 4000000000));
  }
  const JobReport report(job.diagnosis.roster());
  const auto json = nlohmann::json::parse(to_json(report, 0));
  EXPECT_EQ(json["unheard"], 1);
  EXPECT_EQ(json["sizes"][1], nlohmann::json({{"up_to", 256}, {"messages", 36}}));
  std::vector<std::string> found;
  for (const auto& each : json["outliers"])
    found.push_back(each["measure"].get<std::string>() + each["rank"].dump());
  EXPECT_THAT(found, ElementsAre("seconds_waited3", "bytes1", "retransmissions5"));
  found.clear();
  for (const auto& each : report.advice) found.push_back(each.text);
  EXPECT_THAT(found, ElementsAre("on n1.cluster, the job took eth0 (1 Gb/s), though ens5 has 25 "
                                 "Gb/s; try FI_NET_IFACE=ens5",
                                 HasSubstr("on n2.cluster, single copy"),
                                 HasSubstr("on n2.cluster, over 1%")));
}

/// Sends the bytes as a process on this host would, and hangs up.
void call_listener(Listener& listener, PlayedJob& job, const std::string& bytes) {
  const std::string location = listener.location();
  const unix_socket::Name name(location.substr(0, location.find(',')));
  {
    const Fd stream(socket(AF_UNIX, SOCK_STREAM, 0), "socket");
    check_errno(connect(stream.get(), name.get(), name.size), "connect");
    check_errno(send(stream.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), "send");
  }
  while (listener.serve(job.diagnosis, Clock::now())) {
  }
}

TEST(Listener, HearsOnlyThoseWithTheKey) {
  Listener listener(false);
  PlayedJob job(0);
  const std::string limit = "limit text=\033[2J\xff\n";
  for (const std::string& start :
       {std::string(), std::string("hello key=\n"), "hello key=" + listener.key() + "0\n",
        "hello key=" + listener.key() + " host=" + std::string(60000, 'a')}) {
    call_listener(listener, job, start + limit);
  }
  EXPECT_THAT(job.diagnosis.roster().processes(), IsEmpty());
  call_listener(listener, job, "hello key=" + listener.key() + " host=a pid=1\n" + limit);
  EXPECT_THAT(job.lines, ElementsAre("a, process 1: \\x1b[2J\\xff"));
  EXPECT_FALSE(listener.has_callers());
}

TEST(Listener, TakesAnyRecords) {
  const std::vector<std::string> kinds{"enabled", "closed", "exit",  "totals",  "nic",  "refusal",
                                       "lost",    "silent", "limit", "contact", "novel"};
  const std::vector<std::string> names{
      "rank",   "ranks",        "peer", "address", "error", "tx_sizes", "wait_ns",
      "age_ns", "net.tx_bytes", "name", "speed",   "text",  "entry",    ""};
  const std::vector<std::string> values{"",   "0",    "1",    "104", "18446744073709551615",
                                        "-1", "1,,x", "\xc3", "{}",  "fi_sockaddr_in"};
  std::mt19937 random(1);
  const auto any_fields = [&] {
    std::string fields;
    for (int i = 0; i < 5; ++i)
      fields += ' ' + names[random() % names.size()] + '=' + values[random() % values.size()];
    return fields + '\n';
  };
  Listener listener(false);
  PlayedJob job(0);
  for (int process = 0; process < 200; ++process) {
    std::string bytes = "hello key=" + listener.key() + any_fields();
    for (int i = 0; i < 20; ++i) bytes += kinds[random() % kinds.size()] + any_fields();
    call_listener(listener, job, bytes);
    job.wait(6s);
  }
  job.diagnosis.on_end(true);
  EXPECT_EQ(job.diagnosis.roster().processes().size(), 200);
  EXPECT_LE(job.lines.size(), 80);
  const JobReport report(job.diagnosis.roster());
  EXPECT_THAT(to_text(report), HasSubstr("report of"));
  EXPECT_TRUE(nlohmann::json::accept(to_json(report, 1)));
}

}  // namespace
}  // namespace netshm::tool
