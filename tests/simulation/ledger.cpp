#include "tests/simulation/ledger.hpp"

namespace netshm::test {
namespace {

constexpr uint64_t kCounterKey = 1ULL << 40;
constexpr size_t kLargestInject = 8192;
constexpr size_t kContentOffsets = 4093;

}  // namespace

Ledger::Ledger(World& world, size_t largest_size)
    : world_(world),
      largest_size_(largest_size),
      counter_region_(
          world.bench.expose(std::as_writable_bytes(std::span(&counter_, 1)), kCounterKey)) {}

Bytes Ledger::content_of(const Operation& op) const {
  static const Datagram noise = Dice(1).bytes(8 * kMiB);
  return Bytes(noise).subspan(op.id * 61 % kContentOffsets, op.size);
}

Ledger::Operation& Ledger::add(Type type, size_t owner, size_t peer, size_t size) {
  Operation& op = operations_.emplace_back(Operation{operations_.size(), type, owner, peer, size});
  op.buffer = std::make_unique_for_overwrite<std::byte[]>(size);
  return op;
}

void Ledger::submit(size_t from, size_t to, Duration lateness) {
  if (!world_.node(from)) return;
  Dice& dice = world_.dice;
  const Type type =
      dice.pick({Type::send, Type::send, Type::send, Type::write, Type::read, Type::fetch_add});
  const size_t size = dice.one_in(8) ? largest_size_ : dice.size_up_to(largest_size_);
  Operation& op = add(type, from, to, type == Type::fetch_add ? sizeof counter_ : size);
  op.flags = dice.pick<uint64_t>({0, 0, 0, FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE,
                                  FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE, FI_FENCE});
  if (type != Type::read && size <= kLargestInject && dice.one_in(4)) op.flags |= FI_INJECT;
  if (type == Type::send || type == Type::write) copy_bytes(op.buffer.get(), content_of(op));
  if (type == Type::write || type == Type::read) {
    op.target.resize(size);
    if (type == Type::read) copy_bytes(op.target.data(), content_of(op));
    op.region = world_.bench.expose(op.target, op.id);
  }

  ++open_requests_;
  const int result = start(op);
  world_.node(from)->wake();
  if (result != 0) {
    // Refused, so a completion for it would be one too many.
    require(result == -FI_EAGAIN && !op.ended, op, "was refused wrongly");
    op.ended = op.orphaned = true;
    op.error = FI_EAGAIN;
    --open_requests_;
    if (dice.one_in(8)) return;
    ++retries_;
    world_.after(dice.up_to(2ms), [=, this] {
      --retries_;
      submit(from, to, lateness);
    });
  } else if (type == Type::send) {
    world_.after(dice.up_to(lateness),
                 [=, this] { post_receive(from, to, world_.dice.one_in(2)); });
  }
}

int Ledger::start(Operation& op) {
  const size_t cut = world_.dice.one_in(2) ? op.size : world_.dice.below(op.size + 1);
  const std::array<iovec, 2> halves = {
      {{op.buffer.get(), cut}, {op.buffer.get() + cut, op.size - cut}}};
  const std::span<const iovec> parts(halves.data(), cut < op.size ? 2 : 1);
  fi_rma_iov remote{0, op.size, op.id};
  static uint64_t one = 1;
  const iovec operand{&one, sizeof one};
  Request request{.completion = {&op, op.flags}, .address = op.peer, .remote = {&remote, 1}};
  switch (op.type) {
    case Type::write:
      request.kind = Kind::write;
      request.data = parts;
      break;
    case Type::read:
      request.kind = Kind::read;
      request.result = parts;
      break;
    case Type::fetch_add:
      request.kind = Kind::atomic;
      request.data = {&operand, 1};
      request.result = parts;
      request.op = FI_SUM;
      request.datatype = FI_UINT64;
      remote.key = kCounterKey;
      break;
    default:
      request = {.kind = Kind::tagged,
                 .completion = {&op, op.flags | FI_REMOTE_CQ_DATA},
                 .address = op.peer,
                 .data = parts,
                 .tag = op.owner,
                 .cq_data = op.id};
  }
  Context& ctx = world_.node(op.owner)->ctx;
  const Frame frame{Kind::tagged, Frame::kCqData, 0, 0, uint32_t(op.size), op.owner, op.id};
  const bool may_be_short = op.type == Type::send && op.size <= kLargestInject &&
                            !(op.flags & (FI_MATCH_COMPLETE | FI_FENCE));
  const bool sent =
      may_be_short && ctx.send_short(op.peer, frame, op.buffer.get(), request.completion);
  const int result = sent ? 0 : ctx.submit(request);
  if (op.flags & FI_INJECT && op.type != Type::fetch_add) op.buffer.reset();
  return result;
}

void Ledger::post_receive(size_t from, size_t to, bool directed) {
  Node* node = world_.node(to);
  if (!node) return;
  Operation& op = add(Type::receive, to, from, largest_size_);
  const int result =
      node->post({op.buffer.get(), op.size}, from, &op, directed ? from : FI_ADDR_UNSPEC);
  require(result == 0, op, "was refused");
  node->wake();
}

void Ledger::complete(const Completion& entry, const Failure* failure) {
  if (!entry.context) return note_loss(failure);
  Operation& op = *static_cast<Operation*>(entry.context);
  require(!op.ended, op, "completed twice");
  if (std::exchange(op.ended, true)) return;
  open_requests_ -= op.type != Type::receive;
  if (!failure) {
    check_success(op, entry);
  } else {
    op.error = failure->error;
    if (!op.orphaned) {
      const std::string_view cause = failure->text();
      require(op.error > 0 && cause.starts_with("peer " + world_.name_of(op.peer)), op,
              text("failed without naming its peer: {}", cause));
      if (errors_++ == 0) first_error_ = text("operation {}: {}", op.id, cause);
    }
  }
  if (op.buffer && op.type != Type::receive) std::memset(op.buffer.get(), 0, op.size);
  op.buffer.reset();
}

void Ledger::note_loss(const Failure* failure) {
  insist(failure != nullptr, "a success without a context");
  const std::string_view cause = failure->text();
  if (!cause.starts_with("peer ")) return;  // its own node is being destroyed
  for (size_t peer = 0; peer < world_.size(); ++peer)
    losses_[peer] += cause.starts_with("peer " + world_.name_of(peer));
  if (errors_++ == 0) first_error_ = text("a send that had completed: {}", cause);
}

void Ledger::check_success(Operation& op, const Completion& entry) {
  if (op.type == Type::receive) {
    const bool known = entry.data < operations_.size();
    require(known, op, "got a message that nobody sent");
    if (!known) return;
    Operation& sent = operations_[op.message = entry.data];
    require(sent.type == Type::send && sent.owner == op.peer && sent.peer == op.owner &&
                entry.source == op.peer && sent.error != FI_EAGAIN,
            op, "got the wrong message");
    require(!std::exchange(sent.received, true), sent, "arrived twice");
    require(same_bytes({op.buffer.get(), entry.size}, content_of(sent)), sent, "arrived damaged");
  } else if (op.type == Type::write) {
    require(same_bytes(op.target, content_of(op)), op, "has not written its bytes");
  } else if (op.type == Type::read) {
    require(same_bytes({op.buffer.get(), op.size}, content_of(op)), op, "read the wrong bytes");
  } else if (op.type == Type::fetch_add) {
    const auto before = load<uint64_t>(op.buffer.get());
    require(before < counter_ && fetched_.insert(before).second, op, "fetched the wrong value");
  } else if (op.flags & FI_MATCH_COMPLETE) {
    require(op.received, op, "completed before its match");
  }
}

void Ledger::note_death(size_t node) {
  for (Operation& op : operations_) {
    op.peer_died |= op.peer == node;
    op.owner_died |= op.owner == node;
    if (op.owner == node && !op.ended) op.orphaned = true;
  }
}

std::string Ledger::open_requests() const {
  std::string list;
  for (const Operation& op : operations_) {
    if (op.ended || op.type == Type::receive) continue;
    list +=
        text(" {} (type {}, {} bytes, {} to {})", op.id, int(op.type), op.size, op.owner, op.peer);
  }
  return list;
}

void Ledger::collect_unreceived() {
  std::map<std::pair<size_t, size_t>, int> missing;
  for (const Operation& op : operations_) {
    if (op.type == Type::send && !op.received && op.error != FI_EAGAIN)
      ++missing[{op.owner, op.peer}];
  }
  for (const auto& [pair, count] : missing) {
    for (int i = 0; i < count; ++i) post_receive(pair.first, pair.second, false);
  }
}

std::string Ledger::close(bool errors_allowed) {
  std::map<std::pair<size_t, size_t>, size_t> next_message;
  size_t atomics = 0;
  for (Operation& op : operations_) {
    if (!op.ended && !op.orphaned) {
      op.orphaned = true;
      Context& ctx = world_.node(op.owner)->ctx;
      const Lock::Guard guard(ctx.lock());
      ctx.receives().cancel(&op);
      require(op.ended, op, "never completed");
    }
    if (op.message != SIZE_MAX) {
      const size_t least = std::exchange(next_message[{op.peer, op.owner}], op.message + 1);
      require(op.message >= least, op, "got a message out of order");
    }
    // FI_INJECT_COMPLETE promises only that the buffer is free.
    if (op.type == Type::send && op.error == 0 && !op.peer_died &&
        !(errors_allowed && op.flags & FI_INJECT_COMPLETE)) {
      const bool may_be_lost = !op.received && (op.flags & ~FI_INJECT) == 0;
      require(op.received || (may_be_lost && (op.owner_died || losses_[op.peer]-- > 0)), op,
              "succeeded, and never arrived");
    }
    atomics += op.type == Type::fetch_add && op.error != FI_EAGAIN;
  }
  if (counter_ > atomics) return "an atomic was applied twice";
  if (breach_.empty() && errors_ > 0 && !errors_allowed) return "a needless error: " + first_error_;
  return breach_;
}

void Ledger::require(bool condition, const Operation& op, std::string_view breach) {
  if (condition || !breach_.empty()) return;
  breach_ = text("operation {} (type {}, {} bytes, flags {:#x}, of {} with {}) {}", op.id,
                 int(op.type), op.size, op.flags, op.owner, op.peer, breach);
}

}  // namespace netshm::test
