#include "prov_efa_like/discovery/nic_description.hpp"

#include <cstdio>
#include <cstring>

#include "core/base/log.hpp"

namespace netshm::net {
namespace {

class NicDescription : public fid_nic {
 public:
  NicDescription(NicFacts facts, const fi_bus_attr& bus)
      : fid_nic{{FI_CLASS_NIC, nullptr, &operations}, &device_, &bus_, &link_, nullptr},
        facts_(std::move(facts)),
        device_{facts_.name.data(),      facts_.device_id.data(), facts_.device_version.data(),
                facts_.vendor_id.data(), facts_.driver.data(),    facts_.firmware.data()},
        bus_(bus),
        link_{facts_.address.data(), facts_.mtu, facts_.speed,
              facts_.up ? FI_LINK_UP : FI_LINK_DOWN, facts_.network_type.data()} {}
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
    // The copy takes `bus_` as it is now, because entries() may have cleared it.
    const auto copy = [&] { return std::make_unique<NicDescription>(self.facts_, self.bus_); };
    return succeeds([&] { *static_cast<fid_nic**>(out) = copy().release(); }) ? 0 : -FI_ENOMEM;
  }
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
    return text("    nic: {}, {}, {}, {}, MTU {}, {} Mb/s{}\n", facts_.name, facts_.network_type,
                facts_.address, facts_.up ? "up" : "down", facts_.mtu, facts_.speed / 1'000'000,
                place);
  }

  static inline fi_ops operations{
      .size = sizeof(fi_ops),
      .close = close,
      .bind = [](::fid*, ::fid*, uint64_t) { return -FI_ENOSYS; },
      .control = control,
      .ops_open = [](::fid*, const char*, uint64_t, void**, void*) { return -FI_ENOSYS; },
      .tostr = print};

  NicFacts facts_;
  fi_device_attr device_;
  fi_bus_attr bus_;
  fi_link_attr link_;
};

}  // namespace

std::optional<fi_pci_attr> parse_pci_address(const char* address) {
  fi_pci_attr pci{};
  char excess = 0;
  const int fields = std::sscanf(address, "%4hx:%2hhx:%2hhx.%1hhx%c", &pci.domain_id, &pci.bus_id,
                                 &pci.device_id, &pci.function_id, &excess);
  return fields == 4 ? std::optional(pci) : std::nullopt;
}

fid_nic* describe_nic(const NicFacts& facts) {
  return new NicDescription(facts,
                            facts.pci ? fi_bus_attr{FI_BUS_PCI, {*facts.pci}} : fi_bus_attr{});
}

}  // namespace netshm::net
