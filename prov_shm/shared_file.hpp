// The file behind a region, as a target and an initiator find it.
//
// Closing any descriptor of a file releases all of that process's fcntl locks on it. So where the
// application has a descriptor, both sides borrow that one, and neither makes another.
#pragma once

#include <optional>

#include "core/settings/settings.hpp"
#include "core/tables/region_table.hpp"
#include "prov_shm/control.hpp"

namespace netshm::shm {

struct SharedFile {
  Descriptor file;
  FileId id;
  MutableBytes part;  // the longest run of the region that the file holds
  uint64_t offset;    // of that part in the file
};

/// The file through which peers may map the region. If there is none, the log says why.
std::optional<SharedFile> find_shared_file(const MrEntry& region, MappedFiles setting);

/// One of the application's descriptors of the file. Gives nullopt if there is none, and an empty
/// Descriptor if none has the access that the mapping needs. The application may close it at any
/// time, so check id_of() after using it. Throws where there is no /proc.
std::optional<Descriptor> borrow_descriptor(FileId id, bool writable);

/// Zeros for anything but a regular file.
FileId id_of(const Descriptor& file);
/// Whether it is a memfd of ordinary pages that is sealed against shrinking.
bool cannot_shrink(const Descriptor& file);
/// 0 for anything but a regular file.
uint64_t size_of_file(const Descriptor& file);
/// A mapping of the file must start and end at multiples of this.
size_t page_size_of(const Descriptor& file);

}  // namespace netshm::shm
