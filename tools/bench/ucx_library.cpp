#include "tools/bench/ucx_library.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <cstdlib>

#include "tools/support/error.hpp"

namespace netshm::tool {
namespace {

template <class Function>
void find_ucx_function(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (!function) throw Unavailable(fmt::format("this UCX has no {}", name));
}

}  // namespace

UcxLibrary UcxLibrary::load() {
  setenv("UCX_TLS", "sm,self", /*overwrite=*/1);  // it would pick the machine's own interface
  // UCX's hooks on memory and signals would also affect the other contenders in this process.
  setenv("UCX_MEM_EVENTS", "no", /*overwrite=*/0);
  setenv("UCX_ERROR_SIGNALS", "", /*overwrite=*/0);
  setenv("UCX_LOG_FILE", "stderr", /*overwrite=*/0);  // the results go to stdout

  void* library = dlopen("libucp.so.0", RTLD_NOW);
  if (!library) throw Unavailable(dlerror());
  UcxLibrary ucx;
#define NETSHM_UCX_FIND(name) find_ucx_function(library, #name, ucx.name);
  NETSHM_UCX_FUNCTIONS(NETSHM_UCX_FIND)
#undef NETSHM_UCX_FIND
  return ucx;
}

void UcxLibrary::check(ucs_status_t status, std::string_view what) const {
  if (status == UCS_OK) return;
  throw std::runtime_error(fmt::format("{}: {}", what, ucs_status_string(status)));
}

}  // namespace netshm::tool
