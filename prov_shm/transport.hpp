#pragma once

#include <memory>
#include <unordered_map>

#include "peer_api/provider.hpp"
#include "prov_shm/direct_copy.hpp"
#include "prov_shm/doorbell.hpp"
#include "prov_shm/greeting.hpp"

namespace netshm::shm {

/// One context's shared-memory path: reading its rings and sleeping (transport.cpp), and making
/// and ending its links (transport_links.cpp).
///
/// A ring starts out `told`: its writer raises a bit for each record, and rings the doorbell if we
/// sleep. A busy ring is `polling` instead, which costs its writer nothing. To go back, when it
/// falls idle or we want to sleep, the ring is `settling` first: the writer, who uses no fence, may
/// have missed the change for one last record, so it is polled a little longer.
/// tests/prov_shm/doorbell.pml is a model of this.
class ShmTransport final : public Transport {
 public:
  ShmTransport(const TransportConfig& config, uint8_t context, const Settings& settings);

  void start(Engine& engine) override;
  Channel* connect(Peer& peer) override;
  bool poll() override;
  int wait_fd() const override { return doorbell_.fd(); }
  Time arm() override;
  void on_ready(int fd) override;
  Time on_alarm(Time now) override;
  void knock() override;
  bool say_goodbye() override;

  // For the links.
  Region& region() const { return region_; }
  ChunkPool& chunks() { return chunks_; }
  DirectCopier& direct() { return direct_; }
  const Doorbell& doorbell() const { return doorbell_; }
  void note_blocked(Link& link) {
    if (!link.blocked_hook.is_linked()) blocked_.push_back(link);
  }
  /// A glance is not enough for the next poll.
  void stir() { looks_granted_ -= std::exchange(glance_.looks_left, 0); }
  /// The next poll tells the engine, and destroys the link.
  void end(Link& link, int error, const char* cause) noexcept;

 private:
  bool read(Link& link, size_t most_records);
  bool take(Link& link, const RingReader::Record& record);
  bool poll_everything() noexcept;
  void prepare_glance();
  void collect_told();
  void attend(Link& link);
  void stop_polling(Link& link);
  void review_attention();

  Link& add_link();
  int dial(Link& link);
  void accept_callers();
  bool admit(Link& link);
  void hear(Link& link, const Greeting& greeting, const Descriptor& file);
  void speak(Link& link);
  void meet(Link& link, const Greeting& greeting, const Descriptor& file);
  void open_link(Link& link);
  void refuse(Link& link, Greeting::Refusal reason);
  Signature proof(const Link& link, bool by_caller, const ContextAddress& listener) const;
  void bury(Link& link);

  Segment segment_;
  Region& region_ = segment_.region();
  Engine* engine_ = nullptr;
  List<Link, &Link::poll_hook> attended_;
  Link* only_busy_ = nullptr;
  int64_t last_arrival_ = 0;  // the glance's looks that were left then
  int64_t looks_granted_ = 0;
  int64_t polls_until_review_ = 1;
  uint32_t polling_ = 0;  // links with that attention
  uint32_t sleeps_ = 0;
  Time settled_at_;
  ChunkPool chunks_{segment_};
  DirectCopier direct_;
  Doorbell doorbell_;
  List<Link, &Link::blocked_hook> blocked_;

  const ContextAddress name_;
  const Secret key_;
  const size_t inject_size_;
  const bool has_fallback_;
  const Duration patience_;
  const uint64_t cookie_ = random_word();
  Descriptor listener_;
  bool listening_ = false;
  List<Link, &Link::phase_hook> opening_, ended_;
  std::vector<Link*> by_ring_;
  std::unordered_map<int, Link*> by_socket_;
  std::unordered_map<const Link*, std::unique_ptr<Link>> links_;
};

}  // namespace netshm::shm
