#include "prov_efa_like/verbs/nic_description.hpp"

#include <bit>
#include <cstdio>
#include <forward_list>

namespace netshm::net::verbs {
namespace {

/// In bits a second. Both codes are single bits.
size_t speed_of(const ibv_port_attr& link) {
  constexpr std::array<size_t, 5> kLanes = {1, 4, 8, 12, 2};
  constexpr std::array<size_t, 8> kLaneMegabits = {2'500,  5'000,  10'000, 10'000,
                                                   14'000, 25'000, 50'000, 100'000};
  const size_t width = std::countr_zero(link.active_width);
  const size_t speed = std::countr_zero(link.active_speed);
  if (width >= kLanes.size() || speed >= kLaneMegabits.size()) return 0;
  return kLanes[width] * kLaneMegabits[speed] * 1'000'000;
}

class NicDescription : public fid_nic {
 public:
  NicDescription(const Port& port, const fi_bus_attr& bus)
      : fid_nic{{FI_CLASS_NIC, nullptr, &operations}, &device_, &bus_, &link_, nullptr},
        port_(port),
        device_{keep(port.device),
                keep(text("{:#06x}", port.limits.vendor_part_id)),
                keep(text("{}", port.limits.hw_ver)),
                keep(text("{:#06x}", port.limits.vendor_id)),
                keep(port.driver),
                keep(port.limits.fw_ver)},
        bus_(bus),
        link_{keep(gid_text(port.address.gid)), port.mtu(), speed_of(port.link), FI_LINK_UP,
              keep(port.is_roce() ? "Ethernet" : "InfiniBand")} {}
  NicDescription(const NicDescription&) = delete;

 private:
  static const NicDescription& behind(const ::fid* handle) {
    return *static_cast<const NicDescription*>(reinterpret_cast<const fid_nic*>(handle));
  }
  static int close(::fid* handle) noexcept {
    delete &behind(handle);
    return 0;
  }
  static int control(::fid* handle, int command, void* out) noexcept {
    if (command != FI_DUP) return -FI_ENOSYS;
    const NicDescription& self = behind(handle);
    return succeeds([&] { *static_cast<fid_nic**>(out) = self.copy(); }) ? 0 : -FI_ENOMEM;
  }
  fid_nic* copy() const { return new NicDescription(port_, bus_); }
  /// For `fi_info -v`.
  static int print(const ::fid* handle, char* out, size_t size) noexcept {
    const auto append = [&] {
      const size_t used = strnlen(out, size);
      std::snprintf(out + used, size - used, "%s", behind(handle).summary().c_str());
    };
    return succeeds(append) ? 0 : -FI_ENOMEM;
  }

  std::string summary() const {
    const fi_pci_attr& pci = bus_.attr.pci;
    const std::string place = bus_.bus_type != FI_BUS_PCI
                                  ? ""
                                  : text(", PCI {:04x}:{:02x}:{:02x}.{:x}", pci.domain_id,
                                         pci.bus_id, pci.device_id, pci.function_id);
    return text("    nic: {}, {}, GID {}, MTU {}, {} Mb/s{}\n", device_.name, link_.network_type,
                link_.address, link_.mtu, link_.speed / 1'000'000, place);
  }
  char* keep(std::string value) { return texts_.emplace_front(std::move(value)).data(); }

  static inline fi_ops operations{
      .size = sizeof(fi_ops),
      .close = close,
      .bind = [](::fid*, ::fid*, uint64_t) { return -FI_ENOSYS; },
      .control = control,
      .ops_open = [](::fid*, const char*, uint64_t, void**, void*) { return -FI_ENOSYS; },
      .tostr = print};

  const Port port_;
  std::forward_list<std::string> texts_;
  fi_device_attr device_;
  fi_bus_attr bus_;
  fi_link_attr link_;
};

}  // namespace

fid_nic* describe_nic(const Port& port) {
  return new NicDescription(port, port.pci ? fi_bus_attr{FI_BUS_PCI, {*port.pci}} : fi_bus_attr{});
}

}  // namespace netshm::net::verbs
