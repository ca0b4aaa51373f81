#include "tools/doctor/machine.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "core/os/kernel_abi.hpp"
#include "core/settings/spellings.hpp"
#include "tools/support/posix.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

std::string first_line_of(const std::string& path) {
  const std::string text = read_if_present(path);
  return text.substr(0, text.find('\n'));
}

std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder) {
  std::error_code absent;
  std::vector<std::filesystem::path> entries(std::filesystem::directory_iterator(folder, absent),
                                             {});
  std::sort(entries.begin(), entries.end());
  return entries;
}

rlim_t soft_limit(auto resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

/// It asks a socket, because a container may hide the sysctls.
Finding socket_buffers() {
  constexpr int kEnough = 4 << 20;
  const Fd probe(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
  const auto largest = [&](int option) {
    int bytes = 1 << 29;
    socklen_t length = sizeof bytes;
    setsockopt(probe.get(), SOL_SOCKET, option, &bytes, length);
    getsockopt(probe.get(), SOL_SOCKET, option, &bytes, &length);
    return bytes / 2;  // the kernel doubles what it grants, for its own bookkeeping
  };
  const int receive = largest(SO_RCVBUF);
  const int send = largest(SO_SNDBUF);
  const std::string fact =
      fmt::format("up to {} to receive and {} to send", format_size(receive), format_size(send));
  if (std::min(receive, send) >= kEnough) return Finding::ok("socket buffers", fact);
  return Finding::warning("socket buffers", fact + ", which limits bandwidth between hosts",
                          fmt::format("sysctl -w net.core.rmem_max={} net.core.wmem_max={}",
                                      std::max(receive, kEnough), std::max(send, kEnough)));
}

Finding udp_offloads() {
  const Fd probe(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
  const auto accepts = [&](int option, int value) {
    return setsockopt(probe.get(), SOL_UDP, option, &value, sizeof value) == 0;
  };
  if (accepts(UDP_SEGMENT, 1200) && accepts(UDP_GRO, 1)) {
    return Finding::ok("offloads", "the kernel has UDP_SEGMENT and UDP_GRO");
  }
  return Finding::warning("offloads", "no UDP_SEGMENT or no UDP_GRO, so large messages are slower",
                          "use Linux 5.0 or later, outside a sandbox that emulates the network");
}

Finding shared_memory() {
  const int fd = memfd_create("netshm-doctor", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (fd < 0) {
    return Finding::warning(
        "shared memory",
        fmt::format("memfd_create: {}, so all traffic takes the NIC", strerror(errno)),
        "allow memfd_create in the container's seccomp profile");
  }
  close(fd);
  return Finding::ok("shared memory", "memfd_create works, and /dev/shm is not needed");
}

/// Ranks are siblings, and Yama may refuse them what it allows a parent. Returns an exit code.
int copy_between_siblings(bool names_tracer) {
  int word = 0;
  const auto ready = socket_pair();
  const Child source([&] {
    if (names_tracer) prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    return write(ready.second.get(), "", 1) == 1 ? pause() : 1;
  });
  Child reader([&] {
    if (!ready.first.readable_by(after(Seconds(10)))) return ETIMEDOUT;
    const iovec span{&word, sizeof word};
    return process_vm_readv(source.pid(), &span, 1, &span, 1, 0) < 0 ? errno : 0;
  });
  reader.wait();
  return reader.exit_code();
}

Finding cross_process_copy() {
  const int error = copy_between_siblings(false);
  if (error == 0) return Finding::ok("single copy", "siblings may use process_vm_readv");
  const std::string fact = fmt::format("process_vm_readv: {}, so large messages are copied twice",
                                       error < 128 ? strerror(error) : "the caller is killed");
  if (copy_between_siblings(true) == 0) {
    if (parse_switch(setting_text("FI_SHM_PTRACER")).value_or(false))
      return Finding::ok("single copy", "siblings may use process_vm_readv, by FI_SHM_PTRACER");
    return Finding::warning(
        "single copy", fact,
        "export FI_SHM_PTRACER=yes, which lets your other processes trace the job");
  }
  const std::string scope = first_line_of("/proc/sys/kernel/yama/ptrace_scope");
  return Finding::warning(
      "single copy", fact,
      scope.empty() || scope == "0" || scope == "1"
          ? "give the container CAP_SYS_PTRACE, or allow the call in seccomp"
          : "sysctl -w kernel.yama.ptrace_scope=1, and export FI_SHM_PTRACER=yes");
}

Finding descriptor_limit() {
  const rlim_t limit = soft_limit(RLIMIT_NOFILE);
  const std::string fact = fmt::format("a limit of {}", limit);
  if (limit >= 1024) return Finding::ok("descriptors", fact);
  return Finding::warning("descriptors",
                          fact + "; local peers that would need more than half of it take the NIC",
                          "ulimit -n 1024");
}

Finding verbs_devices() {
  std::vector<std::string> ports;
  bool active = false;
  for (const auto& device : entries_of("/sys/class/infiniband")) {
    for (const auto& port : entries_of(device / "ports")) {
      const std::string state = first_line_of(port / "state");  // "4: ACTIVE"
      active |= state.ends_with("ACTIVE");
      ports.push_back(fmt::format("{} port {} is {}", device.filename().string(),
                                  port.filename().string(), state.substr(state.find(' ') + 1)));
    }
  }
  if (ports.empty()) return Finding::ok("verbs", "no device, so the NIC path is UDP");
  const std::string fact = fmt::to_string(fmt::join(ports, ", "));
  if (!active) return Finding::warning("verbs", fact, "check the cable and the subnet manager");
  if (entries_of("/dev/infiniband").empty()) {
    return Finding::warning("verbs", fact + ", but /dev/infiniband is empty",
                            "modprobe ib_uverbs, or pass the devices into the container");
  }
  if (const rlim_t locked = soft_limit(RLIMIT_MEMLOCK); locked < (64 << 20) && geteuid() != 0) {
    return Finding::warning("verbs",
                            fmt::format("{}, but only {} may be locked", fact, format_size(locked)),
                            "ulimit -l unlimited");
  }
  return Finding::ok("verbs", fact);
}

Finding numa_nodes() {
  const std::string nodes = first_line_of("/sys/devices/system/node/online");
  if (nodes.find_first_of(",-") == std::string::npos) return Finding::ok("NUMA", "a single node");
  return Finding::ok(
      "NUMA", fmt::format("nodes {}; pin each rank, so that it stays near its queue", nodes));
}

}  // namespace

Findings examine_machine() {
  return {socket_buffers(),   udp_offloads(),  shared_memory(), cross_process_copy(),
          descriptor_limit(), verbs_devices(), numa_nodes()};
}

}  // namespace netshm::tool
