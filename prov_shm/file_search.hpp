#pragma once

#include <deque>
#include <unordered_map>

#include "core/os/background_thread.hpp"
#include "peer_api/transport.hpp"
#include "prov_shm/shared_file.hpp"

namespace netshm::shm {

/// Finds the files behind a context's regions, and remembers the answers, the refusals too.
///
/// A search reads all mappings and descriptors of the process, which can take a tenth of a second.
/// So it has a thread of its own, and a long one is followed by a rest of twenty times its length.
class FileSearch {
 public:
  FileSearch(MappedFiles setting, std::vector<unsigned> cpus)
      : setting_(setting), cpus_(std::move(cpus)) {}

  void start(TransportHost& host) { host_ = &host; }

  /// Null if the answer is yet to come: on_event() then gives the region's key. The answer is valid
  /// until the next call.
  const std::optional<SharedFile>* find(const MrEntry& region);
  /// The region has changed or is gone; without a key, all have.
  void forget(std::optional<uint64_t> key);
  /// The answer has been used. A descriptor that was opened for it is closed.
  void release(uint64_t key);

  // As in Transport.
  std::optional<uint64_t> on_event(int fd);
  Time on_timer(Time now);

 private:
  struct Search {
    MrEntry region;
    Descriptor done = make_eventfd();
    bool is_stale = false;
    std::optional<SharedFile> result;  // these two are the thread's, until it has ended
    Duration cost{};
    std::optional<BackgroundThread> thread;
  };

  void begin_next();

  const MappedFiles setting_;
  const std::vector<unsigned> cpus_;
  TransportHost* host_ = nullptr;
  std::unordered_map<uint64_t, std::optional<SharedFile>> answers_;
  std::deque<MrEntry> queue_;
  std::unique_ptr<Search> search_;
  Time rest_until_;
};

}  // namespace netshm::shm
