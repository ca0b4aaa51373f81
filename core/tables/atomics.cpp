#include "core/tables/atomics.hpp"

#include <array>
#include <atomic>
#include <complex>
#include <mutex>
#include <utility>

#include "core/os/descriptor.hpp"

namespace netshm::atomics {
namespace {

constexpr unsigned kOps = abi::kAtomicDiff + 1;

template <class T>
constexpr bool kComplex = requires(T value) {
  value.imag();
};
template <class T>
constexpr bool kInteger = !kComplex<T> && !std::is_floating_point_v<T>;

template <class T>
constexpr bool defined_for(unsigned op) {
  if (op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP) return kInteger<T>;
  const bool orders = op == FI_MIN || op == FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);
  return !(orders && kComplex<T>);
}

/// Integers are computed unsigned and at least as wide as an int, so that overflow wraps.
template <class T>
auto widened(T value) {
  if constexpr (kInteger<T>) {
    return static_cast<std::common_type_t<std::make_unsigned_t<T>, unsigned>>(value);
  } else {
    return value;
  }
}

template <unsigned Op, class T>
T combine(T old, T operand, T compare) {
  const T zero{};
  const auto truth = [](bool value) { return value ? T(1) : T(0); };
  // clang-format off
  if constexpr (Op == FI_MIN) return operand < old ? operand : old;
  else if constexpr (Op == FI_MAX) return operand > old ? operand : old;
  else if constexpr (Op == FI_SUM) return T(widened(old) + widened(operand));
  else if constexpr (Op == abi::kAtomicDiff) return T(widened(old) - widened(operand));
  else if constexpr (Op == FI_PROD) return T(widened(old) * widened(operand));
  else if constexpr (Op == FI_LOR) return truth(old != zero || operand != zero);
  else if constexpr (Op == FI_LAND) return truth(old != zero && operand != zero);
  else if constexpr (Op == FI_LXOR) return truth((old != zero) != (operand != zero));
  else if constexpr (Op == FI_BOR) return old | operand;
  else if constexpr (Op == FI_BAND) return old & operand;
  else if constexpr (Op == FI_BXOR) return old ^ operand;
  else if constexpr (Op == FI_ATOMIC_WRITE) return operand;
  else if constexpr (Op == FI_CSWAP) return compare == old ? operand : old;
  else if constexpr (Op == FI_CSWAP_NE) return compare != old ? operand : old;
  else if constexpr (Op == FI_CSWAP_LE) return compare <= old ? operand : old;
  else if constexpr (Op == FI_CSWAP_LT) return compare < old ? operand : old;
  else if constexpr (Op == FI_CSWAP_GE) return compare >= old ? operand : old;
  else if constexpr (Op == FI_CSWAP_GT) return compare > old ? operand : old;
  else return (operand & compare) | (old & ~compare);
  // clang-format on
}

template <unsigned Op, class T>
void kernel(std::byte* target, const std::byte* operand, const std::byte* compare, size_t count) {
  if constexpr (Op != FI_ATOMIC_READ) {
    for (size_t at = 0; at < count * sizeof(T); at += sizeof(T)) {
      const T comparand = compares(Op) ? load<T>(compare + at) : T{};
      const T result = combine<Op>(load<T>(target + at), load<T>(operand + at), comparand);
      store(target + at, result);
    }
  }
}

struct Datatype {
  size_t size;
  std::array<Kernel, kOps> kernels;
};

template <unsigned Op, class T>
constexpr Kernel kernel_if_defined() {
  if constexpr (defined_for<T>(Op)) return kernel<Op, T>;
  return nullptr;
}

template <class T>
constexpr Datatype row() {
  return []<unsigned... Op>(std::integer_sequence<unsigned, Op...>) {
    return Datatype{sizeof(T), {kernel_if_defined<Op, T>()...}};
  }
  (std::make_integer_sequence<unsigned, kOps>{});
}

// In the order of enum fi_datatype.
constexpr std::array kDatatypes = {
    row<int8_t>(),
    row<uint8_t>(),
    row<int16_t>(),
    row<uint16_t>(),
    row<int32_t>(),
    row<uint32_t>(),
    row<int64_t>(),
    row<uint64_t>(),
    row<float>(),
    row<double>(),
    row<std::complex<float>>(),
    row<std::complex<double>>(),
    row<long double>(),
    row<std::complex<long double>>(),
    row<__int128_t>(),
    row<__uint128_t>(),
};

template <class Word>
void apply_to_word(Kernel combine_one, const Operation& operation, std::byte* element) {
  auto* word = reinterpret_cast<Word*>(element);
  Word old = __atomic_load_n(word, __ATOMIC_SEQ_CST);
  Word result;
  do {
    result = old;
    combine_one(reinterpret_cast<std::byte*>(&result), operation.operand, operation.compare, 1);
    // An unchanged word is not written, so memory that is only read may be read-only.
  } while (result != old && !__atomic_compare_exchange_n(word, &old, result, true, __ATOMIC_SEQ_CST,
                                                         __ATOMIC_SEQ_CST));
  if (operation.previous) store(operation.previous, old);
}

/// The commonest operation has an instruction of its own.
template <class Word>
void add_words(Operation& operation, MutableBytes target) {
  const Operation given = operation;  // a copy stays in registers across the atomic additions
  for (size_t at = 0; at < target.size(); at += sizeof(Word)) {
    const Word old = __atomic_fetch_add(reinterpret_cast<Word*>(&target[at]),
                                        load<Word>(given.operand + at), __ATOMIC_SEQ_CST);
    if (given.previous) store(given.previous + at, old);
  }
  operation.operand += target.size();
  if (operation.previous) operation.previous += target.size();
}

void apply_locked(Kernel combine_one, const Operation& operation, MutableBytes element) {
  static std::array<std::mutex, 64> stripes;
  const ForkDelay or_the_child_inherits_it_locked;
  const std::lock_guard guard(stripes[uintptr_t(element.data()) / kCacheLine % stripes.size()]);
  if (operation.previous) copy_bytes(operation.previous, element);
  combine_one(element.data(), operation.operand, operation.compare, 1);
}

}  // namespace

Kernel kernel_for(unsigned op, unsigned datatype) {
  return datatype < kDatatypes.size() && op < kOps ? kDatatypes[datatype].kernels[op] : nullptr;
}

size_t size_of(unsigned datatype) {
  return datatype < kDatatypes.size() ? kDatatypes[datatype].size : 0;
}

bool valid(Family family, unsigned op, unsigned datatype) {
  if (family == Family::plain && op == FI_ATOMIC_READ) return false;
  return kernel_for(op, datatype) && compares(op) == (family == Family::comparing);
}

void apply(Operation& operation, MutableBytes target) {
  const Kernel combine_one = kernel_for(operation.op, operation.datatype);
  const size_t size = size_of(operation.datatype);
  const bool aligned = (uintptr_t(target.data()) & (size - 1)) == 0;
  if (aligned && operation.op == FI_SUM && operation.datatype <= FI_UINT64) {
    if (size == sizeof(uint64_t)) return add_words<uint64_t>(operation, target);
    if (size == sizeof(uint32_t)) return add_words<uint32_t>(operation, target);
  }
  for (; !target.empty(); target = target.subspan(size)) {
    switch (aligned ? size : 0) {
      case 1: apply_to_word<uint8_t>(combine_one, operation, target.data()); break;
      case 2: apply_to_word<uint16_t>(combine_one, operation, target.data()); break;
      case 4: apply_to_word<uint32_t>(combine_one, operation, target.data()); break;
      case 8: apply_to_word<uint64_t>(combine_one, operation, target.data()); break;
      default: apply_locked(combine_one, operation, target.first(size));
    }
    if (operation.operand) operation.operand += size;
    if (operation.compare) operation.compare += size;
    if (operation.previous) operation.previous += size;
  }
}

}  // namespace netshm::atomics
