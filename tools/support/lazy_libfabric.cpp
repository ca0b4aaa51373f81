// libfabric's exported functions, which load the library when the first is called. Loading it can
// take 0.2 s, as a library that it links measures the processor's clock, and `netshm run` must not
// add that to every job. Its structures only grow at their ends, and it allocates them itself, so
// the newest version of each function suits any headers.
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <string>

#include "tools/support/error.hpp"

namespace {

void* find_in_libfabric(const char* name) {
  static void* const library = dlopen("libfabric.so.1", RTLD_LAZY | RTLD_GLOBAL);
  void* function = library ? dlsym(library, name) : nullptr;
  if (function) return function;
  const char* cause = dlerror();
  throw netshm::tool::Unavailable(std::string("cannot load libfabric: ") + (cause ? cause : name));
}

}  // namespace

#define IN_LIBFABRIC(function) reinterpret_cast<decltype(&(function))>(find_in_libfabric(#function))

uint32_t fi_version() { return IN_LIBFABRIC(fi_version)(); }
const char* fi_strerror(int code) { return IN_LIBFABRIC(fi_strerror)(code); }
char* fi_tostr(const void* data, fi_type type) { return IN_LIBFABRIC(fi_tostr)(data, type); }
fi_info* fi_dupinfo(const fi_info* info) { return IN_LIBFABRIC(fi_dupinfo)(info); }
void fi_freeinfo(fi_info* info) { IN_LIBFABRIC(fi_freeinfo)(info); }
void fi_freeparams(fi_param* parameters) { IN_LIBFABRIC(fi_freeparams)(parameters); }

int fi_getparams(fi_param** parameters, int* count) {
  return IN_LIBFABRIC(fi_getparams)(parameters, count);
}

int fi_getinfo(uint32_t version, const char* node, const char* service, uint64_t flags,
               const fi_info* hints, fi_info** info) {
  return IN_LIBFABRIC(fi_getinfo)(version, node, service, flags, hints, info);
}

int fi_fabric(fi_fabric_attr* attr, fid_fabric** fabric, void* context) {
  return IN_LIBFABRIC(fi_fabric)(attr, fabric, context);
}

// The provider's code that the command links refers to these. It never calls them here, since it
// has not registered with libfabric.
extern "C" {
int fi_log_enabled() { return 0; }
void fi_log() {}
int fi_param_define() { return -FI_ENOSYS; }
}
