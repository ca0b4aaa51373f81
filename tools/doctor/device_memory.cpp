#include "tools/doctor/device_memory.hpp"

#include "tools/doctor/provider.hpp"
#include "tools/support/gpu.hpp"
#include "tools/support/posix.hpp"

namespace netshm::tool {

Findings examine_device_memory() {
  const char* topic = "device memory";
  // The first letter tells a GPU's name (+) from a fault (!) and from having no driver at all (-).
  const std::string answer = answer_of_child([]() -> std::string {
    if (!dlopen(cuda::Api::kLibrary, RTLD_LAZY)) return "-";
    try {
      return "+" + Gpu::get().name();
    } catch (const std::runtime_error& error) {
      return std::string("!") + error.what();
    }
  });
  if (answer[0] == '-') {
    return {Finding::ok(
        topic, "no CUDA driver, so FI_HMEM is granted only with FI_NET_HMEM_OVERRIDE=yes")};
  }
  if (answer[0] == '!') {
    return {Finding::warning(topic, answer.substr(1), "nvidia-smi, and CUDA_VISIBLE_DEVICES")};
  }
  Findings findings = examine_traffic({"shm,memory=cuda", "net,memory=cuda"});
  findings.insert(findings.begin(), Finding::ok(topic, "CUDA on " + answer.substr(1)));
  return findings;
}

}  // namespace netshm::tool
