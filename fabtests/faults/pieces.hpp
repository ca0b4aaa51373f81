// Messages that count as sent before they have arrived, for the tests of a close.
#pragma once

#include "fabtests/faults/scenes.hpp"

namespace fabtest {

inline constexpr std::chrono::milliseconds kOutage = 1500ms;
inline constexpr size_t kPieces = 200;  // more than a stopped neighbour's ring takes
inline constexpr size_t kPiece = 4 * kKiB;

inline int result_of_closing(Fid<fid_ep>& ep) {
  return fi_close(&std::exchange(*ep.out(), nullptr)->fid);
}

inline void inject_pieces(fid_ep* from, fi_addr_t to, size_t count = kPieces) {
  for (size_t i = 0; i < count; ++i)
    FI_POST(fi_tinject(from, pattern(i, kPiece).data(), kPiece, to, 0));
}

inline void receive_pieces(Node& node, size_t count = kPieces) {
  for (size_t i = 0; i < count; ++i)
    ASSERT_TRUE(same_bytes(node.receive(kPiece), pattern(i, kPiece))) << "piece " << i;
}

// Returns how many have completed. The close cancels the others.
inline size_t send_pieces_inject_complete(Node& node) {
  static std::deque<Bytes> pieces;
  for (size_t i = 0; i < kPieces; ++i) {
    post_flagged_send(node, node.other, pieces.emplace_back(pattern(i, kPiece)), 0,
                      FI_INJECT_COMPLETE);
  }
  progress_for(50ms);
  size_t completed = 0;
  while (node.cq.poll()) ++completed;
  return completed;
}

}  // namespace fabtest
