#include "tools/run/environment.hpp"

#include "core/spellings.hpp"
#include "tools/run/command_line.hpp"
#include "tools/support/settings.hpp"

namespace netshm::tool {
namespace {

using Variables = std::vector<std::pair<std::string, std::string>>;

Variables for_mpich(const RunOptions& options) {
  Variables variables{{"MPIR_CVAR_CH4_NETMOD", "ofi"}};
  // This makes each rank a node of its own, and so ends shared windows and MPI_COMM_TYPE_SHARED.
  if (options.all) variables.emplace_back("MPIR_CVAR_NOLOCAL", "1");
  return variables;
}

Variables for_open_mpi(const RunOptions& options, const Plugins& plugins) {
  // With 4.1's "ofi" btl, a compare-and-swap crashes on the caller's own part of a one-host window.
  const bool own_btl = !options.all && is_open_mpi_4_on_one_host(options.command);
  return {
      // Its default list of providers to leave out has "net", "shm" and "tcp".
      {"OMPI_MCA_opal_common_ofi_provider_include", plugins.provider},
      {"OMPI_MCA_pml", "cm"},
      {"OMPI_MCA_mtl", "ofi"},
      {"OMPI_MCA_btl", own_btl ? "self,vader,tcp" : "self,ofi"},
      {"OMPI_MCA_coll", "^sm,han,ucc"},
      // Only "sm" makes shared windows. "pt2pt" is gone from 5, and refuses threads in 4.1.
      {"OMPI_MCA_osc", "sm,rdma"},
      // 4.1's "rdma" hands every operation to the btl, which aborts on all but a sum and a swap.
      {"OMPI_MCA_osc_rdma_acc_use_amo", "0"},
      // That of "sm", which takes the windows that MPI allocates within a host, is 100.
      {"OMPI_MCA_osc_rdma_priority", options.all ? "101" : "20"}};
}

}  // namespace

std::set<std::string> select_netshm(const RunOptions& options, const Plugins& plugins) {
  std::set<std::string> names{"FI_PROVIDER_PATH"};
  const auto set = [&](const Variables& variables, bool overwrite) {
    for (const auto& [name, value] : variables) {
      setenv(name.c_str(), value.c_str(), overwrite);
      names.insert(name);
    }
  };
  // "net" alone would hide the entry "shm" from a program that asks for it, as Mercury's can. But
  // without "net;shm" it would come first, and a program that names no provider would take it.
  const bool with_shm = options.name == kUsualPlugins.provider && !options.no_shm &&
                        parse_switch(setting_text("FI_NET_SHM")).value_or(true);
  set({{"FI_PROVIDER", with_shm ? "net,shm" : plugins.provider}}, true);
  if (options.no_shm) set({{"FI_NET_SHM", "0"}}, true);

  set(for_mpich(options), false);
  set(for_open_mpi(options, plugins), false);
  set({{"SHMEM_OFI_PROVIDER", plugins.provider}, {"LCI_ATTR_BACKEND", "ofi"}}, false);
  // Sandia OpenSHMEM would deal its PEs out over all entries, loopback included.
  set({{"SHMEM_OFI_DISABLE_MULTIRAIL", "1"}}, false);
  // ADIOS2 takes a provider that it does not know only when this names its domain.
  if (const auto domains = domains_of(plugins.provider); !domains.empty()) {
    set({{"FABRIC_IFACE", domains.front()}}, false);
  } else {
    fputs("netshm: this host has no entry with these settings; try `netshm doctor`\n", stderr);
  }
  return names;
}

}  // namespace netshm::tool
