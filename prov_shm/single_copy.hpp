#pragma once

#include <vector>

#include "peer_api/transport.hpp"
#include "prov_shm/device_copy.hpp"

namespace netshm::shm {

/// Single-copy transfers between processes, by both sides at once.
///
/// The sender (the *source*) exposes its buffer under a slot of its segment. The receiver (the
/// *sink*) cuts the buffer into pieces, reads them from the front, and invites the source to write
/// them from the back. Each side claims a piece in the slot before copying it, so the sink can take
/// all pieces if the source is not polling. While both poll, each keeps to its half, so that a
/// buffer that is used again stays in one core's cache.
///
/// No call blocks. A source that is stopped with a piece claimed may yet write it, so until it goes
/// on or dies, that pull can neither end nor be abandoned.
class SingleCopy final : public SingleCopier {
 public:
  SingleCopy(Layout& layout, PollHint& hint, bool enabled)
      : layout_(layout), hint_(hint), enabled_(enabled) {}
  void start(TransportHost& host) { host_ = &host; }

  size_t expose(Channel& channel, SingleCopySource& source,
                MutableBytes descriptor) noexcept override;
  void withdraw(SingleCopySource& source) noexcept override;
  bool pull(SingleCopySink& sink) noexcept override;
  bool abandon(SingleCopySink& sink) noexcept override;

  void on_invitation(Link& link, Bytes invitation);
  /// Stops the link's pulls. Returns false while the peer or a device still writes a target.
  bool quiesce(const Link& link);

  bool busy() const { return !pulls_.empty() || !invited_.empty(); }
  /// Whether there is more to do than to wait for the other side's last piece.
  bool has_work() const;
  /// Copies at most one piece. Returns whether anything happened.
  bool poll();

  /// Does the copies between devices. Their slot only tells whether the source was withdrawn.
  DeviceCopy devices;

 private:
  struct Exposure {
    Link* link = nullptr;
    const SingleCopySource* source = nullptr;
    uint16_t generation = 0;
    IoList sink;  // the target in the other process, once that has invited us
    Hook hook;
  };

  static void read_piece(SingleCopySink& sink);
  bool advance_on_device(SingleCopySink& sink);
  void write_piece(Exposure& exposure);

  Layout& layout_;
  PollHint& hint_;
  TransportHost* host_ = nullptr;
  const bool enabled_;
  uint32_t overtaken_ = 0;           // pieces copied since the oldest pull had one
  std::vector<Exposure> exposures_;  // allocated by the first exposure
  List<Exposure, &Exposure::hook> free_, invited_;
  List<SingleCopySink, &SingleCopySink::path_hook> pulls_;
};

}  // namespace netshm::shm
