#include "prov_efa_like/reliable/send_buffer.hpp"

#include "core/base/assert.hpp"

namespace netshm::net {

// A lone message to each of many peers should hold little; a burst should be contiguous.
constexpr size_t kFirstBlock = kKiB;
constexpr size_t kLaterBlocks = 16 * kKiB;

void SendBuffer::append(Bytes head, Bytes copied, Bytes zero_copy) {
  const size_t size = head.size() + copied.size();
  pieces_.reserve(pieces_.size() + 2);
  if (size > room_.size()) {
    Buffer block = pool_.take(
        BufferPool::footprint(std::max(size, blocks_.empty() ? kFirstBlock : kLaterBlocks)));
    blocks_.reserve(blocks_.size() + 1);
    room_ = block.bytes();
    blocks_.push().bytes = std::move(block);
  }
  if (size > 0) {
    copy_bytes(room_.data(), head);
    copy_bytes(room_.data() + head.size(), copied);
    end_ += size;
    blocks_.back().needed_until = end_;
    if (pieces_.empty() || pieces_.back().zero_copy ||
        pieces_.back().data + pieces_.back().size != room_.data()) {
      pieces_.push() = {0, room_.data(), 0, false};
    }
    pieces_.back().end = end_;
    pieces_.back().size += static_cast<uint32_t>(size);
    room_ = room_.subspan(size);
  }
  if (zero_copy.empty()) return;
  end_ += zero_copy.size();
  pieces_.push() = {end_, zero_copy.data(), static_cast<uint32_t>(zero_copy.size()), true};
}

Loan SendBuffer::lend(Device& device, uint64_t end) {
  if (std::ranges::count(borrowers_, &device) == 0) borrowers_.push_back(&device);
  return {this, end};
}

void SendBuffer::end_zero_copy() {
  end_loans(end_);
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
  end_loans(position);
  while (!pieces_.empty() && pieces_.front().end <= position) pieces_.pop();
  if (!pieces_.empty() && pieces_.front().end - position < pieces_.front().size) {
    Piece& first = pieces_.front();
    const auto left = static_cast<uint32_t>(first.end - position);
    first.data += std::exchange(first.size, left) - left;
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
