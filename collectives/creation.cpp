#include "collectives/creation.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "collectives/address_set.hpp"
#include "collectives/group.hpp"

namespace netshm::collectives {
namespace {

// The hash of a series (see directory.hpp) starts from how its groups are made.
enum Origin : uint64_t { kJoined = 1, kLocal, kExchanged };

/// What a member tells the others through the application's allgather.
struct Card {
  uint64_t id;
  uint64_t rank;
  uint64_t nonce;
  uint64_t label;
  uint64_t name_size;
  std::array<std::byte, Address::kCapacity + 1> name;
};

uint64_t hash_of(std::string_view text) { return mix(0, bytes_at(text.data(), text.size())); }

/// A node label for the Layout, guessed from the part of the address before its port.
uint64_t label_by_address(const AddressVectorHandle& av, const Address& address) {
  const std::string name = av.format().to_text(address);
  return hash_of(std::string_view(name).substr(0, name.rfind(':')));
}

/// The exact node label of this endpoint. Shared memory reaches the endpoints of one user in one
/// network namespace of one kernel, so the label is a hash of those three.
uint64_t own_label(const EndpointHandle& endpoint) {
  const auto is_on_node = [](const Transport* each) { return each->traits.on_node; };
  if (std::ranges::none_of(context_of(endpoint).transports(), is_on_node)) return Layout::kAlone;
  std::string boot;
  struct stat network {};
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> boot) ||
      stat("/proc/thread-self/ns/net", &network) != 0) {
    return label_by_address(*endpoint.core()->av(), endpoint.core()->address());
  }
  return mix(mix(hash_of(boot), network.st_ino), geteuid());
}

void check_size(size_t size) {
  if (size == 0 || size > kMostMembers) {
    fail(FI_EINVAL, "a group has 1 to {} members, not {}", kMostMembers, size);
  }
}

/// The series is a hash of the members' addresses, and the labels are guessed from the addresses.
Membership membership_of(const EndpointCore& core, std::vector<fi_addr_t> members, Origin origin) {
  check_size(members.size());
  AddressVectorHandle& av = *core.av();
  Membership membership{origin, std::move(members)};
  for (const fi_addr_t member : membership.members) {
    const auto name = av.index_of(member) == member ? av.find(member) : std::nullopt;
    if (!name) fail(FI_EINVAL, "the member {:#x} is not in the address vector", member);
    if (name->address == core.address()) membership.self = Rank(membership.labels.size());
    membership.series = mix(membership.series, name->address.bytes());
    membership.labels.push_back(label_by_address(av, name->address));
  }
  return membership;
}

Membership local_membership(const EndpointCore& core, const netshm_group_attr& attr) {
  const fi_addr_t* members = &required(attr.members, "attr->members");
  Membership membership = membership_of(core, {members, members + attr.size}, kLocal);
  membership.series = mix(membership.series, attr.id);
  if (attr.nodes) membership.labels.assign(attr.nodes, attr.nodes + attr.size);
  return membership;
}

std::vector<Card> exchange_cards(const EndpointHandle& endpoint, const netshm_group_attr& attr) {
  const Address name = endpoint.core()->whole_address();
  Card own{attr.id, attr.rank, random_word(), own_label(endpoint), name.size(), {}};
  copy_bytes(own.name.data(), name.bytes());
  std::vector<Card> cards(attr.size);
  if (const int result = attr.allgather(&own, cards.data(), sizeof own, attr.allgather_context)) {
    fail(result < 0 ? -result : FI_EOTHER, "create_group: the allgather returned {}", result);
  }
  const AddressFormat& format = endpoint.core()->av()->format();
  for (size_t rank = 0; rank < cards.size(); ++rank) {
    const Card& card = cards[rank];
    if (card.id != attr.id || card.rank != rank) {
      fail(FI_EINVAL, "create_group: member {} calls itself member {} of the group {}", rank,
           card.rank, card.id);
    }
    if (card.name_size > Address::kCapacity || !format.parse(card.name.data(), card.name_size)) {
      fail(FI_EINVAL, "create_group: the address of member {} is not in this domain's format",
           rank);
    }
  }
  return cards;
}

/// Inserts a member's address unless it is there already. A second insertion would take a second
/// fi_av_remove, of which the application knows nothing.
fi_addr_t enter(AddressVectorHandle& av, const Card& card) {
  const Address name = av.format().parse(card.name.data(), card.name_size).value_or(Address());
  fi_addr_t address = av.names_of(name).index;
  if (address != FI_ADDR_NOTAVAIL) return address;
  const int inserted = fi_av_insert(&av, card.name.data(), 1, &address, 0, nullptr);
  if (inserted != 1) {
    fail(inserted < 0 ? -inserted : FI_EINVAL, "create_group: cannot insert member {}", card.rank);
  }
  return address;
}

Membership exchanged_membership(const EndpointHandle& endpoint, const netshm_group_attr& attr) {
  if (attr.nodes) fail(FI_EINVAL, "create_group: `nodes` is for a group without an allgather");
  const std::vector<Card> cards = exchange_cards(endpoint, attr);
  std::vector<fi_addr_t> members;
  members.reserve(cards.size());
  for (const Card& card : cards) members.push_back(enter(*endpoint.core()->av(), card));
  if (attr.members) std::ranges::copy(members, attr.members);
  Membership membership = membership_of(*endpoint.core(), std::move(members), kExchanged);
  membership.series = mix(membership.series, cards.front().nonce);
  std::ranges::transform(cards, membership.labels.begin(), &Card::label);
  return membership;
}

}  // namespace

Context& context_of(const EndpointHandle& endpoint) {
  const EndpointHandle::Routes& routes = endpoint.routes();
  if (!(endpoint.caps() & FI_COLLECTIVE)) {
    fail(FI_EOPNOTSUPP, "this endpoint was opened without FI_COLLECTIVE");
  }
  if (endpoint.fid.fclass != FI_CLASS_EP || (routes.receive && routes.receive->own_completions)) {
    fail(FI_EOPNOTSUPP, "collectives need an ordinary endpoint with a receive queue of its own");
  }
  if (!routes.transmit || !routes.receive) fail(FI_EOPBADSTATE, "this endpoint is not enabled");
  return *routes.transmit;
}

int join(EndpointHandle& endpoint, const fi_collective_addr& members, uint64_t flags, fid_mc** out,
         void* context) {
  Context& ctx = context_of(endpoint);
  const EndpointCore& core = *endpoint.core();
  fid_mc*& result = required(out, "mc");
  allow_flags(flags, FI_SEND | FI_RECV, "fi_join_collective");
  const auto* set = object_behind<AddressSet>(members.set);
  if (!set || !set->is_child_of(*core.av())) {
    fail(FI_EINVAL, "fi_join_collective: `set` is not a set of the endpoint's address vector");
  }
  EventQueue* events = core.event_queue();
  if (!events) fail(FI_ENOEQ, "fi_join_collective: no event queue is bound");
  Membership membership = membership_of(core, set->members(), kJoined);
  // All members of a parent group may join a subgroup, also those that it leaves out.
  const bool has_parent =
      members.coll_addr != FI_ADDR_NOTAVAIL && members.coll_addr != set->address();
  if (!membership.self && !has_parent) {
    fail(FI_EINVAL, "fi_join_collective: this endpoint's address is not in the set");
  }
  membership.set_address = set->address();
  const uint64_t label = own_label(endpoint);

  const Lock::Guard guard(ctx.lock());
  const uint64_t series = membership.series = mix(membership.series, set->key());
  auto group = std::make_unique<Group>(endpoint, std::move(membership), context);
  group->join(*events, label);
  Hub::of(endpoint).directory.advance(series);
  ctx.leave();
  result = group.release();
  return 0;
}

int create_group(EndpointHandle& endpoint, const netshm_group_attr& attr, fid_mc** out,
                 void* context) {
  Context& ctx = context_of(endpoint);
  required(out, "group");
  check_size(attr.size);
  Membership membership = attr.allgather ? exchanged_membership(endpoint, attr)
                                         : local_membership(*endpoint.core(), attr);
  if (!membership.self || *membership.self != attr.rank) {
    fail(FI_EINVAL, "create_group: this endpoint is not member {}", attr.rank);
  }
  const Lock::Guard guard(ctx.lock());
  Directory& directory = Hub::of(endpoint).directory;
  const uint64_t series = membership.series;
  if (directory.is_open(directory.next_id(series) - 1)) {
    fail(FI_EADDRINUSE, "create_group: these members have a group {} already", attr.id);
  }
  hand_out<Group>(out, endpoint, std::move(membership), context);
  directory.advance(series);
  return 0;
}

}  // namespace netshm::collectives
