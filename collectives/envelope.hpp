// What a message of a collective says, apart from its payload.
//
//   tag:            1 for a notice | the low 39 bits of the group's id | the operation (24 bits)
//   remote CQ data: the other 25 bits of the id | the type (2 bits) | the detail (37 bits)
//
// Members number a group's operations alike, because they call them in the same order. Only a share
// has a payload and meets a receive. The other types are notices, which go to the Directory.
#pragma once

#include "collectives/layout.hpp"
#include "engine/collective_screen.hpp"

namespace netshm::collectives {

struct Envelope {
  enum class Type : uint8_t {
    share,    // the detail is a signature of the sender's arguments
    inquiry,  // the sender still waits for us in this operation; the detail is a signature
    no_more,  // answers an inquiry: no share will follow; the detail is a Blame
    failure,  // the operation has failed; the detail is a Blame
  };

  static constexpr uint64_t kNumbers = 1 << 24;  // before operations' numbers repeat
  static constexpr unsigned kDetailBits = 37;
  static constexpr unsigned kIdBitsInTag = 39;

  static constexpr uint64_t low(uint64_t word, unsigned bits) { return word % (1ULL << bits); }

  static Envelope of(const Frame& frame) {
    return {.type = static_cast<Type>(low(frame.data >> kDetailBits, 2)),
            .group = frame.data >> kIdBitsInTag << kIdBitsInTag |
                     low(frame.tag / kNumbers, kIdBitsInTag),
            .operation = frame.tag % kNumbers,
            .detail = low(frame.data, kDetailBits)};
  }
  uint64_t tag() const {
    return (type == Type::share ? 0 : CollectiveScreen::kNotice) |
           low(group, kIdBitsInTag) * kNumbers | operation % kNumbers;
  }
  uint64_t data() const {
    return group >> kIdBitsInTag << kIdBitsInTag | uint64_t(type) << kDetailBits |
           low(detail, kDetailBits);
  }
  /// The operation's whole number, taken to be the one nearest to `known`.
  uint64_t operation_near(uint64_t known) const {
    const uint64_t ahead = (operation - known) % kNumbers;
    return ahead < kNumbers / 2 || known + ahead < kNumbers ? known + ahead
                                                            : known + ahead - kNumbers;
  }

  Type type;
  uint64_t group;
  uint64_t operation;
  uint64_t detail;
};

/// Why an operation has failed.
struct Blame {
  static constexpr unsigned kErrorBits = 12;
  /// The culprit is the notice's sender, which has closed the group and no longer knows its rank.
  static constexpr Rank kSender = 1 << 24;

  static Blame of(const Envelope& notice) {
    return {static_cast<int>(Envelope::low(notice.detail, kErrorBits)),
            static_cast<Rank>(notice.detail >> kErrorBits)};
  }
  uint64_t detail() const { return uint64_t{culprit} << kErrorBits | error; }

  int error;
  Rank culprit;  // the member that died, left, or disagreed with its neighbour
};

}  // namespace netshm::collectives
