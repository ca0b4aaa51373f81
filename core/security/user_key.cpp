#include "core/security/user_key.hpp"

#include <fcntl.h>
#include <pwd.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>

#include "core/settings/spellings.hpp"

namespace netshm::user_key {
namespace {

constexpr size_t kLongestKeyFile = 4096;

[[noreturn]] void throw_errno(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), what);
}

std::string home_folder() {
  if (const char* home = std::getenv("HOME"); home && *home) return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  getpwuid_r(geteuid(), &entry, strings.data(), strings.size(), &found);
  return found ? found->pw_dir : "";
}

/// The file appears whole or not at all, and of several processes that race, the first wins.
void create(const std::string& path) {
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  mkdir(folder.parent_path().c_str(), S_IRWXU);
  mkdir(folder.c_str(), S_IRWXU);
  const std::string line = generate() + '\n';
  std::string draft = path + ".XXXXXX";
  const int file = mkostemp(draft.data(), O_CLOEXEC);
  if (file < 0) throw_errno("cannot create " + path);
  errno = ENOSPC;  // a short write sets no errno, and means that the disk is full
  const bool made = write(file, line.data(), line.size()) == std::ssize(line) && fsync(file) == 0 &&
                    (link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST);
  const int error = errno;
  close(file);
  unlink(draft.c_str());
  if (!made) throw std::system_error(error, std::generic_category(), "cannot create " + path);
}

}  // namespace

std::string path() {
  const char* configuration = std::getenv("XDG_CONFIG_HOME");
  if (configuration && *configuration == '/') return configuration + std::string("/netshm/key");
  const std::string home = home_folder();
  return home.empty() ? "" : home + "/.config/netshm/key";
}

std::string generate() {
  std::array<unsigned char, 32> random{};
  if (getrandom(random.data(), random.size(), 0) < 0) throw_errno("getrandom");
  std::string key;
  for (const unsigned byte : random) {
    for (const unsigned digit : {byte >> 4, byte & 15}) key += "0123456789abcdef"[digit];
  }
  return key;
}

std::string read(const std::string& path) {
  if (path.empty()) throw std::runtime_error("this user has no home folder");
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) throw_errno("cannot read " + path);
  if (!S_ISREG(status.st_mode) || status.st_uid != geteuid()) {
    throw std::runtime_error(path + " is not a file of this user's");
  }
  if (status.st_mode & (S_IRWXG | S_IRWXO)) {
    throw std::runtime_error(path + " is open to other users: run chmod 600 on it");
  }
  const std::unique_ptr<FILE, int (*)(FILE*)> file(fopen(path.c_str(), "re"), fclose);
  if (!file) throw_errno("cannot read " + path);
  std::string content(kLongestKeyFile, '\0');
  content.resize(fread(content.data(), 1, content.size(), file.get()));
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (content.starts_with(kByteOrderMark)) content.erase(0, kByteOrderMark.size());
  const std::string_view key = unquoted(content);
  if (key.empty()) throw std::runtime_error(path + " is empty: remove it, and a new key is made");
  return std::string(key);
}

std::string read_or_create(const std::string& path) {
  if (!path.empty() && access(path.c_str(), F_OK) != 0) create(path);
  return read(path);
}

}  // namespace netshm::user_key
