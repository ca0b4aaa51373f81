#include "tools/doctor/clients.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "tools/support/fabric.hpp"

// A demand is named by its own text, so that the report cannot drift from what was asked.
#define NETSHM_DEMAND(assignment)                          \
  Demand {                                                 \
#assignment, [](fi_info & hints) { hints.assignment; } \
  }

namespace netshm::tool {
namespace {

constexpr int kBasicRegistration = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

Client mpich() {
  return {"mpich",
          {{"MPICH",
            FI_VERSION(1, 19),
            kBasicRegistration | FI_MR_ENDPOINT,
            {NETSHM_DEMAND(caps |= FI_MSG | FI_MULTI_RECV),
             NETSHM_DEMAND(caps |= FI_TAGGED | FI_DIRECTED_RECV), NETSHM_DEMAND(caps |= FI_RMA),
             NETSHM_DEMAND(caps |= FI_ATOMIC), NETSHM_DEMAND(tx_attr->msg_order |= FI_ORDER_SAS),
             NETSHM_DEMAND(tx_attr->msg_order |= FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW),
             NETSHM_DEMAND(tx_attr->msg_order |= FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW),
             NETSHM_DEMAND(tx_attr->op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE),
             NETSHM_DEMAND(ep_attr->mem_tag_format = 0x00c000007fffffff),
             NETSHM_DEMAND(domain_attr->cq_data_size = 4),
             NETSHM_DEMAND(domain_attr->threading = FI_THREAD_DOMAIN),
             NETSHM_DEMAND(domain_attr->resource_mgmt = FI_RM_ENABLED),
             NETSHM_DEMAND(domain_attr->av_type = FI_AV_TABLE)}}},
          {{"MPIR_CVAR_CH4_NETMOD", "ofi"}, {"MPIR_CVAR_NOLOCAL", "1"}},
          "mpiexec -n 4 ./program"};
}

Client open_mpi() {
  return {"openmpi",
          {{"Open MPI mtl",
            FI_VERSION(1, 18),
            FI_MR_ALLOCATED,
            {NETSHM_DEMAND(caps |= FI_MSG | FI_TAGGED | FI_DIRECTED_RECV),
             NETSHM_DEMAND(caps |= FI_LOCAL_COMM | FI_REMOTE_COMM),
             NETSHM_DEMAND(tx_attr->msg_order = FI_ORDER_SAS),
             NETSHM_DEMAND(rx_attr->msg_order = FI_ORDER_SAS),
             NETSHM_DEMAND(tx_attr->op_flags = FI_COMPLETION),
             NETSHM_DEMAND(domain_attr->cq_data_size = 4),
             NETSHM_DEMAND(domain_attr->resource_mgmt = FI_RM_ENABLED),
             NETSHM_DEMAND(domain_attr->av_type = FI_AV_MAP)}},
           {"Open MPI btl",
            FI_VERSION(1, 18),
            kBasicRegistration | FI_MR_ENDPOINT,
            {NETSHM_DEMAND(caps |= FI_RMA), NETSHM_DEMAND(caps |= FI_ATOMIC),
             NETSHM_DEMAND(tx_attr->op_flags = FI_DELIVERY_COMPLETE),
             NETSHM_DEMAND(domain_attr->av_type = FI_AV_MAP)}}},
          // Its default list of providers to leave out has "net" and "shm".
          {{"OMPI_MCA_opal_common_ofi_provider_include", "net"},
           {"OMPI_MCA_pml", "cm"},
           {"OMPI_MCA_mtl", "ofi"},
           {"OMPI_MCA_btl", "self,ofi"},
           {"OMPI_MCA_osc", "rdma"},
           {"OMPI_MCA_coll", "^sm,han,ucc"}},
          "mpirun -x FI_PROVIDER_PATH -x FI_PROVIDER -n 4 ./program"};
}

Client nccl() {
  return {
      "nccl",
      {{"NCCL plugin",
        FI_VERSION(1, 18),
        kBasicRegistration | FI_MR_ENDPOINT,
        {NETSHM_DEMAND(caps |= FI_MSG | FI_TAGGED),
         NETSHM_DEMAND(caps |= FI_LOCAL_COMM | FI_REMOTE_COMM),
         NETSHM_DEMAND(caps |= FI_RMA | FI_READ), NETSHM_DEMAND(tx_attr->msg_order = FI_ORDER_SAS),
         NETSHM_DEMAND(rx_attr->msg_order = FI_ORDER_SAS),
         NETSHM_DEMAND(domain_attr->threading = FI_THREAD_SAFE)}}},
      {},
      "./program   # with NCCL's OFI plugin; netshm takes buffers in host memory only"};
}

Client open_shmem() {
  return {"shmem",
          {{"OpenSHMEM",
            FI_VERSION(1, 5),
            kBasicRegistration,
            {NETSHM_DEMAND(caps |= FI_RMA), NETSHM_DEMAND(caps |= FI_ATOMIC),
             NETSHM_DEMAND(caps |= FI_RMA | FI_RMA_EVENT), NETSHM_DEMAND(caps |= FI_RMA | FI_FENCE),
             NETSHM_DEMAND(tx_attr->op_flags = FI_DELIVERY_COMPLETE),
             NETSHM_DEMAND(tx_attr->inject_size = 16),
             NETSHM_DEMAND(ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT),
             NETSHM_DEMAND(domain_attr->data_progress = FI_PROGRESS_AUTO),
             NETSHM_DEMAND(domain_attr->resource_mgmt = FI_RM_ENABLED)}}},
          {{"SHMEM_OFI_PROVIDER", "net"}},
          "oshrun -n 4 ./program"};
}

Info ask_with(const Query& query, const std::string& provider, std::span<const Demand> demands) {
  const Info hints = rdm_hints(provider);
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->domain_attr->mr_mode = query.mr_mode;
  for (const Demand& demand : demands) demand.apply(*hints);
  return get_info(hints.get(), std::min(query.api_version, api_version()));
}

}  // namespace

std::span<const Client> all_clients() {
  static const std::vector<Client> clients{mpich(), open_mpi(), nccl(), open_shmem()};
  return clients;
}

std::vector<std::string> client_names() {
  std::vector<std::string> names;
  for (const Client& client : all_clients()) names.emplace_back(client.name);
  return names;
}

Finding replay(const Query& query, const std::string& provider) {
  if (const Info entry = ask_with(query, provider, query.demands)) {
    return Finding::ok(query.part,
                       fmt::format("its hints bring {} on {}", entry->fabric_attr->prov_name,
                                   entry->domain_attr->name));
  }
  if (!ask_with(query, provider, {})) {
    return Finding::failure(query.part, fmt::format("'{}' has no entry at all for it", provider),
                            "netshm doctor");
  }
  // Each demand is added to those that were met, which finds the ones that clash as well.
  std::vector<Demand> met;
  std::vector<const char*> refused;
  for (const Demand& demand : query.demands) {
    met.push_back(demand);
    if (ask_with(query, provider, met)) continue;
    met.pop_back();
    refused.push_back(demand.field);
  }
  return Finding::failure(query.part, fmt::format("refused: {}", fmt::join(refused, "; ")),
                          "FI_LOG_LEVEL=info   (the log says why each is refused)");
}

}  // namespace netshm::tool
