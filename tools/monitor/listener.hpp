// The end of core/monitor's streams: each process of the job connects here, and sends lines.
#pragma once

#include <map>
#include <optional>

#include "tools/support/fields.hpp"
#include "tools/support/posix.hpp"

namespace netshm::tool {

/// Listens on two Unix sockets, an abstract one and a file, for this host, and on TCP for the
/// others. A caller counts only once its first line has shown the job's key.
class Listener {
 public:
  class Audience {
   public:
    /// Each caller has a number of its own, and its first record is a "hello".
    virtual void on_record(size_t caller, const std::string& kind, const Fields& fields) = 0;
    virtual void on_hangup(size_t caller) = 0;

   protected:
    ~Audience() = default;
  };

  explicit Listener(bool uses_tcp);
  Listener(const Listener&) = delete;
  ~Listener();

  /// The values of FI_NET_MONITOR and FI_NET_MONITOR_KEY.
  std::string location() const;
  const std::string& key() const { return key_; }
  /// 0 if none could be opened.
  uint16_t port() const { return port_; }

  /// Makes serve() return as soon as this is readable.
  void also_wake_for(const Fd& descriptor) const { watch(descriptor, kOther); }
  /// Waits until the deadline at most, and passes on what has come. Returns whether anything had.
  bool serve(Audience& audience, Clock::time_point deadline);
  bool has_callers() const { return !callers_.empty(); }
  /// Whether a lack of descriptors has kept a caller waiting.
  bool was_overwhelmed() const { return was_overwhelmed_; }
  /// Drops all callers, and gives the process its old limit of descriptors.
  void reset();

 private:
  enum Token : size_t { kListening, kOther, kFirstCaller };
  struct Caller {
    Fd socket;
    Clock::time_point since = Clock::now();
    std::string unread;
    bool is_admitted = false;
  };

  void listen_on_tcp();
  void watch(const Fd& descriptor, size_t token) const;
  void accept_all();
  void accept_from(const Fd& socket);
  bool read_from(size_t number, Caller& caller, Audience& audience);
  void sweep();

  const std::string key_;
  const std::string name_;
  Fd events_;
  std::vector<Fd> sockets_;  ///< that listen
  uint16_t port_ = 0;
  std::map<size_t, Caller> callers_;
  size_t next_caller_ = kFirstCaller;
  Clock::time_point next_sweep_;
  std::optional<size_t> old_descriptor_limit_;
  bool was_overwhelmed_ = false;
};

}  // namespace netshm::tool
