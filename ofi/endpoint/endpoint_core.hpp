#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/context.hpp"
#include "ofi/domain.hpp"
#include "ofi/hmem/device_options.hpp"
#include "ofi/inspector.hpp"

namespace netshm {

/// What the handles of one endpoint share: its name, its options, and its contexts. The constructor
/// opens the paths, so that fi_getname works at once. They answer peers only after start().
class EndpointCore {
 public:
  EndpointCore(Domain& domain, const fi_info& info, size_t contexts);
  ~EndpointCore();

  Context& ctx(size_t index) const { return *contexts_[index]; }
  size_t contexts() const { return contexts_.size(); }
  AddressVectorHandle* av() const { return av_.get(); }
  /// The event queue of the endpoint, or else that of the domain, or null.
  EventQueue* event_queue() const {
    return event_queue_ ? event_queue_.get() : domain_.event_queue();
  }
  const Address& address() const { return paths_->name(); }
  /// As fi_getname gives it, with the token in its bytes.
  Address whole_address() const { return domain_.provider().format().for_application(address()); }
  /// Null until the first collective group is made. Guarded by the context's lock.
  std::unique_ptr<CollectiveState>& collective_state() { return collective_state_; }
  size_t inject_size(Kind kind) const { return inject_sizes_[slot_of(kind)]; }
  size_t max_size(Kind kind) const { return max_sizes_[slot_of(kind)]; }

  /// Takes an address vector or an event queue; returns false for anything else.
  bool bind(const fid* other);
  /// May be called again, also after it has failed.
  void start();

  int set_name(const void* name, size_t size);
  int get_option(int name, void* value, size_t* size) const;
  int set_option(int name, const void* value, size_t size);

 private:
  using Sizes = std::array<size_t, 4>;  // in the order of the FI_OPT_*_SIZE options

  static constexpr size_t slot_of(Kind kind) {
    return kind == Kind::message ? 0 : is_matched(kind) ? 1 : kind == Kind::atomic ? 3 : 2;
  }
  void permit_shared_memory(bool permitted);
  void require_unstarted(const char* call) const;
  size_t inject_ceiling() const { return paths_->inject_ceiling(config_.inject_size); }

  Domain& domain_;
  Use<AddressVectorHandle> av_;
  Use<EventQueue> event_queue_;
  EndpointConfig config_;
  Sizes inject_sizes_{};
  std::array<bool, 4> inject_size_chosen_{};  // by fi_setopt; the others follow inject_ceiling()
  Sizes max_sizes_{};
  DeviceOptions device_options_{domain_.locator()};
  std::unique_ptr<ProviderEndpoint> paths_;  // it outlives the contexts
  std::mutex start_mutex_;
  std::atomic<bool> configured_ = false;  // start() has begun, so the options are fixed
  std::optional<InspectedEndpoint> started_;
  std::vector<std::unique_ptr<Context>> contexts_;
  std::unique_ptr<CollectiveState> collective_state_;
};

}  // namespace netshm
