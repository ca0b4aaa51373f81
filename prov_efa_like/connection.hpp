#pragma once

#include "peer_api/transport.hpp"
#include "prov_efa_like/device/remote_reader.hpp"
#include "prov_efa_like/reliable/stream.hpp"

namespace netshm::net {

class NicTransport;

/// A channel over the NIC: it puts the engine's frames on a Stream, and holds back a burst of small
/// ones so that they share datagrams. Its transport does the handshake.
class Connection final : public NoteChannel, public Stream::Consumer {
 public:
  enum class Phase : uint8_t { calling, established, closing, over };

  Connection(NicTransport& owner, DeviceState& device_state, const ContextAddress& peer_name);

  size_t write(Bytes head, Bytes body, bool zero_copy) noexcept override;
  bool write_short(uint64_t first, uint64_t second, uint64_t third,
                   const void* payload) noexcept override;
  void flush(bool may_hold) noexcept override;
  void end_zero_copy() override { stream.end_zero_copy(); }
  void abort(int code, const char* reason) noexcept override;
  void probe() noexcept override;
  size_t expose(SingleCopySource& source, MutableBytes descriptor) noexcept override;
  void withdraw(SingleCopySource& source) noexcept override;
  bool pull(SingleCopySink& sink) noexcept override;
  bool abandon(SingleCopySink& sink) noexcept override;
  void send_note(Bytes note) noexcept override;
  const Address& locator() const override { return device_address; }
  size_t consume(Bytes bytes) override;

  void transmit(Time now) noexcept;
  Time deadline() const { return phase == Phase::established ? stream.deadline() : resend_at; }

  const ContextAddress& name;  // the transport's key for it
  Address device_address;      // a scalable endpoint's contexts each have their own
  Stream stream;
  Phase phase = Phase::calling;

  uint64_t nonce = 0;
  uint64_t peer_nonce = 0;
  uint64_t peer_incarnation = 0;
  uint64_t cookie = 0;
  uint64_t key = 0;       // under which the transport finds it: its id, or its nonce while calling
  Patience patience;      // since the first hello
  Duration round_trip{};  // of the handshake
  Time resend_at = kNever;  // a hello or a close
  uint32_t attempts = 0;
  uint8_t path = 0;

  // Why it is over; while calling, why it may soon be.
  Fate fate = Fate::lost;
  int error = 0;
  const char* cause = nullptr;

  Hook send_hook;
  Hook timer_hook;

 private:
  NicTransport& transport_;
  DeviceState& device_state_;
  uint64_t burst_poll_ = 0;  // the poll after which the present burst began
  uint32_t burst_length_ = 0;
  Time flushed_at_;
};

}  // namespace netshm::net
