// The one table of operations on datatypes, for atomics and for reductions.
#pragma once

#include "core/base/abi.hpp"
#include "core/base/bytes.hpp"

namespace netshm::atomics {

/// Sets target[i] from itself, operand[i] and compare[i], without atomicity. Nothing need be
/// aligned. An operation that takes no operand or comparand ignores that pointer.
using Kernel = void (*)(std::byte* target, const std::byte* operand, const std::byte* compare,
                        size_t count);

/// Null if the operation is not defined for the datatype. Any two numbers may be passed.
Kernel kernel_for(unsigned op, unsigned datatype);

/// A power of two, or 0 for a datatype that we do not have.
size_t size_of(unsigned datatype);

constexpr bool compares(unsigned op) { return op >= FI_CSWAP && op <= FI_MSWAP; }

/// The three families of calls in fi_atomic(3).
enum class Family { plain, fetching, comparing };

bool valid(Family family, unsigned op, unsigned datatype);

struct Operation {
  unsigned op;
  unsigned datatype;
  const std::byte* operand;
  const std::byte* compare;
  std::byte* previous;  // receives the old values, unless null
};

/// Applies a valid operation to each element of `target` atomically, and advances its pointers.
/// Aligned elements of up to 8 bytes use the processor's atomics, so they are atomic against other
/// processes too; the others take a lock that is global to this process.
void apply(Operation& operation, MutableBytes target);

}  // namespace netshm::atomics
