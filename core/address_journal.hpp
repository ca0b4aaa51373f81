#pragma once

#include <functional>
#include <string>

#include "core/address.hpp"
#include "core/descriptor.hpp"

namespace netshm {

/// What makes a named address vector shared: a file of insertions and removals, which each process
/// replays into its own table. As a table numbers deterministically, all agree. The file is private
/// to the user, holds at most 16 Mi changes, and goes when its last user closes. Not thread-safe.
class AddressJournal {
 public:
  struct Change {
    bool insertion;
    Address address;
  };

  /// Keeps other processes from writing while it lives.
  class [[nodiscard]] FileLock {
   public:
    explicit FileLock(const AddressJournal* journal);
    FileLock(const FileLock&) = delete;
    FileLock& operator=(const FileLock&) = delete;
    ~FileLock();

   private:
    const AddressJournal* journal_;
  };

  AddressJournal(const std::string& name, size_t address_length, bool read_only);
  AddressJournal(const AddressJournal&) = delete;
  AddressJournal& operator=(const AddressJournal&) = delete;
  ~AddressJournal();

  /// Passes on the changes that it has not passed on before. The caller has the FileLock.
  void replay(const std::function<void(const Change&)>& apply);
  /// The caller has the FileLock.
  void append(const Change& change);

 private:
  bool lock(off_t byte, short type, bool wait) const;
  void open_file(bool read_only);

  std::string path_;
  size_t address_length_;
  Descriptor file_;
  off_t replayed_ = 0;
};

}  // namespace netshm
