#include "tools/doctor/interface_choice.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/settings/spellings.hpp"
#include "tools/support/settings.hpp"

namespace netshm::tool {
namespace {

const fi_link_attr& link_of(const fi_info& entry) {
  static const fi_link_attr unknown{};
  return entry.nic && entry.nic->link_attr ? *entry.nic->link_attr : unknown;
}

bool is_link_local(const fi_info& entry) {
  const std::string_view fabric = entry.fabric_attr->name;
  return fabric.starts_with("169.254.") || fabric.starts_with("fe80:");
}

std::string describe(const fi_info& entry) {
  const size_t speed = link_of(entry).speed;
  return fmt::format(
      "{} ({}{})", entry.domain_attr->name, entry.fabric_attr->name,
      speed == 0 ? "" : fmt::format(", {:g} Gb/s", static_cast<double>(speed) / 1e9));
}

/// The provider's rules are in prov_efa_like/udp/interfaces.cpp. An entry does not show its routes.
const char* why_behind(const fi_info& first, const fi_info& next) {
  if (link_of(next).state == FI_LINK_DOWN) return "has no carrier";
  if (first.addr_format == FI_ADDR_IB_UD && next.addr_format != FI_ADDR_IB_UD)
    return "is no RDMA port";
  if (is_link_local(next) && !is_link_local(first)) return "has only a link-local address";
  const size_t speed = link_of(first).speed;
  const size_t next_speed = link_of(next).speed;
  if (speed == 0 || next_speed == 0) return "is not known to be faster, or to lead to other hosts";
  if (next_speed < speed) return "is slower";
  return next_speed == speed ? "is no faster" : "seems to lead to no other host";
}

}  // namespace

std::string explain_choice(const std::vector<Info>& entries) {
  const fi_info& first = *entries.front();
  const std::string choice = "programs take " + describe(first);
  for (const char* setting : {"FI_NET_IFACE", "FI_NET_RAILS"}) {
    if (!setting_text(setting).empty()) return fmt::format("{}, by {}", choice, setting);
  }
  const auto next = std::ranges::find_if(entries, [&](const Info& each) {
    const std::string_view name = each->domain_attr->name;
    return name != first.domain_attr->name && name != "lo";
  });
  if (next == entries.end()) return choice + "; there is no other";
  return fmt::format("{}; {} {}", choice, describe(**next), why_behind(first, **next));
}

}  // namespace netshm::tool
