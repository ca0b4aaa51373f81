#include "ofi/hints.hpp"

#include <strings.h>

#include <cstdlib>
#include <new>

#include "core/base/log.hpp"
#include "core/settings/settings.hpp"
#include "core/settings/traffic_class.hpp"
#include "ofi/hmem/offer.hpp"

namespace netshm {
namespace {

constexpr uint64_t kTwoSided = FI_MSG | FI_TAGGED;
constexpr uint64_t kOneSided = FI_RMA | FI_ATOMIC;
constexpr uint64_t kMessageDirections = FI_SEND | FI_RECV;
constexpr uint64_t kRmaDirections = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
constexpr uint64_t kPrimaryCaps =
    kTwoSided | kOneSided | FI_DIRECTED_RECV | FI_NAMED_RX_CTX | FI_COLLECTIVE;
// These cost nothing until they are used, so every entry has them without being asked.
constexpr uint64_t kFreeCaps = FI_MULTI_RECV | FI_SOURCE | FI_FENCE | FI_TRIGGER | FI_SHARED_AV |
                               FI_LOCAL_COMM | FI_REMOTE_COMM;
// These change behaviour, and MPICH asks for every capability that a query without hints shows.
constexpr uint64_t kOnlyIfAsked =
    FI_SOURCE_ERR | FI_AV_USER_ID | FI_PEER | FI_TAGGED_DIRECTED_RECV | FI_HMEM;
constexpr uint64_t kCommonCaps =
    (kPrimaryCaps | kMessageDirections | kRmaDirections | kFreeCaps | kOnlyIfAsked | FI_RMA_EVENT) &
    ~(FI_REMOTE_COMM | FI_PEER | FI_COLLECTIVE);

constexpr uint64_t kTxCaps = kTwoSided | kOneSided | FI_COLLECTIVE | FI_SEND | FI_READ | FI_WRITE |
                             FI_NAMED_RX_CTX | FI_FENCE | FI_TRIGGER | FI_HMEM;
constexpr uint64_t kRxCaps = kTwoSided | kOneSided | FI_COLLECTIVE | FI_RECV | FI_REMOTE_READ |
                             FI_REMOTE_WRITE | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE |
                             FI_SOURCE_ERR | FI_RMA_EVENT | FI_TRIGGER | FI_TAGGED_DIRECTED_RECV |
                             FI_HMEM;
constexpr uint64_t kDomainCaps =
    FI_LOCAL_COMM | FI_REMOTE_COMM | FI_SHARED_AV | FI_AV_USER_ID | FI_PEER;

constexpr uint32_t kProtocol = (1U << 31) | 0x4e53;  // provider-specific, "NS"

/// Thrown by the checks below, with the hint that rules the entry out.
struct Mismatch {
  std::string reason;
};

uint64_t within(uint64_t asked, uint64_t offered, const char* field) {
  if (const uint64_t extra = asked & ~offered) {
    throw Mismatch{text("{} has the unsupported bits {:#x}", field, extra)};
  }
  return asked;
}

uint64_t caps_within(uint64_t asked, uint64_t offered, const char* field) {
  const uint64_t extra = asked & ~offered;
  if (extra == 0) return asked;
  std::array<char, 512> names{};
  fi_tostr_r(names.data(), names.size(), &extra, FI_TYPE_CAPS);
  throw Mismatch{text("{} asks for {} ({:#x})", field, names.data(), extra)};
}

/// Returns `limit` and not `asked`, since an entry reports all that it can do.
size_t up_to(size_t asked, size_t limit, const char* field) {
  if (asked > limit) throw Mismatch{text("{} is {}, above the limit of {}", field, asked, limit)};
  return limit;
}

size_t queue_size(size_t asked, size_t limit, const char* field) {
  return std::max(asked, limits::usual_size(up_to(asked, limit, field)));
}

/// Sets `out` to the enumerator in the hints, or to `otherwise` if they leave it open.
template <class Enum>
void choose(Enum& out, const Enum& asked, unsigned last, Enum otherwise, const char* field) {
  const auto value = load<unsigned>(&asked);  // a newer application knows more values than Enum has
  if (value > last) throw Mismatch{text("{} has the unknown value {}", field, value)};
  store(&out, value != 0 ? value : static_cast<unsigned>(otherwise));
}

void same_name(const char* asked, const std::string& offered, const char* field) {
  if (asked && strcasecmp(asked, offered.c_str()) != 0) {
    throw Mismatch{text("{} is \"{}\", not \"{}\"", field, asked, offered)};
  }
}

uint32_t known_traffic_class(uint32_t asked, const char* field) {
  if (asked == FI_TC_UNSPEC || dscp_of(asked)) return asked;
  throw Mismatch{text("{} is {:#x}, which is neither a DSCP nor a label", field, asked)};
}

template <class T>
T* c_copy(Bytes bytes, size_t& size) {
  size = bytes.size();
  if (bytes.empty()) return nullptr;
  void* copy = std::malloc(bytes.size());
  if (!copy) throw std::bad_alloc();
  copy_bytes(copy, bytes);
  return static_cast<T*>(copy);
}

template <class Attr>
void copy_auth_key(Attr& out, const Attr& asked, const char* field) {
  up_to(asked.auth_key_size, 4096, field);
  out.auth_key_size = asked.auth_key_size;
  if (!asked.auth_key) return;
  out.auth_key = c_copy<uint8_t>(bytes_at(asked.auth_key, asked.auth_key_size), out.auth_key_size);
}

uint64_t with_implied_caps(uint64_t asked) {
  if (asked & (kTwoSided | FI_COLLECTIVE) && !(asked & kMessageDirections)) {
    asked |= kMessageDirections;
  }
  if (asked & kOneSided && !(asked & kRmaDirections)) asked |= kRmaDirections;
  return asked;
}

uint64_t choose_caps(const fi_info& hints, uint64_t offered) {
  const uint64_t asked =
      caps_within(hints.caps, offered, "caps") |
      caps_within(or_empty(hints.tx_attr).caps, offered, "tx_attr->caps") |
      caps_within(or_empty(hints.rx_attr).caps, offered, "rx_attr->caps") |
      caps_within(or_empty(hints.domain_attr).caps, offered, "domain_attr->caps");
  uint64_t caps = asked | kFreeCaps;
  if (!(asked & kPrimaryCaps)) caps |= kPrimaryCaps | FI_RMA_EVENT;
  return with_implied_caps(caps) & offered;
}

/// The caps of tx_attr or rx_attr. A hint there narrows the primary capabilities and directions.
uint64_t side_caps(uint64_t caps, uint64_t asked, uint64_t side) {
  if (asked & kPrimaryCaps) caps &= with_implied_caps(asked) | kFreeCaps | kOnlyIfAsked;
  return caps & side;
}

uint64_t choose_order(const fi_info& hints) {
  constexpr uint64_t kOrders = kFreeOrders | kRmaOrders;
  return kFreeOrders | within(or_empty(hints.tx_attr).msg_order, kOrders, "tx_attr->msg_order") |
         within(or_empty(hints.rx_attr).msg_order, kOrders, "rx_attr->msg_order");
}

void fill(fi_tx_attr& out, const fi_tx_attr& asked, const EntrySpec& spec) {
  out.op_flags = within(asked.op_flags, kDefaultTxFlags, "tx_attr->op_flags");
  out.comp_order = within(asked.comp_order, 0, "tx_attr->comp_order");
  out.inject_size = up_to(asked.inject_size, spec.inject_size, "tx_attr->inject_size");
  out.size = queue_size(asked.size, spec.tx_size, "tx_attr->size");
  out.iov_limit = up_to(asked.iov_limit, limits::kIovecs, "tx_attr->iov_limit");
  out.rma_iov_limit = up_to(asked.rma_iov_limit, limits::kIovecs, "tx_attr->rma_iov_limit");
  out.tclass = known_traffic_class(asked.tclass, "tx_attr->tclass");
}

void fill(fi_rx_attr& out, const fi_rx_attr& asked, const EntrySpec& spec) {
  out.op_flags = within(asked.op_flags, kDefaultRxFlags, "rx_attr->op_flags");
  out.comp_order = within(asked.comp_order, 0, "rx_attr->comp_order");
  out.size = queue_size(asked.size, spec.rx_size, "rx_attr->size");
  out.iov_limit = up_to(asked.iov_limit, limits::kIovecs, "rx_attr->iov_limit");
}

size_t context_count(size_t asked, const char* field) {
  if (asked != FI_SHARED_CONTEXT) up_to(asked, limits::kContexts, field);
  return std::max<size_t>(asked, 1);
}

void fill(fi_ep_attr& out, const fi_ep_attr& asked, const EntrySpec& spec) {
  if (asked.type != FI_EP_UNSPEC && asked.type != FI_EP_RDM) {
    throw Mismatch{"ep_attr->type is not FI_EP_RDM"};
  }
  out.protocol = asked.protocol == FI_PROTO_UNSPEC ? kProtocol : asked.protocol;
  if (out.protocol != kProtocol && out.protocol != spec.stands_in_for) {
    throw Mismatch{"ep_attr->protocol is another provider's"};
  }
  out.type = FI_EP_RDM;
  out.protocol_version =
      up_to(asked.protocol_version, spec.protocol_version, "ep_attr->protocol_version");
  // libfabric's tcp and shm report SIZE_MAX, and applications ask for that. We grant it, since our
  // real limit is also beyond any buffer that a machine can hold.
  out.max_msg_size = asked.max_msg_size == SIZE_MAX
                         ? SIZE_MAX
                         : up_to(asked.max_msg_size, limits::kMessageSize, "ep_attr->max_msg_size");
  // Order does not depend on size.
  out.max_order_raw_size = std::max(asked.max_order_raw_size, out.max_msg_size);
  out.max_order_war_size = std::max(asked.max_order_war_size, out.max_msg_size);
  out.max_order_waw_size = std::max(asked.max_order_waw_size, out.max_msg_size);
  out.mem_tag_format = asked.mem_tag_format ? asked.mem_tag_format : 0xaaaa'aaaa'aaaa'aaaa;
  out.tx_ctx_cnt = context_count(asked.tx_ctx_cnt, "ep_attr->tx_ctx_cnt");
  out.rx_ctx_cnt = context_count(asked.rx_ctx_cnt, "ep_attr->rx_ctx_cnt");
  copy_auth_key(out, asked, "ep_attr->auth_key_size");
}

/// We need no mode bit, so the application gets the addressing and the keys that it is ready for.
int choose_mr_mode(int asked) {
  if (asked == abi::kMrBasic || asked == abi::kMrScalable) return asked;
  if (asked & abi::kMrBasic && !(asked & ~(abi::kMrBasic | FI_MR_LOCAL))) return abi::kMrBasic;
  // No application wants FI_MR_LOCAL. Hints that have it list every bit that the application can
  // cope with, and expect the provider to clear those that it does not need.
  if (asked & FI_MR_LOCAL) return 0;
  // These three are FI_MR_BASIC spelt out, and GASNet-EX up to 2022 wants all of them or none.
  constexpr int kBasicBits = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  if ((asked & kBasicBits) == kBasicBits) return kBasicBits;
  return asked & (FI_MR_VIRT_ADDR | FI_MR_PROV_KEY);
}

void fill(fi_domain_attr& out, const fi_domain_attr& asked, const EntrySpec& spec) {
  same_name(asked.name, spec.domain, "domain_attr->name");
  out.domain = asked.domain;
  out.name = c_string(spec.domain);
  choose(out.threading, asked.threading, FI_THREAD_ENDPOINT, FI_THREAD_SAFE,
         "domain_attr->threading");
  choose(out.control_progress, asked.control_progress, abi::kProgressControlUnified,
         FI_PROGRESS_AUTO, "domain_attr->control_progress");
  choose(out.data_progress, asked.data_progress, FI_PROGRESS_MANUAL, FI_PROGRESS_MANUAL,
         "domain_attr->data_progress");
  choose(out.resource_mgmt, asked.resource_mgmt, FI_RM_ENABLED, FI_RM_ENABLED,
         "domain_attr->resource_mgmt");
  // If the hints leave the type open, so does the entry, which says that it has both types.
  choose(out.av_type, asked.av_type, FI_AV_TABLE, FI_AV_UNSPEC, "domain_attr->av_type");
  out.mr_mode = choose_mr_mode(asked.mr_mode);
  out.tclass = known_traffic_class(asked.tclass, "domain_attr->tclass");

  out.mr_key_size = up_to(asked.mr_key_size, 8, "domain_attr->mr_key_size");
  out.cq_data_size = up_to(asked.cq_data_size, 8, "domain_attr->cq_data_size");
  out.cq_cnt = up_to(asked.cq_cnt, limits::kObjects, "domain_attr->cq_cnt");
  out.ep_cnt = up_to(asked.ep_cnt, limits::kObjects, "domain_attr->ep_cnt");
  out.cntr_cnt = up_to(asked.cntr_cnt, limits::kObjects, "domain_attr->cntr_cnt");
  out.tx_ctx_cnt = up_to(asked.tx_ctx_cnt, limits::kObjects, "domain_attr->tx_ctx_cnt");
  out.rx_ctx_cnt = up_to(asked.rx_ctx_cnt, limits::kObjects, "domain_attr->rx_ctx_cnt");
  out.max_ep_tx_ctx = up_to(asked.max_ep_tx_ctx, limits::kContexts, "domain_attr->max_ep_tx_ctx");
  out.max_ep_rx_ctx = up_to(asked.max_ep_rx_ctx, limits::kContexts, "domain_attr->max_ep_rx_ctx");
  out.max_ep_stx_ctx = up_to(asked.max_ep_stx_ctx, limits::kObjects, "domain_attr->max_ep_stx_ctx");
  out.max_ep_srx_ctx = up_to(asked.max_ep_srx_ctx, limits::kObjects, "domain_attr->max_ep_srx_ctx");
  out.mr_iov_limit = up_to(asked.mr_iov_limit, 1, "domain_attr->mr_iov_limit");
  out.mr_cnt = up_to(asked.mr_cnt, limits::kRegions, "domain_attr->mr_cnt");
  out.max_err_data = up_to(asked.max_err_data, limits::kErrorData, "domain_attr->max_err_data");
  copy_auth_key(out, asked, "domain_attr->auth_key_size");
}

/// Older headers lack these fields, but the libfabric that allocated `out` has them.
void fill_counter_limits(fi_domain_attr& out) {
  std::byte* tail = reinterpret_cast<std::byte*>(&out) + offsetof(fi_domain_attr, mr_cnt);
  store(tail + offsetof(abi::DomainAttrTail, max_cntr_value), UINT64_MAX);
  store(tail + offsetof(abi::DomainAttrTail, max_err_cntr_value), UINT64_MAX);
}

/// For an entry whose hints ask for FI_HMEM.
void choose_device_memory(fi_info& out, const fi_domain_attr& asked) {
  // With descriptors we need not ask the CUDA driver about every buffer, so we take FI_MR_HMEM if
  // it is offered. Without them, another vendor's memory cannot be told from the host's.
  const bool has_descriptors = asked.mr_mode & FI_MR_HMEM;
  if (has_descriptors) out.domain_attr->mr_mode |= FI_MR_HMEM;
  const bool for_owner = out.caps & FI_PEER;  // an owner passes no copy override on to its peers
  if (has_descriptors && !for_owner && Settings::from_environment().hmem_override) return;
  const std::optional<std::string> obstacle = hmem::obstacle();
  if (!obstacle) return;
  if (!has_descriptors || !for_owner) {
    throw Mismatch{
        text("caps ask for FI_HMEM, but {}. An application that sets the override "
             "announces it with FI_NET_HMEM_OVERRIDE=yes, and offers FI_MR_HMEM",
             *obstacle)};
  }
  // If we left our entry out, the owner would choose that of libfabric's built-in shm. Opening it
  // would fail, because fi_fabric for the name "shm" comes to us.
  log::info("shm serves its owner without FI_HMEM: {}", *obstacle);
  out.caps &= ~FI_HMEM;
}

void fill(fi_info& out, const fi_info& hints, const EntrySpec& spec) {
  same_name(or_empty(hints.fabric_attr).name, spec.fabric, "fabric_attr->name");
  out.fabric_attr->name = c_string(spec.fabric);
  out.fabric_attr->fabric = or_empty(hints.fabric_attr).fabric;
  fill(*out.domain_attr, or_empty(hints.domain_attr), spec);
  fill(*out.ep_attr, or_empty(hints.ep_attr), spec);
  fill(*out.tx_attr, or_empty(hints.tx_attr), spec);
  fill(*out.rx_attr, or_empty(hints.rx_attr), spec);

  out.caps = choose_caps(hints, kCommonCaps | spec.extra_caps);
  if (out.caps & FI_HMEM) choose_device_memory(out, or_empty(hints.domain_attr));
  if (spec.pins_regions && out.domain_attr->mr_mode != abi::kMrBasic)
    out.domain_attr->mr_mode |= or_empty(hints.domain_attr).mr_mode & FI_MR_ALLOCATED;
  out.tx_attr->caps = side_caps(out.caps, or_empty(hints.tx_attr).caps, kTxCaps);
  out.rx_attr->caps = side_caps(out.caps, or_empty(hints.rx_attr).caps, kRxCaps);
  out.domain_attr->caps = (out.caps & kDomainCaps) | or_empty(hints.domain_attr).caps;
  out.tx_attr->msg_order = out.rx_attr->msg_order = choose_order(hints);

  out.addr_format = spec.address_format;
  const Address& source = spec.wildcard_source.empty() ? spec.source : spec.wildcard_source;
  out.src_addr = c_copy<void>(source.bytes(), out.src_addrlen);
  out.dest_addr = c_copy<void>(spec.destination.bytes(), out.dest_addrlen);
  if (spec.make_nic) out.nic = spec.make_nic();
}

}  // namespace

uint64_t caps_of(uint64_t caps) {
  return with_implied_caps(caps & (kTwoSided | kOneSided | FI_COLLECTIVE)
                               ? caps | FI_TRIGGER
                               : caps | kPrimaryCaps | FI_TRIGGER);
}

uint64_t caps_of(const fi_info& info) {
  return caps_of(info.caps | or_empty(info.tx_attr).caps | or_empty(info.rx_attr).caps);
}

char* c_string(std::string_view text) {
  char* copy = strndup(text.data(), text.size());
  if (!copy) throw std::bad_alloc();
  return copy;
}

Info match(const EntrySpec& spec, const Query& query, std::string_view entry_name) {
  Info info(fi_allocinfo());
  if (!info) throw std::bad_alloc();
  try {
    // MPICH uses only the capabilities that a query without hints shows.
    const fi_info no_hints{.caps = !query.hints && hmem::is_offered_unasked() ? FI_HMEM : 0};
    fill(*info, query.hints ? *query.hints : no_hints, spec);
    if (query.version >= FI_VERSION(2, 5)) fill_counter_limits(*info->domain_attr);
    return info;
  } catch (const Mismatch& mismatch) {
    log::info("{} on {} is left out: the hints' {}", entry_name, spec.domain, mismatch.reason);
    return nullptr;
  }
}

}  // namespace netshm
