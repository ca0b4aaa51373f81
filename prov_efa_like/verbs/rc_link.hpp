#pragma once

#include <list>

#include "prov_efa_like/device/remote_reader.hpp"
#include "prov_efa_like/verbs/ports.hpp"

namespace netshm::net::verbs {

/// A range of a peer's memory. The descriptor of an RTS is limits::kIovecs of them.
struct RemoteRange {
  uint64_t address;
  uint64_t size;
  uint32_t key;
  uint32_t unused;
};

using RemoteRanges = std::array<RemoteRange, limits::kIovecs>;
static_assert(sizeof(RemoteRanges) <= kLongestDescriptor);

/// The registrations of an IoList, part by part.
using Registrations = std::array<Registration, limits::kIovecs>;

/// A fetch of `sink->expected` bytes.
struct Pull {
  SingleCopySink* sink;
  RemoteRanges source;
  Registrations target;  // from its first read to its last
  size_t requested = 0;
  size_t reads = 0;  // under way
  bool succeeded = false;
};

using Pulls = std::list<Pull>;

/// One side of a link, as the other needs to know it.
struct LinkEnd {
  uint32_t queue_pair = 0;
  uint32_t sequence = 0;  // of its first packet; random, so that it also tells links apart
  uint32_t mtu = 0;       // an ibv_mtu
  uint32_t reads = 0;     // that it serves at once

  bool operator==(const LinkEnd&) const = default;
};

/// An RC queue pair to one peer, and the pulls that go through it, in order. Both sides may read.
class RcLink {
 public:
  static constexpr size_t kDepth = 16;

  /// Its completions carry `its_id`.
  RcLink(const Port& port, ibv_pd* domain, ibv_cq* completions, SidebandChannel& its_channel,
         uint64_t its_id);

  const LinkEnd& ours() const { return ours_; }
  const std::optional<LinkEnd>& theirs() const { return theirs_; }
  /// From now on the peer can read.
  void connect(const LinkEnd& theirs);

  /// Posts the reads that there is room for. Pulls whose memory cannot be registered move to
  /// `ended`. Returns false if the link has failed.
  bool advance(Pulls& ended);
  /// The oldest read has succeeded.
  void on_read(Pulls& ended);
  /// Stops the device from writing, and moves all pulls to `ended`. The link is of no further use.
  void shut(Pulls& ended);

  SidebandChannel& channel;
  const uint64_t id;
  Pulls pulls;
  bool accepted = false;  // the peer has connected its side
  uint32_t requests = 0;  // sent for that
  Time request_at = kAtOnce;

 private:
  bool register_target(Pull& pull) const;
  bool post_read(Pull& pull);

  const Port& port_;
  QueuePair pair_;  // after `pulls`, so that it stops before their registrations go
  LinkEnd ours_;
  std::optional<LinkEnd> theirs_;
  size_t reads_ = 0;
};

}  // namespace netshm::net::verbs
