#include "prov_shm/shared_file.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include "core/os/memory_map.hpp"

namespace netshm::test {
namespace {

// Nothing touches the pages, so the system need have none.
TEST(SharedFile, OfHugePagesIsMappedAndUnmappedByItsOwnPages) {
  const Descriptor file(memfd_create("test", MFD_HUGETLB));
  ASSERT_TRUE(file) << "this kernel has no hugetlbfs";
  const size_t page = shm::page_size_of(file);
  void* second =
      mmap(nullptr, page, PROT_READ, MAP_SHARED | MAP_NORESERVE, file.get(), off_t(page));
  ASSERT_NE(second, MAP_FAILED);
  EXPECT_EQ(munmap(second, page), 0);
  EXPECT_EQ(shm::page_size_of(make_sealed_file("test", 1)), page_size());
}

}  // namespace
}  // namespace netshm::test
