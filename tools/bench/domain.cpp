#include "tools/bench/domain.hpp"

#include <fmt/format.h>
#include <rdma/fi_cm.h>

#include "tools/support/error.hpp"

namespace netshm::tool {
namespace {

/// Providers list the machine's own interfaces first, and must not be left to choose.
bool serves(const fi_info& entry, std::string_view interface) {
  const std::string_view domain = entry.domain_attr->name;
  return domain == interface || domain == "shm" ||
         domain.ends_with(std::string("+").append(interface));  // lnx joins its links' names
}

/// The name "net" brings "net;shm" first, and "tcp" may bring "tcp;ofi_rxm": prefer what was
/// named. Prefer IPv4 too, so that both sites choose alike.
int preference(const fi_info& entry, const std::string& provider) {
  return 2 * (entry.fabric_attr->prov_name == provider) + (entry.addr_format != FI_SOCKADDR_IN6);
}

}  // namespace

Info choose_entry(const Rank& rank, const Needs& needs) {
  const std::string& provider = rank.contender.provider;
  const Info hints = rdm_hints(provider);
  hints->caps = FI_TAGGED | needs.caps;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = needs.contexts;
  hints->domain_attr->threading = needs.threading;
  hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
  hints->domain_attr->mr_mode =
      FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
  if (rank.contender.as_mpi) {
    hints->caps |= FI_DIRECTED_RECV;
    hints->domain_attr->cq_data_size = sizeof(uint32_t);
  }
  if (rank.contender.on_gpu) {
    hints->caps |= FI_HMEM;
    hints->domain_attr->mr_mode |= FI_MR_HMEM;
  }

  const Info entries = get_info(hints.get());
  const fi_info* best = nullptr;
  for (const fi_info* entry = entries.get(); entry; entry = entry->next) {
    if (!serves(*entry, rank.interface())) continue;
    if (provider == "net;shm" && entry->fabric_attr->prov_name != provider)
      continue;  // "shm" answers
    if (!best || preference(*entry, provider) > preference(*best, provider)) best = entry;
  }
  if (!best) {
    std::string settings;
    for (const auto& [name, value] : rank.contender.settings) {
      settings += (settings.empty() ? ", with " : " and ") + describe_variable(name);
    }
    throw Unavailable(fmt::format("no entry of '{}' offers {} on {}{}", provider,
                                  fi_tostr(&hints->caps, FI_TYPE_CAPS), rank.interface(),
                                  settings));
  }
  Info chosen(fi_dupinfo(best));
  // Peers map a region only if its pages are promised to stay, which an entry may not ask for.
  if (rank.contender.shareable) chosen->domain_attr->mr_mode |= FI_MR_ALLOCATED;
  return chosen;
}

Domain::Domain(const Rank& rank, const Needs& needs) : info_(choose_entry(rank, needs)) {
  fabric_ = open_fid<fid_fabric>(
      "fi_fabric", [&](auto out) { return fi_fabric(info_->fabric_attr, out, nullptr); });
  if (needs.caps & FI_COLLECTIVE) {
    fi_eq_attr attr{.wait_obj = FI_WAIT_NONE};
    eq_ = open_fid<fid_eq>(
        "fi_eq_open", [&](auto out) { return fi_eq_open(fabric_.get(), &attr, out, nullptr); });
  }
  domain_ = open_fid<fid_domain>(
      "fi_domain", [&](auto out) { return fi_domain(fabric_.get(), info_.get(), out, nullptr); });
  fi_av_attr attr{.type = FI_AV_TABLE,
                  .rx_ctx_bits = needs.contexts > 0 ? kContextBits : 0,
                  .count = rank.ranks + needs.addresses};
  av_ = open_fid<fid_av>("fi_av_open",
                         [&](auto out) { return fi_av_open(get(), &attr, out, nullptr); });
}

Fid<fid_cq> Domain::open_cq(fi_wait_obj wait) const {
  fi_cq_attr attr{.size = 4096, .format = FI_CQ_FORMAT_CONTEXT, .wait_obj = wait};
  return open_fid<fid_cq>("fi_cq_open",
                          [&](auto out) { return fi_cq_open(get(), &attr, out, nullptr); });
}

fi_addr_t Domain::insert(const std::string& address) const {
  fi_addr_t peer = FI_ADDR_NOTAVAIL;
  const int inserted = fi_av_insert(av(), address.data(), 1, &peer, 0, nullptr);
  check(inserted == 0 ? -FI_EADDRNOTAVAIL : inserted, "fi_av_insert");
  return peer;
}

Fid<fid_mr> Domain::register_memory(std::span<std::byte> memory, uint64_t access, fid_ep& endpoint,
                                    fi_hmem_iface iface) {
  const int mode = info_->domain_attr->mr_mode;
  if (iface == FI_HMEM_SYSTEM && !(mode & FI_MR_LOCAL) &&
      !(access & (FI_REMOTE_READ | FI_REMOTE_WRITE)))
    return nullptr;
  const iovec whole{memory.data(), memory.size()};
  const fi_mr_attr attr{.mr_iov = &whole,
                        .iov_count = 1,
                        .access = access,
                        .requested_key = next_key_++,
                        .iface = iface};
  auto region = open_fid<fid_mr>("fi_mr_regattr",
                                 [&](auto out) { return fi_mr_regattr(get(), &attr, 0, out); });
  if (mode & FI_MR_ENDPOINT) {
    check(fi_mr_bind(region.get(), &endpoint.fid, 0), "fi_mr_bind");
    check(fi_mr_enable(region.get()), "fi_mr_enable");
  }
  return region;
}

std::string address_of(fid_ep& endpoint) {
  std::string address(4096, '\0');  // lnx's are far longer than FI_NAME_MAX
  size_t length = address.size();
  check(fi_getname(&endpoint.fid, address.data(), &length), "fi_getname");
  address.resize(length);
  return address;
}

}  // namespace netshm::tool
