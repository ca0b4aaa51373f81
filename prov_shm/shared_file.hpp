// Finding the file behind a region. Without privilege, that needs a name or an open descriptor.
#pragma once

#include <optional>

#include "core/bytes.hpp"
#include "core/descriptor.hpp"

namespace netshm::shm {

struct SharedFile {
  Descriptor file;
  MutableBytes part;  // of the region: the longest run of it that the file holds
  uint64_t offset;    // of that part in the file
};

/// Unless `may_shrink`, only a memfd will do, and it is sealed. If there is none, the log says why.
std::optional<SharedFile> find_shared_file(MutableBytes region, bool writable, bool may_shrink);

/// Whether a mapping of the file's present size can never raise SIGBUS.
bool cannot_shrink(const Descriptor& file);
/// 0 for anything but a regular file.
uint64_t size_of_file(const Descriptor& file);
/// A mapping of it must start and end at multiples of this.
size_t page_size_of(const Descriptor& file);

}  // namespace netshm::shm
