#include "prov_efa_like/reliable/send_buffer.hpp"

#include "core/base/assert.hpp"

namespace netshm::net {

// A lone message to each of many peers should hold little; a burst should be contiguous.
constexpr size_t kFirstBlock = kKiB;
constexpr size_t kLaterBlocks = 16 * kKiB;

void SendBuffer::append(Bytes head, Bytes body, Keeping keeping, size_t segment) {
  const size_t size = head.size() + (keeping == Keeping::by_reference ? 0 : body.size());
  if (segment == 0) {
    segment = size;
    end_packet();
  }
  const size_t packets = size <= segment ? 1 : size / segment + 1;
  const size_t with_gaps = size + packets * sizeof(PacketHeader);
  pieces_.reserve(pieces_.size() + packets + 2);
  if (with_gaps > room_.size()) {
    Buffer block = pool_.take(
        BufferPool::footprint(std::max(with_gaps, blocks_.empty() ? kFirstBlock : kLaterBlocks)));
    blocks_.reserve(blocks_.size() + 1);
    room_ = block.bytes();
    blocks_.push().bytes = std::move(block);
  }
  copy(head, segment);
  if (keeping == Keeping::copied) copy(body, segment);
  blocks_.back().needed_until = end_;
  if (keeping == Keeping::copied || body.empty()) return;
  end_ += body.size();
  pieces_.push() = {end_, body.data(), static_cast<uint32_t>(body.size()), true, false};
}

void SendBuffer::finish_copy() {
  Piece& piece = pieces_.back();
  copy_bytes(room_.data(), {piece.data, piece.size});
  piece.data = room_.data();
  piece.zero_copy = false;
  room_ = room_.subspan(piece.size);
  blocks_.back().needed_until = end_;
  end_packet();
}

inline void SendBuffer::copy(Bytes bytes, size_t segment) {
  while (!bytes.empty()) {
    const bool begins_packet = packet_room_ == 0;
    if (begins_packet) {
      room_ = room_.subspan(sizeof(PacketHeader));
      packet_room_ = segment;
    }
    if (pieces_.empty() || pieces_.back().zero_copy ||
        pieces_.back().data + pieces_.back().size != room_.data()) {
      pieces_.push() = {0, room_.data(), 0, false, begins_packet};
    }
    const size_t size = std::min(bytes.size(), packet_room_);
    copy_bytes(room_.data(), bytes.first(size));
    pieces_.back().end = end_ += size;
    pieces_.back().size += static_cast<uint32_t>(size);
    packet_room_ -= size;
    room_ = room_.subspan(size);
    bytes = bytes.subspan(size);
  }
}

void SendBuffer::end_zero_copy() {
  for (size_t i = 0; i < pieces_.size(); ++i) {
    Piece& piece = pieces_[i];
    if (!piece.zero_copy) continue;
    Buffer block = pool_.take(piece.size);
    blocks_.reserve(blocks_.size() + 1);
    copy_bytes(block.data(), {piece.data, piece.size});
    piece.data = block.data();
    piece.zero_copy = false;
    blocks_.push() = {std::move(block), end_};
    room_ = {};
  }
}

void SendBuffer::release_before(uint64_t position) {
  NETSHM_ASSERT(position <= end_);
  while (!pieces_.empty() && pieces_.front().end <= position) pieces_.pop();
  if (!pieces_.empty() && pieces_.front().end - position < pieces_.front().size) {
    Piece& first = pieces_.front();
    const auto left = static_cast<uint32_t>(first.end - position);
    first.data += std::exchange(first.size, left) - left;
    first.follows_gap = false;
  }
  for (; !blocks_.empty() && blocks_.front().needed_until <= position; blocks_.pop()) {
    blocks_.front().bytes = {};
  }
  if (blocks_.empty()) room_ = {};
}

SendBuffer::Reader::Reader(const SendBuffer& buffer, uint64_t position)
    : buffer_(buffer), position_(position) {
  index_ = buffer.pieces_.partition_point([=](const Piece& each) { return each.end <= position; });
}

}  // namespace netshm::net
