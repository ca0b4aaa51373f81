#include "fabtests/faults/process.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>

#include "fabtests/support/fabtest.hpp"

namespace fabtest {
namespace {

size_t entries_in(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

sock_filter load(uint32_t offset) { return BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset); }
sock_filter answer(uint32_t action) { return BPF_STMT(BPF_RET | BPF_K, action); }
sock_filter skip_unless(uint16_t test, uint32_t value, uint8_t instructions) {
  return BPF_JUMP(BPF_JMP | test | BPF_K, value, 0, instructions);
}

void install_filter(std::vector<sock_filter> filter) {
  filter.push_back(answer(SECCOMP_RET_ALLOW));
  sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) != 0) {
    throw Failure("cannot install a seccomp filter");
  }
}

}  // namespace

Holdings Holdings::now() {
  size_t shared = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string range, mode, rest; maps >> range >> mode && std::getline(maps, rest);) {
    shared += mode.ends_with('s');
  }
  maps.close();
  return {entries_in("/proc/self/fd"), entries_in("/proc/self/task"), shared};
}

std::ostream& operator<<(std::ostream& out, const Holdings& holdings) {
  return out << holdings.descriptors << " descriptors, " << holdings.threads << " threads, "
             << holdings.shared_mappings << " shared mappings";
}

void allow_many_descriptors() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

size_t resident_bytes() {
  size_t mapped = 0;
  size_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * getpagesize();
}

std::string dump_of_this_process() {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::string name = "netshm-inspect." + std::to_string(getpid());
  const size_t size = offsetof(sockaddr_un, sun_path) + 1 + name.copy(address.sun_path + 1, 100);
  const int fd = socket(AF_UNIX, SOCK_STREAM, 0);
  const timeval patience{.tv_sec = scaled(3s) / 1s};
  setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  std::array<char, 1024> start{};
  if (connect(fd, reinterpret_cast<sockaddr*>(&address), size) == 0 && write(fd, "d", 1) == 1) {
    recv(fd, start.data(), start.size() - 1, 0);
  }
  close(fd);
  return start.data();
}

void refuse_system_calls(std::initializer_list<int> numbers, int error) {
  std::vector filter{load(offsetof(seccomp_data, nr))};
  for (const int number : numbers) {
    filter.push_back(skip_unless(BPF_JEQ, number, 1));
    filter.push_back(answer(SECCOMP_RET_ERRNO | error));
  }
  install_filter(filter);
}

void refuse_shared_mappings() {
  constexpr uint32_t kLowHalf = std::endian::native == std::endian::little ? 0 : 4;
  install_filter({load(offsetof(seccomp_data, nr)), skip_unless(BPF_JEQ, SYS_mmap, 3),
                  load(offsetof(seccomp_data, args[3]) + kLowHalf),
                  skip_unless(BPF_JSET, MAP_SHARED, 1), answer(SECCOMP_RET_ERRNO | ENOMEM)});
}

void enter_user_namespace() {
  const uid_t outside = geteuid();
  if (unshare(CLONE_NEWUSER) != 0) throw Skip("this machine does not allow user namespaces");
  std::ofstream("/proc/self/uid_map") << "4321 " << outside << " 1";
}

void run_in_pid_namespace(const std::function<void()>& body) {
  if (unshare(CLONE_NEWPID) != 0) throw Failure("cannot create a pid namespace");
  fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      body();
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    fflush(nullptr);
    _exit(testing::Test::HasFailure());
  }
  int status = -1;
  waitpid(child, &status, 0);
  // This process can start no other now, not even the one that looks for leaks at exit.
  _exit(status != 0);
}

std::string log_of(const char* level, const std::function<void()>& body) {
  const Setting logging("FI_LOG_LEVEL", level);
  testing::internal::CaptureStderr();
  try {
    body();
  } catch (const std::exception& error) {
    throw Failure(error.what() + ("\n" + testing::internal::GetCapturedStderr()));
  }
  return testing::internal::GetCapturedStderr();
}

Setting::Setting(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
Setting::~Setting() { unsetenv(name_); }

}  // namespace fabtest
