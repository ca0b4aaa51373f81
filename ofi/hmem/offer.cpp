#include "ofi/hmem/offer.hpp"

#include <link.h>

#include <algorithm>

#include "core/base/log.hpp"
#include "core/hmem/cuda.hpp"
#include "core/settings/spellings.hpp"

namespace netshm::hmem {
namespace {

// How the file names of the runtimes of ROCm, Level Zero, Neuron and SynapseAI begin.
constexpr std::array<std::string_view, 4> kOtherRuntimes = {"libhsa-runtime64", "libze_loader",
                                                            "libnrt.so", "libSynapse.so"};

/// One of kOtherRuntimes that this process has loaded; empty if there is none.
std::string_view other_runtime() {
  std::string_view found;
  const auto visit = [](dl_phdr_info* library, size_t /*size*/, void* out) {
    const std::string_view path = library->dlpi_name;
    const std::string_view name = path.substr(path.rfind('/') + 1);
    for (const std::string_view runtime : kOtherRuntimes) {
      if (name.starts_with(runtime)) *static_cast<std::string_view*>(out) = runtime;
    }
    return 0;
  };
  dl_iterate_phdr(visit, &found);
  return found;
}

/// Whether a list such as "system;cuda" has CUDA, and no other vendor.
bool names_cuda_alone(std::string_view ifaces) {
  bool has_cuda = false;
  for (size_t start = 0, end = 0; start < ifaces.size(); start = end + 1) {
    end = std::min(ifaces.find_first_of(";,", start), ifaces.size());
    const std::string_view iface = trimmed(ifaces.substr(start, end - start));
    if (!is_one_of(iface, {"cuda", "system", ""})) return false;
    has_cuda |= is_one_of(iface, {"cuda"});
  }
  return has_cuda;
}

}  // namespace

std::optional<std::string> obstacle() {
  // With libfabric's own variable, the user says whose memory the job has.
  if (const std::string_view ifaces = setting_text("FI_HMEM"); !ifaces.empty()) {
    if (!names_cuda_alone(ifaces)) return text("FI_HMEM={} does not name CUDA alone", ifaces);
  } else if (const std::string_view runtime = other_runtime(); !runtime.empty()) {
    return text("{} is loaded (set FI_HMEM=cuda if all device memory is CUDA's)", runtime);
  }
  if (!cuda::driver()) return "there is no driver of CUDA 12.1 or later";
  return {};
}

bool is_offered_unasked() { return cuda::is_loaded() && !obstacle(); }

}  // namespace netshm::hmem
