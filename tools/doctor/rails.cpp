#include "tools/doctor/rails.hpp"

#include <fmt/format.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <cstring>
#include <map>

#include "core/settings/spellings.hpp"
#include "tools/support/fabric.hpp"
#include "tools/support/posix.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

/// The endpoint has no peer, and sends nothing.
std::vector<std::string> rails_of(fi_info& entry) {
  const auto fabric = open_fid<fid_fabric>(
      "fi_fabric", [&](auto out) { return fi_fabric(entry.fabric_attr, out, nullptr); });
  const auto domain = open_fid<fid_domain>(
      "fi_domain", [&](auto out) { return fi_domain(fabric.get(), &entry, out, nullptr); });
  fi_av_attr av_attr{};
  const auto av = open_fid<fid_av>(
      "fi_av_open", [&](auto out) { return fi_av_open(domain.get(), &av_attr, out, nullptr); });
  fi_cq_attr cq_attr{};
  const auto cq = open_fid<fid_cq>(
      "fi_cq_open", [&](auto out) { return fi_cq_open(domain.get(), &cq_attr, out, nullptr); });
  const auto endpoint = open_fid<fid_ep>(
      "fi_endpoint", [&](auto out) { return fi_endpoint(domain.get(), &entry, out, nullptr); });
  check(fi_ep_bind(endpoint.get(), &av->fid, 0), "fi_ep_bind");
  check(fi_ep_bind(endpoint.get(), &cq->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
  check(fi_enable(endpoint.get()), "fi_enable");
  if (!read_stats(endpoint->fid)) throw std::runtime_error("libfabric's own provider answers");
  netshm_ops_stats* ops = nullptr;
  check(fi_open_ops(&endpoint->fid, NETSHM_OPS_STATS, 0, reinterpret_cast<void**>(&ops), nullptr),
        "statistics");
  if (ops->size < sizeof *ops) throw std::runtime_error("the plugins are too old to have rails");
  std::vector<std::string> names;
  for (netshm_rail_stats rail{};
       ops->read_rail(&endpoint->fid, names.size(), &rail, sizeof rail) == 0;) {
    names.emplace_back(rail.name);
  }
  return names;
}

std::string fabric_of(const std::string& rail, uint32_t address_format) {
  const Info hints = rdm_hints("net");
  hints->addr_format = address_format;
  hints->domain_attr->name = strdup(rail.c_str());
  const Info entry = get_info(hints.get());
  return entry ? split(entry->fabric_attr->name, '+').front() : "?";  // without "+shm"
}

bool filters_strictly(const std::string& rail) {
  const auto mode = [](const std::string& scope) {
    return read_if_present("/proc/sys/net/ipv4/conf/" + scope + "/rp_filter");
  };
  return std::max(mode("all"), mode(rail)).starts_with('1');
}

Findings describe_rails(fi_info& entry) {
  Findings findings;
  std::map<std::string, std::string> first_on_fabric;
  for (const std::string& rail : rails_of(entry)) {
    const std::string fabric = fabric_of(rail, entry.addr_format);
    const auto [first, is_first] = first_on_fabric.emplace(fabric, rail);
    if (is_first || entry.addr_format != FI_SOCKADDR_IN || !filters_strictly(rail)) {
      findings.push_back(Finding::ok("rail", fmt::format("{} ({})", rail, fabric)));
    } else {
      findings.push_back(
          Finding::warning("rail",
                           fmt::format("{} shares {} with {}, under a strict rp_filter", rail,
                                       fabric, first->second),
                           "sysctl -w net.ipv4.conf.all.rp_filter=2, or route by source address"));
    }
  }
  if (findings.size() < 2) {
    findings.push_back(Finding::warning("rail", "FI_NET_RAILS leaves one rail, and no failover",
                                        "name two interfaces that are up, of one address family"));
  }
  return findings;
}

}  // namespace

Findings examine_rails() {
  if (!has_items(setting_text("FI_NET_RAILS"))) return {};
  try {
    const Info entry = get_info(rdm_hints("net").get());
    return entry ? describe_rails(*entry) : Findings();
  } catch (const std::runtime_error& error) {
    return {Finding::failure("rail", error.what(), "FI_LOG_LEVEL=warn netshm doctor")};
  }
}

}  // namespace netshm::tool
