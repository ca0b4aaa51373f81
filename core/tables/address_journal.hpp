#pragma once

#include <functional>
#include <string>

#include "core/os/descriptor.hpp"
#include "core/tables/address.hpp"

namespace netshm {

/// What makes a named address vector shared: a file of insertions and removals, which each process
/// replays into its own table. Tables number deterministically, so all agree. The file is private
/// to the user, holds at most 16 Mi changes, and goes when its last user closes. Not thread-safe.
///
/// replay() runs under a context's lock, so neither it nor append() may wait for another process.
/// They need no file lock: the kernel orders appends, and a file's size covers only whole writes.
class AddressJournal {
 public:
  struct Change {
    bool insertion;
    Address address;
  };

  AddressJournal(const std::string& name, size_t address_length, bool read_only);
  AddressJournal(const AddressJournal&) = delete;
  AddressJournal& operator=(const AddressJournal&) = delete;
  ~AddressJournal();

  /// Passes on the changes that it has not passed on before.
  void replay(const std::function<void(const Change&)>& apply);
  void append(const Change& change);

 private:
  bool try_lock(off_t byte, short type) const;
  /// Waits a bounded time for the lock under which the file is set up or removed.
  bool lock_file() const;
  void open_file(bool read_only);

  std::string path_;
  size_t address_length_;
  Descriptor file_;
  off_t replayed_ = 0;
};

}  // namespace netshm
