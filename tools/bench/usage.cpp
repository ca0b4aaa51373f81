#include "tools/bench/usage.hpp"

#include <fmt/format.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "tools/support/error.hpp"
#include "tools/support/posix.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

/// From a line such as "Pss:   12 kB".
double bytes_in_line(const std::string& line) {
  return 1024 * std::stod(line.substr(line.find(':') + 1));
}

}  // namespace

double heap_bytes() {
#if __GLIBC_PREREQ(2, 33)
  const struct mallinfo2 info = mallinfo2();
  return static_cast<double>(info.uordblks + info.hblkhd);
#else
  const struct mallinfo info = mallinfo();  // it is right up to 4 GiB
  return static_cast<unsigned>(info.uordblks) + static_cast<unsigned>(info.hblkhd);
#endif
}

double resident_bytes() {
  // Unlike /proc/self/status, this counts pages when it is read.
  for (const std::string& line : split(read_if_present("/proc/self/smaps_rollup"), '\n')) {
    if (line.starts_with("Anonymous:")) return bytes_in_line(line);
  }
  throw Unavailable("/proc/self/smaps_rollup cannot be read");
}

Seconds processor_time() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

double open_descriptors() {
  const std::filesystem::directory_iterator descriptors("/proc/self/fd");
  return static_cast<double>(std::distance(descriptors, {}) - 1);  // one is the iterator's
}

SharedMappings SharedMappings::now() {
  SharedMappings mappings;
  bool shared = false;
  for (const std::string& line : split(read_if_present("/proc/self/smaps"), '\n')) {
    const auto words = split(line, ' ');
    if (!words[0].ends_with(':')) {  // "START-END rw-s OFFSET DEVICE INODE PATH"
      shared = words.size() > 5 &&
               (words[5].starts_with("/memfd:") || words[5].starts_with("/dev/shm/"));
      if (!shared) continue;
      const auto ends = split(words[0], '-');
      const uintptr_t start = std::stoull(ends[0], nullptr, 16);
      mappings.ranges.emplace_back(reinterpret_cast<std::byte*>(start),
                                   std::stoull(ends[1], nullptr, 16) - start);
    } else if (shared && words[0] == "Pss:") {
      mappings.proportional_bytes += bytes_in_line(line);
    }
  }
  return mappings;
}

double SharedMappings::resident_bytes() const {
  const size_t page = sysconf(_SC_PAGESIZE);
  size_t pages = 0;
  for (const auto range : ranges) {
    std::vector<unsigned char> present(range.size() / page);
    check_errno(mincore(range.data(), range.size(), present.data()), "mincore");
    pages += std::count_if(present.begin(), present.end(), [](auto flags) { return flags & 1; });
  }
  return static_cast<double>(pages * page);
}

InterfaceBytes InterfaceBytes::of(const std::string& interface) {
  for (std::string line : split(read_if_present("/proc/self/net/dev"), '\n')) {
    std::replace(line.begin(), line.end(), ':', ' ');
    const auto words = split(line, ' ');
    if (words.size() > 9 && words[0] == interface)
      return {std::stod(words[1]), std::stod(words[9])};
  }
  throw Unavailable(fmt::format("{} is not an interface with counters", interface));
}

}  // namespace netshm::tool
