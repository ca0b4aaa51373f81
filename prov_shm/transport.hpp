#pragma once

#include <memory>
#include <unordered_map>

#include "prov_shm/handshake.hpp"
#include "prov_shm/window_grants.hpp"
#include "prov_shm/windows.hpp"

namespace netshm::shm {

/// One context's shared-memory path. It makes and ends links, and has its parts move the bytes.
///
/// A peer is found by trying: if its socket answers, it is on this host and permits shared memory.
/// Running out of anything means "use the NIC", where there is one.
class ShmTransport final : public Transport {
 public:
  ShmTransport(const EndpointConfig& config, uint8_t context, const Settings& settings);

  void start(TransportHost& host) override;
  Channel* connect(const ContextAddress& peer, const char*& why_not) override;
  bool poll() override;
  Time arm() override;
  WaitFds wait_fds() const override { return {memory_.doorbell.fd()}; }
  void on_event(int fd) override;
  Time on_timer(Time now) override;
  bool say_goodbye() override;

  Layout& layout() const { return memory_.segment.layout(); }

 private:
  /// A link through its whole life.
  struct Connection final : Link {
    enum class State : uint8_t {
      dialing,
      handshaking,
      open,
      ended,       // and the engine has yet to hear of it
      half_closed  // the peer may still use its ring and our pool, until it hangs up
    };

    explicit Connection(ShmTransport& transport);
    void abort(int code, const char* reason) noexcept override { owner.end(*this, code, reason); }
    void probe() noexcept override;
    void wake_peer() noexcept override;
    void note_sign_of_life();
    bool needs_retry() const { return state == State::dialing || handshake.owes_message(); }

    ShmTransport& owner;
    State state = State::dialing;
    bool has_dialed = false;
    ContextAddress dialed;
    Connection* twin = nullptr;  // another open one to the same peer: see Link::replies
    Handshake handshake;
    Patience silence{Clock::now()};     // since the peer's last sign of life, or the first dial
    std::optional<Duration> pinged_at;  // how long that silence was when we sent a ping
    uint32_t position_at_probe = 0;     // of its ring; a record since then is a sign of life
    int error = 0;
    const char* cause = nullptr;
    Hook state_hook;
    Windows mapped{*this, owner.maps_regions_};
  };

  bool poll_everything() noexcept;
  Connection& add_connection();
  Connection* call_from(const ContextAddress& peer);
  void dial(Connection& connection, Duration waited);
  void accept_callers();
  bool admit(Connection& connection);
  bool hear_next(Connection& connection);
  void hear(Connection& connection, const ControlMessage& message, const Descriptor& file);
  void find_twin(Connection& connection);
  void forget_twin(Connection& connection);
  void end(Connection& connection, int error, const char* cause) noexcept;
  void report_end(Connection& connection);
  void destroy(Connection& connection);

  Outbox::Shared memory_;
  SingleCopy single_copy_;
  WindowGrants grants_;
  RingPoller rings_;
  TransportHost* host_ = nullptr;
  Handshake::Identity identity_;
  const bool has_fallback_;
  const Duration peer_timeout_;
  const MappedFiles maps_regions_;
  Descriptor listener_;
  bool listening_ = false;
  log::Limit descriptor_warning_;
  List<Connection, &Connection::state_hook> opening_, ended_;
  std::unordered_map<ContextAddress, Connection*, ContextAddress::Hash>
      by_name_;  // the newest open
  std::unordered_map<int, Connection*> by_socket_;
  std::unordered_map<const Connection*, std::unique_ptr<Connection>> connections_;
};

}  // namespace netshm::shm
