#include "prov_efa_like/verbs/rc_link.hpp"

#include "core/secret.hpp"

namespace netshm::net::verbs {
namespace {

constexpr size_t kLongestRead = kMiB;
// Eight tries of 67 ms. Giving up costs little, because the bytes then come in datagrams.
constexpr uint8_t kTimeoutCode = 14;
constexpr uint8_t kRetries = 7;

uint8_t reads_up_to(uint32_t limit) { return std::clamp<uint32_t>(limit, 1, RcLink::kDepth); }

}  // namespace

RcLink::RcLink(const Port& port, ibv_pd* domain, ibv_cq* completions, SidebandChannel& its_channel,
               uint64_t its_id)
    : channel(its_channel), id(its_id), port_(port) {
  const UnforkedMappings unforked;
  ibv_qp_init_attr wanted{.send_cq = completions,
                          .recv_cq = completions,
                          .cap = {kDepth, 1, 1, 1, 0},
                          .qp_type = IBV_QPT_RC,
                          .sq_sig_all = 1};
  pair_.reset(created(ibv_create_qp(domain, &wanted), "ibv_create_qp"));
  ibv_qp_attr attr{
      .qp_state = IBV_QPS_INIT, .qp_access_flags = IBV_ACCESS_REMOTE_READ, .port_num = port.number};
  verify(ibv_modify_qp(pair_.get(), &attr,
                       IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
         "ibv_modify_qp");
  ours_ = {pair_->qp_num, static_cast<uint32_t>(random_word() & 0xff'ffff), port.link.active_mtu,
           reads_up_to(port.limits.max_qp_rd_atom)};
}

void RcLink::connect(const LinkEnd& theirs) {
  ibv_qp_attr attr{
      .qp_state = IBV_QPS_RTR,
      .path_mtu = static_cast<ibv_mtu>(std::clamp<uint32_t>(theirs.mtu, IBV_MTU_256, ours_.mtu)),
      .rq_psn = theirs.sequence,
      .sq_psn = ours_.sequence,
      .dest_qp_num = theirs.queue_pair,
      .ah_attr = port_.route_to(UdAddress::from(channel.locator())),
      .max_rd_atomic =
          std::min(reads_up_to(theirs.reads), reads_up_to(port_.limits.max_qp_init_rd_atom)),
      .max_dest_rd_atomic = reads_up_to(ours_.reads),
      .timeout = kTimeoutCode,
      .retry_cnt = kRetries};
  verify(ibv_modify_qp(pair_.get(), &attr,
                       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                           IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
         "connecting an RC queue pair");
  attr.qp_state = IBV_QPS_RTS;
  verify(ibv_modify_qp(pair_.get(), &attr,
                       IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                           IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC),
         "starting an RC queue pair");
  theirs_ = theirs;
}

bool RcLink::register_target(Pull& pull) const {
  const IoList target = pull.sink->target.slice(0, pull.sink->expected);
  for (size_t i = 0; const iovec& part : target.parts()) {
    pull.target[i].reset(ibv_reg_mr(pair_->pd, part.iov_base, part.iov_len, kLocalWrite));
    if (pull.target[i++]) continue;
    log::info("a receive buffer cannot be registered, so it is filled from datagrams: {}",
              error_name(errno));
    pull.target = {};
    return false;
  }
  return true;
}

bool RcLink::post_read(Pull& pull) {
  size_t from = pull.requested;
  const RemoteRange* source = pull.source.data();
  for (; from >= source->size; ++source) from -= source->size;
  size_t to = pull.requested;
  const Registration* target = pull.target.data();
  for (; to >= (*target)->length; ++target) to -= (*target)->length;

  const size_t size = std::min(
      {source->size - from, (*target)->length - to, kLongestRead, size_t{port_.link.max_msg_sz}});
  ibv_sge element{reinterpret_cast<uintptr_t>((*target)->addr) + to, static_cast<uint32_t>(size),
                  (*target)->lkey};
  ibv_send_wr request{.wr_id = id, .sg_list = &element, .num_sge = 1, .opcode = IBV_WR_RDMA_READ};
  request.wr.rdma = {source->address + from, source->key};
  pull.requested += size;
  ++pull.reads;
  ++reads_;
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(pair_.get(), &request, &refused) == 0;
}

bool RcLink::advance(Pulls& ended) {
  for (auto next = pulls.begin(); next != pulls.end() && reads_ < kDepth;) {
    const auto pull = next++;
    if (pull->requested == 0 && !register_target(*pull)) {
      ended.splice(ended.end(), pulls, pull);
      continue;
    }
    while (pull->requested < pull->sink->expected && reads_ < kDepth) {
      if (!post_read(*pull)) return false;
    }
  }
  return true;
}

void RcLink::on_read(Pulls& ended) {
  Pull& pull = pulls.front();
  --reads_;
  if (--pull.reads > 0 || pull.requested < pull.sink->expected) return;
  pull.succeeded = true;
  pull.target = {};
  ended.splice(ended.end(), pulls, pulls.begin());
}

void RcLink::shut(Pulls& ended) {
  pair_.reset();
  for (Pull& pull : pulls) pull.target = {};
  ended.splice(ended.end(), pulls);
}

}  // namespace netshm::net::verbs
