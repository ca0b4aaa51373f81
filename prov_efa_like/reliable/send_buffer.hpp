#pragma once

#include <sys/uio.h>

#include "core/base/buffer.hpp"
#include "core/base/fifo.hpp"
#include "prov_efa_like/reliable/packet.hpp"

namespace netshm::net {

/// The bytes of a stream that have not been acknowledged. Copied bytes lie one after the other,
/// which is what coalesces small messages, and are cut into packets' payloads with a gap before
/// each. Once the headers are in those gaps, a burst is ready for the device as it lies here.
class SendBuffer {
 public:
  enum class Keeping { copied, copied_later, by_reference };

  explicit SendBuffer(BufferPool& pool) : pool_(pool) {}

  /// It must be empty.
  void start_at(uint64_t position) {
    end_ = position;
    end_packet();
  }
  uint64_t end() const { return end_; }
  bool empty() const { return pieces_.empty(); }

  /// Copies `head`, and keeps `body`. If it throws, it has done nothing. With a `segment` of 0 the
  /// copy is in one piece.
  void append(Bytes head, Bytes body, Keeping keeping, size_t segment);
  /// For a body that was appended last, to be `copied_later`.
  void finish_copy();
  /// The last byte has left, so the next begins a packet.
  void end_packet() { packet_room_ = 0; }
  /// Copies all zero-copy bytes, so that their owner may reuse them.
  void end_zero_copy();
  void release_before(uint64_t position);

  /// Walks through the bytes from a position on.
  class Reader {
   public:
    Reader(const SendBuffer& buffer, uint64_t position);
    /// The next contiguous bytes, at most `size`. There must be some.
    iovec next(size_t size);
    /// The gap for a header just before the next byte, or null if there is none.
    std::byte* gap() const;

   private:
    const SendBuffer& buffer_;
    uint64_t position_;
    size_t index_ = 0;
  };

 private:
  struct Piece {
    uint64_t end;
    const std::byte* data;
    uint32_t size;
    bool zero_copy;
    bool follows_gap;
  };
  struct Block {
    Buffer bytes;
    uint64_t needed_until = 0;
  };

  void copy(Bytes bytes, size_t segment);

  BufferPool& pool_;
  Fifo<Piece> pieces_;
  Fifo<Block> blocks_;
  MutableBytes room_;       // the rest of the last block
  size_t packet_room_ = 0;  // bytes that may still join the last packet
  uint64_t end_ = 0;
};

inline std::byte* SendBuffer::Reader::gap() const {
  const Piece& piece = buffer_.pieces_[index_];
  const bool at_gap = piece.follows_gap && piece.end - position_ == piece.size;
  return at_gap ? const_cast<std::byte*>(piece.data) - sizeof(PacketHeader) : nullptr;
}

inline iovec SendBuffer::Reader::next(size_t size) {
  const Piece& piece = buffer_.pieces_[index_];
  const size_t left = piece.end - position_;
  size = std::min(size, left);
  position_ += size;
  index_ += size == left;
  return {const_cast<std::byte*>(piece.data) + (piece.size - left), size};
}

}  // namespace netshm::net
