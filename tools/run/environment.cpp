#include "tools/run/environment.hpp"

#include "core/settings/spellings.hpp"
#include "tools/run/command_line.hpp"
#include "tools/run/open_mpi.hpp"
#include "tools/support/first_domain.hpp"

namespace netshm::tool {
namespace {

using Variables = std::vector<std::pair<std::string, std::string>>;

/// Also for its descendants, MVAPICH and Intel MPI.
Variables for_mpich(const RunOptions& options, const std::string& folder) {
  Variables variables{{"MPIR_CVAR_CH4_NETMOD", "ofi"}};
  if (const std::string loader = intel_loader_beside(folder); !loader.empty()) {
    variables.emplace_back("I_MPI_OFI_LIBRARY", loader);
  }
  // MPICH injects what it can. For any longer message it asks for delivery, and so waits for the
  // receiver's acknowledgement.
  if (involves_mpich(options.command)) {
    variables.emplace_back("FI_NET_INJECT_SIZE", "64K");
    variables.emplace_back("FI_SHM_INJECT_SIZE", "64K");
    // It injects for an MPI_Isend too, which must not wait for its receive.
    if (setting_text("FI_NET_SEND_LIMIT").empty())
      variables.emplace_back("FI_NET_STALL_LIMIT", "1G");
  }
  if (!options.all) return variables;
  // This makes each rank a node of its own, and so ends shared windows and MPI_COMM_TYPE_SHARED.
  variables.emplace_back("MPIR_CVAR_NOLOCAL", "1");
  variables.emplace_back("I_MPI_FABRICS", "ofi");
  return variables;
}

Variables for_open_mpi(const RunOptions& options, const Plugins& plugins) {
  auto [variables, notice] = choose_open_mpi_components(options);
  if (!notice.empty()) fprintf(stderr, "netshm: %s\n", notice.c_str());
  // Its default list of providers to leave out has "net", "shm" and "tcp".
  variables.emplace_back("opal_common_ofi_provider_include", plugins.provider);
  for (auto& [name, value] : variables) name.insert(0, "OMPI_MCA_");
  return variables;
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

  set(for_mpich(options, offer_plugins(plugins)), false);
  set(for_open_mpi(options, plugins), false);
  set({{"SHMEM_OFI_PROVIDER", plugins.provider}, {"LCI_ATTR_BACKEND", "ofi"}}, false);
  // Sandia OpenSHMEM would deal its PEs out over all entries, loopback included.
  set({{"SHMEM_OFI_DISABLE_MULTIRAIL", "1"}}, false);
  // ADIOS2 takes a provider that it does not know only when this names its domain.
  try {
    set({{"FABRIC_IFACE", first_domain()}}, false);
  } catch (const std::runtime_error&) {  // the ranks will tell of it, if it is so on their hosts
  }
  return names;
}

}  // namespace netshm::tool
