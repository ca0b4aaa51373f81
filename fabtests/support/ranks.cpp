#include "fabtests/support/ranks.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

namespace fabtest {

// Zero pages are its initial state, and those that stay untouched cost nothing.
struct Board::Memory {
  static constexpr size_t kMaxRanks = 1024;

  struct Value {
    size_t size;
    std::array<uint8_t, 512> bytes;

    void set(std::span<const uint8_t> value) {
      if (value.size() > bytes.size()) throw Failure("a value is too large for the board");
      size = value.size();
      std::copy(value.begin(), value.end(), bytes.begin());
    }
    Bytes get() const { return {bytes.begin(), bytes.begin() + size}; }
  };
  struct Note {
    std::atomic<size_t> name_hash;  // written last
    Value value;
  };
  struct Seat {
    std::atomic<uint64_t> barriers;
    std::atomic<bool> killed;
    Value gathered;
  };

  const Note* find(std::string_view name) const {
    const size_t hash = std::hash<std::string_view>{}(name);
    for (size_t i = std::min(note_count.load(), notes.size()); i-- > 0;) {
      if (notes[i].name_hash == hash) return &notes[i];
    }
    return nullptr;
  }

  std::atomic<size_t> note_count;
  std::array<Note, 16384> notes;
  std::array<Seat, kMaxRanks> seats;
};

namespace {

constexpr int kRankSkipped = 77;

void wait_on_board(const char* what, Meanwhile meanwhile, const std::function<bool()>& done) {
  // The others may be at a long task, or at a wait whose own timeout says more than this one.
  constexpr auto kLimit = 3 * kPatience;
  if (meanwhile == Meanwhile::kProgress) return wait_until(what, done, kLimit);
  if (meanwhile == Meanwhile::kDoze) return doze_until(what, done, kLimit);
  const auto done_or_nap = [&] { return done() || (usleep(200), false); };
  idle_until(what, done_or_nap, kLimit);
}

int exit_status_of(const RankBody& body, Rank& rank, const Host* host) {
  const testing::TestResult& result =
      *testing::UnitTest::GetInstance()->current_test_info()->result();
  const int inherited = result.total_part_count();
  SCOPED_TRACE("rank " + std::to_string(rank.id()));
  try {
    if (host != nullptr) host->enter();
    body(rank);
  } catch (const Skip& skip) {
    [&] { GTEST_SKIP() << skip.what(); }();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  int status = EXIT_SUCCESS;
  for (int i = inherited; i < result.total_part_count(); ++i) {
    if (result.GetTestPartResult(i).failed()) return EXIT_FAILURE;
    if (result.GetTestPartResult(i).skipped()) status = kRankSkipped;
  }
  return status;
}

// Where the kernel has each thread of a process, which tells a spin from a sleep or a stop.
std::string whereabouts(pid_t pid) {
  std::string result;
  std::error_code gone;
  for (const auto& task :
       std::filesystem::directory_iterator("/proc/" + std::to_string(pid) + "/task", gone)) {
    result += "\n ";
    for (const char* file : {"comm", "wchan", "syscall"}) {
      std::string line;
      std::getline(std::ifstream(task.path() / file), line);
      result += " " + line;
    }
  }
  return result;
}

}  // namespace

void Board::publish(std::string_view name, std::span<const uint8_t> value) {
  Memory::Note& note = memory_->notes.at(memory_->note_count++);
  note.value.set(value);
  note.name_hash = std::hash<std::string_view>{}(name);
}

bool Board::published(std::string_view name) const { return memory_->find(name) != nullptr; }

Bytes Board::await(std::string_view name, Meanwhile meanwhile) const {
  wait_on_board(std::string(name).c_str(), meanwhile, [&] { return published(name); });
  return memory_->find(name)->value.get();
}

void Rank::barrier(Meanwhile meanwhile) {
  const uint64_t round = ++memory_->seats[id_].barriers;
  const auto arrived = [round](const Memory::Seat& seat) {
    return seat.barriers >= round || seat.killed;
  };
  wait_on_board("a barrier", meanwhile,
                [&] { return std::all_of(&memory_->seats[0], &memory_->seats[size_], arrived); });
}

std::vector<Bytes> Rank::gather_bytes(std::span<const uint8_t> mine) {
  memory_->seats[id_].gathered.set(mine);
  barrier();
  std::vector<Bytes> values(size_);
  for (int rank = 0; rank < size_; ++rank) values[rank] = memory_->seats[rank].gathered.get();
  barrier();
  return values;
}

Job::Job(int size)
    : Board(static_cast<Memory*>(mmap(nullptr, sizeof(Memory), PROT_READ | PROT_WRITE,
                                      MAP_SHARED | MAP_ANONYMOUS, -1, 0))),
      pids_(size) {
  if (memory_ == MAP_FAILED || pids_.size() >= Memory::kMaxRanks) throw Failure("no board");
}

Job::~Job() {
  kill_all();
  munmap(memory_, sizeof(Memory));
}

void Job::start(int rank, const RankBody& body, const Host* host) {
  if (pid(rank) != 0) throw Failure("the rank is still running");
  const std::span seats(memory_->seats.data(), pids_.size());
  if (seats[rank].killed) {
    uint64_t passed = UINT64_MAX;
    for (const Memory::Seat& seat : seats) {
      if (!seat.killed) passed = std::min(passed, seat.barriers.load());
    }
    if (passed != UINT64_MAX) seats[rank].barriers = passed;
    seats[rank].killed = false;
  }

  fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) throw Failure("cannot fork");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (rank % 2 == 1 && !target().odd_domain.empty()) target().domain = target().odd_domain;
    Rank self(memory_, rank, static_cast<int>(pids_.size()));
    exit(exit_status_of(body, self, host));  // not _exit: libfabric's cleanup is under test too
  }
  pids_[rank] = child;
}

void Job::start_all(const RankBody& body, const Host* host) {
  for (size_t rank = 0; rank < pids_.size(); ++rank) start(static_cast<int>(rank), body, host);
}

void Job::kill(int rank) {
  if (pid(rank) == 0) return;
  ::kill(pid(rank), SIGKILL);
  waitpid(pid(rank), nullptr, 0);
  pids_[rank] = 0;
  memory_->seats[rank].killed = true;
}

void Job::stop(int rank) {
  if (pid(rank) == 0) throw Failure("the rank does not run");
  ::kill(pid(rank), SIGSTOP);
  siginfo_t stopped;
  waitid(P_PID, pid(rank), &stopped, WSTOPPED | WEXITED | WNOWAIT);
}

void Job::resume(int rank) {
  if (pid(rank) == 0) throw Failure("the rank does not run");
  ::kill(pid(rank), SIGCONT);
}

Bytes Job::await(std::string_view name, Meanwhile meanwhile) const {
  await(
      std::string(name), [&] { return published(name); }, meanwhile);
  return Board::await(name);
}

void Job::await(const std::string& what, const std::function<bool()>& done,
                Meanwhile meanwhile) const {
  const auto failed = [](pid_t pid) {
    siginfo_t end{};
    return pid != 0 && waitid(P_PID, pid, &end, WEXITED | WNOHANG | WNOWAIT) == 0 &&
           end.si_status != 0;
  };
  wait_on_board(what.c_str(), meanwhile,
                [&] { return done() || std::ranges::any_of(pids_, failed); });
  if (!done()) throw Failure("a rank ended early, before " + what);
}

void Job::join(int rank, std::chrono::milliseconds limit) {
  reap_until([&] { return pid(rank) == 0; }, limit);
}

void Job::join(std::chrono::milliseconds limit) {
  reap_until([&] { return std::all_of(pids_.begin(), pids_.end(), std::logical_not()); }, limit);
}

void Job::reap_until(const std::function<bool()>& done, std::chrono::milliseconds limit) {
  const auto step = [&] {
    usleep(1000);
    for (size_t rank = 0; rank < pids_.size(); ++rank) {
      if (!reap(static_cast<int>(rank))) kill_all();
    }
    return done();
  };
  try {
    idle_until("the ranks to end", step, limit);
  } catch (const Failure& failure) {
    std::string report = failure.what();
    for (size_t rank = 0; rank < pids_.size(); ++rank) {
      if (pids_[rank] != 0) report += "\nrank " + std::to_string(rank) + whereabouts(pids_[rank]);
    }
    throw Failure(report);
  }
}

// Returns whether the job may go on.
bool Job::reap(int rank) {
  int status = 0;
  if (pid(rank) == 0 || waitpid(pid(rank), &status, WNOHANG) == 0) return true;
  pids_[rank] = 0;
  if (WIFSIGNALED(status)) {
    ADD_FAILURE() << "rank " << rank << " died: " << strsignal(WTERMSIG(status));
  } else if (WEXITSTATUS(status) == kRankSkipped) {
    [] { GTEST_SKIP(); }();
  } else if (status != 0) {
    ADD_FAILURE() << "rank " << rank << " failed";
  }
  return status == 0;
}

void Job::kill_all() {
  for (size_t rank = 0; rank < pids_.size(); ++rank) kill(static_cast<int>(rank));
}

void run_ranks(int count, const RankBody& body, const Host* host) {
  Job job(count);
  job.start_all(body, host);
  job.join();
}

void run_alone(const std::function<void()>& body) {
  run_ranks(1, [&](Rank&) { body(); });
}

void run_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads(count);
  for (int index = 0; index < count; ++index) {
    threads[index] = std::jthread([&body, index] {
      try {
        body(index);
      } catch (const std::exception& error) {
        ADD_FAILURE() << "thread " << index << ": " << error.what();
      }
    });
  }
}

}  // namespace fabtest
