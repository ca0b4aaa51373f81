// A port's two tables: its GIDs, and the keys of its partitions. The kernel and the subnet manager
// may rearrange both at any time.
#pragma once

#include <vector>

#include "core/settings/settings.hpp"
#include "prov_efa_like/verbs/handles.hpp"

namespace netshm::net::verbs {

struct Partition {
  static constexpr uint16_t kFullMember = 0x8000;

  uint16_t index = 0;
  uint16_t key = 0;
};

class PortTables {
 public:
  /// Throws if the port cannot be queried.
  PortTables(ibv_context* context, uint8_t port);

  const ibv_port_attr& link() const { return link_; }

  /// These throw if nothing suits.
  ibv_gid_entry choose_gid(const Settings& settings) const;
  Partition choose_partition(const Settings& settings) const;

  /// These find an earlier choice at its present index. Without a `key`, any partition will do.
  std::optional<uint8_t> find_gid(const ibv_gid_entry& chosen) const;
  std::optional<Partition> find_partition(std::optional<uint16_t> key) const;

 private:
  bool is_roce() const { return link_.link_layer == IBV_LINK_LAYER_ETHERNET; }
  std::optional<ibv_gid_entry> gid_at(uint32_t index) const;
  std::vector<ibv_gid_entry> own_gids() const;

  ibv_context* const context_;
  const uint8_t port_;
  ibv_port_attr link_{};
};

}  // namespace netshm::net::verbs
