#pragma once

#include <set>

#include "tests/simulation/world.hpp"

namespace netshm::test {

/// Starts random operations in a world, and holds each to the promise: it completes exactly once,
/// with success or with an error that names the peer, and its data arrives intact, once and in
/// order. A send that has completed early and is lost has an error entry besides.
class Ledger {
 public:
  Ledger(World& world, size_t largest_size);

  /// Any kind of operation. A message's receive is posted up to `lateness` later.
  void submit(size_t from, size_t to, Duration lateness);
  void post_receive(size_t from, size_t to, bool directed);
  /// For NodeConfig::on_completion.
  void complete(const Completion& entry, const Failure* failure);
  /// To be called before the node is destroyed, which ends its operations.
  void note_death(size_t node);

  /// All but the receives, which no peer need ever answer.
  bool requests_done() const { return open_requests_ == 0 && retries_ == 0; }
  std::string open_requests() const;
  /// Posts a receive for each message that may be waiting for one.
  void collect_unreceived();
  /// Cancels the open receives, and returns the first breach of the promise, or else nothing.
  std::string close(bool errors_allowed);
  size_t errors() const { return errors_; }

 private:
  enum class Type { send, receive, write, read, fetch_add };
  struct Operation {
    size_t id;
    Type type;
    size_t owner;
    size_t peer;
    size_t size = 0;
    uint64_t flags = 0;
    std::unique_ptr<std::byte[]> buffer;  // freed on completion, so that a sanitizer sees late use
    Datagram target;
    Bench::Region region;
    bool ended = false;
    int error = 0;
    bool orphaned = false;   // its owner died
    bool peer_died = false;  // since it began
    bool owner_died = false;
    bool received = false;
    size_t message = SIZE_MAX;  // that a receive got
  };

  Operation& add(Type type, size_t owner, size_t peer, size_t size);
  int start(Operation& op);
  Bytes content_of(const Operation& op) const;
  void check_success(Operation& op, const Completion& entry);
  void note_loss(const Failure* failure);
  void require(bool condition, const Operation& op, std::string_view breach);

  World& world_;
  const size_t largest_size_;
  std::deque<Operation> operations_;
  size_t open_requests_ = 0;
  size_t retries_ = 0;
  size_t errors_ = 0;
  std::map<size_t, size_t> losses_;  // error entries of sends that had completed, by their peers
  std::string first_error_;
  std::string breach_;
  uint64_t counter_ = 0;  // that all atomics add 1 to
  Bench::Region counter_region_;
  std::set<uint64_t> fetched_;
};

}  // namespace netshm::test
