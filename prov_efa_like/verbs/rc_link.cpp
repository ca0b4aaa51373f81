#include "prov_efa_like/verbs/rc_link.hpp"

#include <bit>

#include "core/security/secret.hpp"

namespace netshm::net::verbs {
namespace {

constexpr size_t kLongestRead = kMiB;
// Eight tries of 67 ms. Giving up costs little, because the bytes then come in datagrams.
constexpr uint8_t kTimeoutCode = 14;
constexpr uint8_t kRetries = 7;

uint8_t reads_up_to(uint32_t limit) { return std::clamp<uint32_t>(limit, 1, RcLink::kDepth); }

bool covers(const RemoteRanges& ranges, size_t size) {
  for (const RemoteRange& range : ranges) size -= std::min(size, range.size);
  return size == 0;
}

QueuePair create_rc_pair(const Adapter& adapter, const Completions& completions,
                         uint16_t partition_index) {
  const UnforkedMappings unforked;
  QueuePair pair(adapter.domain(), completions, completions,
                 {.cap = {RcLink::kDepth, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1});
  created(pair.get(), "ibv_create_qp");
  pair.enter(IBV_QPS_INIT,
             {.qp_access_flags = IBV_ACCESS_REMOTE_READ,
              .pkey_index = partition_index,
              .port_num = adapter.port.number},
             IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  return pair;
}

void connect_rc_pair(const QueuePair& pair, const ibv_qp_attr& attr) {
  pair.enter(IBV_QPS_RTR, attr,
             IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  pair.enter(IBV_QPS_RTS, attr,
             IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                 IBV_QP_MAX_QP_RD_ATOMIC);
}

}  // namespace

RcLink::RcLink(const Attachment& attachment, const Completions& completions,
               SidebandChannel& its_channel, uint64_t its_id, size_t mtu)
    : channel(its_channel),
      id(its_id),
      attachment_(attachment),
      port_state_(attachment.adapter.state()) {
  Adapter& adapter = attachment.adapter;
  const auto mtu_code = static_cast<uint32_t>(std::bit_width(mtu / 256));
  ours_ = {0, static_cast<uint32_t>(random_word() & 0xff'ffff),
           std::clamp<uint32_t>(mtu_code, IBV_MTU_256, adapter.port.link.active_mtu),
           reads_up_to(adapter.port.limits.max_qp_rd_atom)};
  step_ = adapter.resolver().start(
      attachment.doorbell, [&adapter, completions, partition = port_state_.partition_index] {
        return adapter.local_worker().adopt(create_rc_pair(adapter, completions, partition));
      });
}

void RcLink::settle() {
  if (step_ && step_->known()) {
    pair_ = std::move(step_->value);
    step_.reset();
    stage_ = !pair_ ? Stage::failed : stage_ == Stage::creating ? Stage::created : Stage::connected;
    if (pair_) ours_.queue_pair = pair_->get()->qp_num;
    if (stage_ == Stage::created) requests = {};  // the first request can leave now
  }
  if (stage_ != Stage::created || !theirs) return;
  const ibv_qp_attr attr{
      .path_mtu = static_cast<ibv_mtu>(std::clamp<uint32_t>(theirs->mtu, IBV_MTU_256, ours_.mtu)),
      .rq_psn = theirs->sequence,
      .sq_psn = ours_.sequence,
      .dest_qp_num = theirs->queue_pair,
      .ah_attr = attachment_.route_to(UdAddress::from(channel.locator()), port_state_),
      .max_rd_atomic = std::min(reads_up_to(theirs->reads),
                                reads_up_to(attachment_.port().limits.max_qp_init_rd_atom)),
      .max_dest_rd_atomic = reads_up_to(ours_.reads),
      .timeout = kTimeoutCode,
      .retry_cnt = kRetries};
  const auto start = [&] {
    step_ = attachment_.adapter.resolver().start(attachment_.doorbell, [pair = pair_, attr] {
      connect_rc_pair(*pair, attr);
      return pair;
    });
  };
  stage_ = succeeds(start) ? Stage::connecting : Stage::failed;
}

void RcLink::send(LinkMessage message) const {
  message.from = ours_;
  message.to = theirs.value_or(LinkEnd{});
  channel.send_sideband(bytes_of(message));
}

/// Registers the pull's target, and asks the peer for the source's keys until it has told them.
/// Returns false if the registration fails, or if either takes too long.
bool RcLink::prepare(Pull& pull, Time now) {
  const auto register_target = [&] {
    pull.target =
        attachment_.adapter.registrar().start(pull.sink->target.slice(0, pull.sink->expected),
                                              Registrar::Access::target, attachment_.doorbell);
  };
  if (!pull.target && !succeeds(register_target)) return false;
  if (pull.target->known() && (pull.target->error != 0 || pull.source))
    return pull.target->error == 0;
  return !pull.preparing.expired(now, [&] {
    if (pull.source) return;
    pull.must_release = true;  // the peer may tell the keys, even if we never hear its answer
    send({.kind = LinkMessage::Kind::locate, .ticket = pull.ticket});
  });
}

void RcLink::on_located(const LinkMessage& message, Pulls& ended) {
  const auto pull = std::ranges::find(pulls, message.ticket, &Pull::ticket);
  if (pull == pulls.end() || pull->source) return;
  pull->must_release = std::ranges::any_of(message.ranges, &RemoteRange::transient);
  if (covers(message.ranges, pull->sink->expected)) {
    pull->source = message.ranges;
  } else {
    ended.splice(ended.end(), pulls, pull);
  }
}

bool RcLink::post_read(Pull& pull) {
  size_t from = pull.requested;
  const RemoteRange* source = pull.source->data();
  for (; from >= source->size; ++source) from -= source->size;
  size_t to = pull.requested;
  const DeviceRange* target = pull.target->value.data();
  for (; to >= target->size; ++target) to -= target->size;

  const size_t size = std::min({source->size - from, target->size - to, kLongestRead,
                                size_t{attachment_.port().link.max_msg_sz}});
  ibv_sge element{target->address + to, static_cast<uint32_t>(size), target->key};
  ibv_send_wr request{.wr_id = id, .sg_list = &element, .num_sge = 1, .opcode = IBV_WR_RDMA_READ};
  request.wr.rdma = {source->address + from, source->key};
  pull.requested += size;
  ++pull.reads;
  ++reads_;
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(pair_->get(), &request, &refused) == 0;
}

Time RcLink::advance(Pulls& ended, Time now) {
  Time due = kNever;
  bool in_turn = true;  // completions come in order, so no pull may overtake another
  size_t prepared = 0;
  for (auto next = pulls.begin(); next != pulls.end() && prepared < kDepth;) {
    const auto pull = next++;
    if (!prepare(*pull, now)) {
      ended.splice(ended.end(), pulls, pull);
      continue;
    }
    ++prepared;
    // If the registration has failed since prepare() looked, the doorbell brings us back here.
    if (!pull->source || !pull->target->known() || pull->target->error != 0) {
      in_turn = false;
      due = std::min(due, pull->preparing.due());
    }
    while (in_turn && pull->requested < pull->sink->expected && reads_ < kDepth) {
      if (post_read(*pull)) continue;
      halt();
      return kNever;
    }
  }
  return due;
}

void RcLink::on_read(Pulls& ended) {
  Pull& pull = pulls.front();
  --reads_;
  if (--pull.reads > 0 || pull.requested < pull.sink->expected) return;
  pull.succeeded = true;
  ended.splice(ended.end(), pulls, pulls.begin());
}

void RcLink::halt() {
  // In the other stages no read can have begun, and a worker may be using the queue pair.
  if (stage_ == Stage::connected) pair_->destroy();
  stage_ = Stage::failed;
}

}  // namespace netshm::net::verbs
