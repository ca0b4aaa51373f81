// libnetshm-intel.so, for Intel MPI to load as its libfabric: I_MPI_OFI_LIBRARY names it.
//
// Intel's set-up script replaces FI_PROVIDER_PATH, often inside the job's own script. Its libfabric
// reads only the first folder there, and drops `net;shm` when FI_PROVIDER is set. This library is
// loaded after any script and before libfabric starts, which is the moment to correct both
// variables. It defines no call of libfabric's: Intel MPI finds those in the libfabric that this
// library is linked to.
#include <dlfcn.h>

#include <cstdlib>
#include <string>

namespace {

[[gnu::constructor]] void choose_netshm() {
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(choose_netshm), &self) == 0) return;
  std::string path = self.dli_fname;
  path.replace(path.rfind('/') + 1, std::string::npos, "libfabric-netshm");
  if (const char* others = getenv("FI_PROVIDER_PATH")) path.append(":").append(others);
  setenv("FI_PROVIDER_PATH", path.c_str(), 1);
  setenv("FI_PROVIDER", "netshm", 1);
}

}  // namespace
