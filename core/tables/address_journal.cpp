#include "core/tables/address_journal.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "core/base/abi.hpp"
#include "core/base/clock.hpp"
#include "core/base/log.hpp"

namespace netshm {
namespace {

// Two bytes of the file serve as locks, which the kernel releases if a process is killed. A process
// holds the first while it sets up or removes the file, and every user shares the second.
constexpr off_t kSetUpByte = 0;
constexpr off_t kUsersByte = 1;

constexpr Duration kLongestWaitForLock = 2s;

// No record crosses a page, so a full file system cannot take a part of one.
constexpr size_t kRecordSize = 128;

struct JournalHeader {
  uint32_t version = 3;
  uint32_t address_length = 0;
  std::array<std::byte, kRecordSize - 8> unused{};
  bool operator==(const JournalHeader&) const = default;
};

struct JournalRecord {
  Token token;
  uint8_t insertion;
  uint8_t size;
  std::array<std::byte, kRecordSize - sizeof token - 2> address;
};
static_assert(Address::kCapacity <= sizeof JournalRecord::address);

constexpr off_t kLargestJournal = off_t{sizeof(JournalRecord)} << 24;

struct stat status_of(const Descriptor& file) {
  struct stat status {};
  checked(fstat(file.get(), &status), "fstat");
  return status;
}

}  // namespace

bool AddressJournal::try_lock(off_t byte, short type) const {
  flock range{.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  return fcntl(file_.get(), F_OFD_SETLK, &range) == 0;
}

bool AddressJournal::lock_file() const {
  Patience patience(Clock::now());
  while (!try_lock(kSetUpByte, F_WRLCK)) {
    if (patience.waited(Clock::now(), 10ms) > kLongestWaitForLock) return false;
    std::this_thread::sleep_for(200us);
  }
  return true;
}

AddressJournal::AddressJournal(const std::string& name, size_t address_length, bool read_only)
    : path_(text("/netshm-av-{}-{}", geteuid(), name)), address_length_(address_length) {
  std::replace(path_.begin() + 1, path_.end(), '/', '_');
  open_file(read_only);
  const JournalHeader ours{.address_length = static_cast<uint32_t>(address_length)};
  if (try_lock(kUsersByte, F_WRLCK)) {  // new, or left behind by killed processes
    if (read_only) {
      shm_unlink(path_.c_str());
      fail(FI_ENOENT, "no process has the address vector \"{}\" open", name);
    }
    checked(ftruncate(file_.get(), 0), "ftruncate");
    checked(write(file_.get(), &ours, sizeof ours), "writing a named address vector");
  }
  try_lock(kUsersByte, F_RDLCK);  // cannot fail while we hold the set-up lock
  JournalHeader theirs;
  if (pread(file_.get(), &theirs, sizeof theirs, 0) != sizeof theirs || theirs != ours) {
    fail(FI_EINVAL, "the address vector \"{}\" has another version or address format", name);
  }
  replayed_ = sizeof ours;
  try_lock(kSetUpByte, F_UNLCK);
}

// Returns with the set-up lock held. It tries again if the last user has removed the file between
// our opening and locking it.
void AddressJournal::open_file(bool read_only) {
  for (;;) {
    const int flags = O_RDWR | O_APPEND | O_CLOEXEC | (read_only ? 0 : O_CREAT);
    file_ = Descriptor::open(
        [&] { return checked(shm_open(path_.c_str(), flags, 0600), "a named address vector"); });
    if (status_of(file_).st_uid != geteuid()) fail(FI_EACCES, "{} is another user's", path_);
    if (!lock_file()) fail(FI_EBUSY, "a stopped process is opening or closing {}", path_);
    if (status_of(file_).st_nlink > 0) return;
  }
}

AddressJournal::~AddressJournal() {
  if (lock_file() && try_lock(kUsersByte, F_WRLCK)) shm_unlink(path_.c_str());
}

void AddressJournal::replay(const std::function<void(const Change&)>& apply) {
  JournalRecord record{};
  while (uncancellably(pread, file_.get(), &record, sizeof record, replayed_) == sizeof record) {
    if (record.size > address_length_) fail(FI_EIO, "{} is damaged", path_);
    apply({record.insertion != 0,
           Address({record.address.data(), record.size}).with_token(record.token)});
    replayed_ += sizeof record;
  }
}

void AddressJournal::append(const Change& change) {
  JournalRecord record{
      change.address.token(), change.insertion, static_cast<uint8_t>(change.address.size()), {}};
  copy_bytes(record.address.data(), change.address.bytes());
  if (replayed_ > kLargestJournal || write(file_.get(), &record, sizeof record) != sizeof record) {
    fail(FI_ENOSPC, "{} has no room for another change", path_);
  }
}

}  // namespace netshm
