// Ranks are forked processes. They meet on a board in shared memory, which works across
// namespaces and outlives a rank that is killed. A failed assertion in a rank fails the test.
#pragma once

#include <sys/types.h>

#include <cstring>
#include <functional>
#include <string_view>
#include <type_traits>

#include "fabtests/support/network.hpp"
#include "fabtests/support/pattern.hpp"
#include "fabtests/support/waiting.hpp"

namespace fabtest {

// Whether a rank calls libfabric while it waits on the board.
enum class Meanwhile { kProgress, kDoze, kIdle };

// Named values and events, for the ranks and the test alike. The newest value of a name counts.
class Board {
 public:
  void publish(std::string_view name, std::span<const uint8_t> value = {});
  bool published(std::string_view name) const;
  Bytes await(std::string_view name, Meanwhile meanwhile = Meanwhile::kProgress) const;

  template <class T>
  void publish_value(std::string_view name, const T& value) {
    publish(name, bytes_of(value));
  }
  template <class T>
  T await_value(std::string_view name, Meanwhile meanwhile = Meanwhile::kProgress) const {
    return value_of<T>(await(name, meanwhile));
  }

 protected:
  struct Memory;
  explicit Board(Memory* memory) : memory_(memory) {}

  template <class T>
  static std::span<const uint8_t> bytes_of(const T& value) {
    static_assert(std::is_trivially_copyable_v<T>);
    return {reinterpret_cast<const uint8_t*>(&value), sizeof value};
  }
  template <class T>
  static T value_of(const Bytes& bytes) {
    T value;
    if (bytes.size() != sizeof value) throw Failure("a value on the board has another type");
    memcpy(&value, bytes.data(), sizeof value);
    return value;
  }

  Memory* memory_;
};

class Rank : public Board {
 public:
  int id() const { return id_; }
  int size() const { return size_; }

  // Waits for every rank but those that Job::kill ended.
  void barrier(Meanwhile meanwhile = Meanwhile::kProgress);

  // Collective: every rank's value, by rank.
  std::vector<Bytes> gather_bytes(std::span<const uint8_t> mine);
  template <class T>
  std::vector<T> gather(const T& mine) {
    std::vector<T> values;
    for (const Bytes& bytes : gather_bytes(bytes_of(mine))) values.push_back(value_of<T>(bytes));
    return values;
  }

 private:
  friend class Job;
  Rank(Memory* memory, int id, int size) : Board(memory), id_(id), size_(size) {}

  int id_;
  int size_;
};

using RankBody = std::function<void(Rank&)>;

// The test's handle on its ranks. Its destructor kills those that still run.
class Job : public Board {
 public:
  explicit Job(int size);
  ~Job();
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  // A killed rank may be started again. Barriers pass without it meanwhile, so let the others await
  // an event of its new life before their next one.
  void start(int rank, const RankBody& body, const Host* host = nullptr);
  void start_all(const RankBody& body, const Host* host = nullptr);

  void kill(int rank);
  void stop(int rank);
  void resume(int rank);
  pid_t pid(int rank) const { return pids_.at(rank); }

  // As the board's, but it throws as soon as a rank has failed.
  Bytes await(std::string_view name, Meanwhile meanwhile = Meanwhile::kIdle) const;
  void await(const std::string& what, const std::function<bool()>& done,
             Meanwhile meanwhile = Meanwhile::kIdle) const;

  // Waits for one rank, or all, to end. The first that fails fails the test, and ends the others.
  void join(int rank, std::chrono::milliseconds limit = 60s);
  void join(std::chrono::milliseconds limit = 60s);

 private:
  void reap_until(const std::function<bool()>& done, std::chrono::milliseconds limit);
  bool reap(int rank);
  void kill_all();

  std::vector<pid_t> pids_;  // 0 for a rank that does not run
};

void run_ranks(int count, const RankBody& body, const Host* host = nullptr);

// For a test of one process.
void run_alone(const std::function<void()>& body);

// Runs `body(0)` to `body(count - 1)` on threads of a rank, and reports what they throw.
void run_threads(int count, const std::function<void(int)>& body);

}  // namespace fabtest
