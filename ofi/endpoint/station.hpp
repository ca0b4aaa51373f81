#pragma once

#include <memory>
#include <vector>

#include "engine/engine.hpp"
#include "ofi/collective_calls.hpp"
#include "ofi/domain.hpp"

namespace netshm {

/// What the handles of one endpoint share: its name, its options, and an engine for each context.
/// The paths are opened at once, so that the name is known; they answer peers from start() on.
class Station {
 public:
  Station(Domain& domain, const fi_info& info, const fid* handle, size_t contexts);
  ~Station();

  Domain& domain() const { return *domain_; }
  const char* entry_name() const { return domain_->composition().name; }
  Engine& engine(size_t context) const { return *engines_[context]; }
  size_t contexts() const { return engines_.size(); }
  AddressVector* av() const { return av_.get(); }
  /// The one bound to the endpoint, or else to the domain; or null.
  EventQueue* event_queue() const {
    return event_queue_ ? event_queue_.get() : domain_->event_queue();
  }
  std::string name() const { return domain_->main_site().format().to_text(config_.name); }
  const Address& address() const { return config_.name; }
  /// Null until the first group. Guarded by the engine's lock.
  std::unique_ptr<CollectiveState>& collective_state() { return collective_state_; }
  size_t inject_size(Kind kind) const { return inject_sizes_[slot_of(kind)]; }
  size_t max_size(Kind kind) const { return max_sizes_[slot_of(kind)]; }

  /// Takes an address vector or an event queue; returns false for anything else.
  bool bind(const fid* other);
  /// May be called again.
  void start();

  int get_name(void* out, size_t* size) const;
  int set_name(const void* name, size_t size);
  int get_option(int name, void* value, size_t* size) const;
  int set_option(int name, const void* value, size_t size);

 private:
  using Transports = std::vector<std::unique_ptr<Transport>>;
  using Sizes = std::array<size_t, 4>;  // in the order of the FI_OPT_*_SIZE options

  static constexpr size_t slot_of(Kind kind) {
    return kind == Kind::message ? 0 : is_matched(kind) ? 1 : kind == Kind::atomic ? 3 : 2;
  }
  void open_paths();
  void open_peer();
  void permit_shared_memory(bool permitted);
  void require_unstarted(const char* call) const;
  size_t inject_ceiling() const;

  Use<Domain> domain_;
  Use<AddressVector> av_;
  Use<EventQueue> event_queue_;
  TransportConfig config_;
  bool shared_memory_;
  const size_t entry_inject_size_;
  Sizes inject_sizes_{};
  std::array<bool, 4> inject_size_chosen_{};
  Sizes max_sizes_{};
  Transports nic_;
  Transports local_;
  std::mutex start_mutex_;
  std::atomic<size_t> started_ = 0;  // engines
  std::vector<std::unique_ptr<Engine>> engines_;
  std::unique_ptr<CollectiveState> collective_state_;
};

}  // namespace netshm
