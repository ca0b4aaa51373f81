// fi_cancel of a send or a one-sided request.
//
// One that is still queued fails at once. A message that waits for its match is another matter, as
// the match may be under way. So its receiver decides: we send a cancel frame, and the usual
// response then says FI_ECANCELED or success. Both sides thus agree on the outcome.
#pragma once

#include "engine/transfer.hpp"

namespace netshm {

/// Finds a context's requests by the application's context for them. Those of the fast paths are
/// not listed, as they have left when their call returns.
class Cancellable {
 public:
  void add(Outbound& op) {
    if (op.completion.context && !op.completion.listener) requests_.push_back(op);
  }

  /// The oldest request with this context that is not beyond cancelling, or null. It is not found
  /// a second time.
  Outbound* take(const void* context) noexcept {
    if (!context) return nullptr;
    const auto key_of = [](const Outbound& op) { return IndexKey::of(op.completion.context); };
    while (Outbound* op = by_context_.search(requests_, IndexKey::of(context), key_of)) {
      op->cancel_hook.unlink();
      op->index_nodes.reset();
      // A send that has completed early has lost its context since it was indexed.
      if (op->completion.context != context) continue;
      if (op->stage == Outbound::Stage::queued || op->awaits_match()) return op;
    }
    return nullptr;
  }

 private:
  LazyIndex<Outbound, &Outbound::cancel_hook> by_context_;
  List<Outbound, &Outbound::cancel_hook> requests_;
};

}  // namespace netshm
