// Atomics, against the definitions in fi_atomic(3).
#include <complex>
#include <random>

#include "fabtests/api/common.hpp"

namespace fabtest {
namespace {

enum class Family { kPlain, kFetch, kCompare };

template <class T>
constexpr bool kOrdered = requires(T left, T right) {
  left < right;
};
template <class T>
constexpr bool kBitwise = requires(T bits) {
  ~bits;
};

// What `op` makes of `target`; nothing if the datatype has no such operation.
template <class T>
std::optional<T> defined_result(fi_op op, T target, T operand, T compare) {
  const auto swap_if = [&](bool condition) { return condition ? operand : target; };
  const auto truth = [](T value) { return value != T(0); };
  switch (op) {
    case FI_SUM: return T(target + operand);
    case FI_PROD: return T(target * operand);
    case FI_LOR: return T(truth(target) || truth(operand));
    case FI_LAND: return T(truth(target) && truth(operand));
    case FI_LXOR: return T(truth(target) != truth(operand));
    case FI_ATOMIC_READ: return target;
    case FI_ATOMIC_WRITE: return operand;
    case FI_CSWAP: return swap_if(compare == target);
    case FI_CSWAP_NE: return swap_if(compare != target);
    default: break;
  }
  if constexpr (kOrdered<T>) {
    if (op == FI_MIN) return swap_if(operand < target);
    if (op == FI_MAX) return swap_if(operand > target);
    if (op == FI_CSWAP_LE) return swap_if(compare <= target);
    if (op == FI_CSWAP_LT) return swap_if(compare < target);
    if (op == FI_CSWAP_GE) return swap_if(compare >= target);
    if (op == FI_CSWAP_GT) return swap_if(compare > target);
  }
  if constexpr (kBitwise<T>) {
    if (op == FI_BOR) return T(target | operand);
    if (op == FI_BAND) return T(target & operand);
    if (op == FI_BXOR) return T(target ^ operand);
    if (op == FI_MSWAP) return T((operand & compare) | (target & ~compare));
  }
  return std::nullopt;
}

bool belongs_to(Family family, fi_op op) {
  if (family == Family::kCompare) return op >= FI_CSWAP;
  return op < FI_CSWAP && (family == Family::kFetch || op != FI_ATOMIC_READ);
}

// The limit on the count, or 0 if the pair is refused. Both ways of asking must agree.
size_t valid_count(Node& node, Family family, fi_datatype datatype, fi_op op, size_t size) {
  const std::array calls = {fi_atomicvalid, fi_fetch_atomicvalid, fi_compare_atomicvalid};
  const std::array<uint64_t, 3> flags = {0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC};
  size_t count = 0;
  fi_atomic_attr attr{};
  const int valid = calls[int(family)](node, datatype, op, &count);
  EXPECT_EQ(fi_query_atomic(node.domain, datatype, op, &attr, flags[int(family)]), valid);
  EXPECT_TRUE(valid == 0 ? attr.count == count && attr.size == size : valid == -FI_EOPNOTSUPP);
  return valid == 0 ? count : 0;
}

struct Operands {
  const void* operands;
  const void* compares;
  void* results;
  size_t count;
};

ssize_t run_atomic(Node& node, Family family, fi_datatype type, fi_op op, Remote at,
                   Operands with) {
  const auto [operands, compares, results, count] = with;
  switch (family) {
    case Family::kPlain:
      return fi_atomic(node, operands, count, nullptr, node.other, at.addr, at.key, type, op,
                       nullptr);
    case Family::kFetch:
      return fi_fetch_atomic(node, op == FI_ATOMIC_READ ? nullptr : operands, count, nullptr,
                             results, nullptr, node.other, at.addr, at.key, type, op, nullptr);
    default:
      return fi_compare_atomic(node, operands, count, nullptr, compares, nullptr, results, nullptr,
                               node.other, at.addr, at.key, type, op, nullptr);
  }
}

// Small numbers are exact in every type; the negative ones tell signed from unsigned.
template <class T>
T small_value(std::minstd_rand& random) {
  const auto part = [&] { return static_cast<int>(random() % 7) - 2; };
  if constexpr (kOrdered<T>) {
    return sizeof(T) == 2 && T(-1) > 0 ? T(part() + 2) : T(part());  // else a product overflows int
  } else {
    return T(part() > 0, part() > 0);
  }
}

template <class T>
void check_datatype(Node& node, Remote remote, fi_datatype datatype) {
  using Values = std::array<T, 40>;
  std::minstd_rand random(datatype + 1);
  for (const Family family : {Family::kPlain, Family::kFetch, Family::kCompare}) {
    for (int number = FI_MIN; number <= FI_MSWAP; ++number) {
      const auto op = static_cast<fi_op>(number);
      SCOPED_TRACE(testing::Message()
                   << "family " << int(family) << ", type " << datatype << ", op " << op);
      const bool defined = belongs_to(family, op) && defined_result<T>(op, {}, {}, {});
      EXPECT_EQ(valid_count(node, family, datatype, op, sizeof(T)) > 0, defined);
      Values before{}, operands{}, compares{}, results{}, wanted{}, after{};
      const Operands with{&operands, &compares, &results, before.size()};
      if (!defined) {
        EXPECT_EQ(run_atomic(node, family, datatype, op, remote, with), -FI_EOPNOTSUPP);
        continue;
      }
      for (size_t i = 0; i < before.size(); ++i) {
        for (Values* values : {&before, &operands, &compares})
          (*values)[i] = small_value<T>(random);
        wanted[i] = *defined_result(op, before[i], operands[i], compares[i]);
      }
      FI_POST(fi_write(node, &before, sizeof before, nullptr, node.other, remote.addr, remote.key,
                       nullptr));
      node.cq.drain(1);
      FI_POST(run_atomic(node, family, datatype, op, remote, with));
      EXPECT_EQ(node.cq.wait(nullptr).flags,
                FI_ATOMIC | (family == Family::kPlain ? FI_WRITE : FI_READ));
      FI_POST(fi_read(node, &after, sizeof after, nullptr, node.other, remote.addr, remote.key,
                      nullptr));
      node.cq.drain(1);
      EXPECT_TRUE(after == wanted);
      EXPECT_TRUE(family == Family::kPlain || results == before);
    }
  }
}

void complete_on_delivery(fi_info& hints) { hints.tx_attr->op_flags = FI_DELIVERY_COMPLETE; }

TEST(Atomic, EveryValidPairComputesItsDefinitionAndTheRestAreRefused) {
  run_pair({.hints = complete_on_delivery}, [](Node& node) {
    Region region(node.domain, 4096);
    const Remote remote = node.exchange(region);
    if (node.first()) {
      check_datatype<int8_t>(node, remote, FI_INT8);
      check_datatype<uint8_t>(node, remote, FI_UINT8);
      check_datatype<int16_t>(node, remote, FI_INT16);
      check_datatype<uint16_t>(node, remote, FI_UINT16);
      check_datatype<int32_t>(node, remote, FI_INT32);
      check_datatype<uint32_t>(node, remote, FI_UINT32);
      check_datatype<int64_t>(node, remote, FI_INT64);
      check_datatype<uint64_t>(node, remote, FI_UINT64);
      check_datatype<__int128>(node, remote, FI_INT128);
      check_datatype<unsigned __int128>(node, remote, FI_UINT128);
      check_datatype<float>(node, remote, FI_FLOAT);
      check_datatype<double>(node, remote, FI_DOUBLE);
      check_datatype<long double>(node, remote, FI_LONG_DOUBLE);
      check_datatype<std::complex<float>>(node, remote, FI_FLOAT_COMPLEX);
      check_datatype<std::complex<double>>(node, remote, FI_DOUBLE_COMPLEX);
      check_datatype<std::complex<long double>>(node, remote, FI_LONG_DOUBLE_COMPLEX);
    }
    node.rank.barrier();
  });
}

TEST(Atomic, EveryCallTakesItsVectors) {
  run_nodes(1, {.hints = complete_on_delivery}, [](Node& node) {
    using Words = std::array<uint64_t, 3>;
    Region region(node.domain, sizeof(Words));
    const uint64_t addr = region.remote().addr;
    const uint64_t key = region.remote().key;
    Words operands = {1, 2, 3};
    Words compares = {4, 0, 12};
    Words results{};
    const auto split = [](Words& words) {
      return std::array<fi_ioc, 2>{{{&words[0], 1}, {&words[1], 2}}};
    };
    auto in = split(operands);
    auto compare = split(compares);
    auto out = split(results);
    const fi_rma_ioc targets[] = {{addr, 2, key}, {addr + 16, 1, key}};
    fi_msg_atomic message{in.data(), nullptr, 2, node.self, targets, 2, FI_UINT64, FI_SUM};
    const auto expect = [&](const Words& fetched, const Words& left) {
      node.cq.drain(1);
      EXPECT_EQ(results, fetched);
      EXPECT_EQ(region.at<Words>(), left);
    };
    FI_POST(
        fi_atomicv(node, in.data(), nullptr, 2, node.self, addr, key, FI_UINT64, FI_SUM, nullptr));
    expect({}, {1, 2, 3});
    FI_POST(fi_atomicmsg(node, &message, FI_DELIVERY_COMPLETE));
    expect({}, {2, 4, 6});
    FI_POST(fi_fetch_atomicv(node, in.data(), nullptr, 2, out.data(), nullptr, 2, node.self, addr,
                             key, FI_UINT64, FI_SUM, nullptr));
    expect({2, 4, 6}, {3, 6, 9});
    FI_POST(fi_fetch_atomicmsg(node, &message, out.data(), nullptr, 2, 0));
    expect({3, 6, 9}, {4, 8, 12});
    FI_POST(fi_compare_atomicv(node, in.data(), nullptr, 2, compare.data(), nullptr, 2, out.data(),
                               nullptr, 2, node.self, addr, key, FI_UINT64, FI_CSWAP, nullptr));
    expect({4, 8, 12}, {1, 8, 3});
    message.op = FI_CSWAP_NE;
    FI_POST(fi_compare_atomicmsg(node, &message, compare.data(), nullptr, 2, out.data(), nullptr, 2,
                                 0));
    expect({1, 8, 3}, {1, 2, 3});
  });
}

TEST(Atomic, TheLargestCountWorksAndOneMoreIsRefused) {
  run_nodes(1, {.hints = complete_on_delivery}, [](Node& node) {
    for (const Family family : {Family::kPlain, Family::kFetch, Family::kCompare}) {
      const fi_op op = family == Family::kCompare ? FI_CSWAP : FI_SUM;
      const size_t count = valid_count(node, family, FI_UINT8, op, 1);
      Region region(node.domain, count + 1);
      const Bytes operands = pattern(1, count + 1);
      const Bytes zeros(count + 1);
      Bytes results(count + 1, kUntouched);
      Operands with{operands.data(), zeros.data(), results.data(), count + 1};
      EXPECT_EQ(run_atomic(node, family, FI_UINT8, op, region.remote(), with), -FI_EMSGSIZE);
      with.count = count;
      FI_POST(run_atomic(node, family, FI_UINT8, op, region.remote(), with));
      node.cq.drain(1);
      EXPECT_TRUE(holds_pattern(std::span(region.bytes).first(count), 1));
      EXPECT_TRUE(family == Family::kPlain || holds_only(std::span(results).first(count), 0));
    }
  });
}

TEST(Atomic, MayCarryCompletionData) {
  run_nodes(1, {}, [](Node& node) {
    Region region(node.domain, 8);
    uint64_t amount = 5;
    FI_CHECK(add_remote(node, {.bytes = bytes_of(amount),
                               .peer = node.self,
                               .remote = region.remote(),
                               .data = 9,
                               .context = &amount,
                               .flags = FI_REMOTE_CQ_DATA}));
    const Completion done = node.cq.wait(nullptr);
    EXPECT_EQ(done.flags, FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
    EXPECT_EQ(done.data, 9U);
    EXPECT_EQ(region.at<uint64_t>(), 5U);
    node.cq.wait(&amount);
  });
}

TEST(Atomic, KeepTheirOrderWhenAsked) {
  const Config config{.hints = [](fi_info& hints) {
    hints.tx_attr->msg_order = hints.rx_attr->msg_order =
        FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
  }};
  run_pair(config, [](Node& node) {
    std::vector<uint64_t> ones(8192, 1);
    Region region(node.domain, 8 * ones.size());
    const Remote at = node.exchange(region);
    std::vector<uint64_t> seen(50);
    for (uint64_t& value : seen) {
      FI_POST(fi_atomic(node, ones.data(), ones.size(), nullptr, node.other, at.addr, at.key,
                        FI_UINT64, FI_SUM, nullptr));
      FI_POST(fi_fetch_atomic(node, nullptr, 1, nullptr, &value, nullptr, node.other, at.addr,
                              at.key, FI_UINT64, FI_ATOMIC_READ, nullptr));
    }
    node.cq.drain(2 * seen.size());
    for (size_t i = 0; i < seen.size(); ++i) ASSERT_EQ(seen[i], i + 1);
    node.rank.barrier();
  });
}

// Two threads of the target serve one word through two domains, on both paths.
TEST(AtomicThreads, AreAtomicAcrossEndpointsAndPaths) {
  static constexpr uint64_t kRounds = 200;
  static constexpr size_t kWords = 512;
  run_ranks(3, [](Rank& rank) {
    if (rank.id() != 0) {
      Endpoint initiator(with_remote_rank(rank, 2, {.mr_mode = 0, .hints = complete_on_delivery}));
      const fi_addr_t to = initiator.av.insert(rank.await("target " + std::to_string(rank.id())));
      const std::vector<uint64_t> ones(kWords, 1);
      for (uint64_t round = 0; round < kRounds; ++round) {
        FI_POST(fi_atomic(initiator, ones.data(), kWords, nullptr, to, 0, 1, FI_UINT64, FI_SUM,
                          nullptr));
      }
      initiator.cq.drain(kRounds);
      rank.publish("done " + std::to_string(rank.id()));
      return;
    }
    std::vector<uint64_t> words(kWords);
    run_threads(2, [&](int thread) {
      Endpoint endpoint({.mr_mode = 0});
      Fid<fid_mr> mr;
      FI_CHECK(fi_mr_reg(endpoint.domain, words.data(), 8 * kWords, Region::kAllAccess, 0, 1, 0,
                         mr.out(), nullptr));
      rank.publish("target " + std::to_string(thread + 1), endpoint.name());
      rank.await("done " + std::to_string(thread + 1));
    });
    EXPECT_EQ(words, std::vector(kWords, 2 * kRounds));
  });
}

}  // namespace
}  // namespace fabtest
