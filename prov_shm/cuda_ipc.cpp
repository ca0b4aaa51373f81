#include "prov_shm/cuda_ipc.hpp"

#include <list>
#include <mutex>

#include "core/base/log.hpp"
#include "core/os/background_thread.hpp"
#include "core/os/descriptor.hpp"
#include "core/settings/settings.hpp"

namespace netshm::cuda {
namespace {

/// Closes IPC handles, on a thread that lives for as long as any are left.
class Unmapper {
 public:
  struct Item {
    const ContextState* context;
    Address start;

    void close() const {
      const Current current(*context);
      driver()->close_ipc_handle(start);
    }
  };

  /// If it throws, it has done nothing.
  void add(Item item) {
    const std::lock_guard guard(mutex_);
    std::list<Item> fresh{item};
    if (items_.empty())
      BackgroundThread("netshm-unmap", Settings::from_environment().progress_cpus, [this] {
        run();
      }).detach();
    items_.splice(items_.end(), fresh);
  }
  size_t size() {
    const std::lock_guard guard(mutex_);
    return items_.size();
  }

 private:
  void run() {
    for (std::unique_lock guard(mutex_); !items_.empty(); items_.pop_front()) {
      const Item item = items_.front();
      guard.unlock();
      item.close();
      guard.lock();
    }
  }

  std::mutex mutex_;
  std::list<Item> items_;
};

}  // namespace

std::optional<IpcAddress> ipc_address_of(const void* pointer) noexcept {
  try {
    const Current current(context_of(pointer));
    Address start = 0;
    size_t size = 0;
    check(driver()->address_range(&start, &size, address_of(pointer)), "cuMemGetAddressRange");
    IpcAddress address{inspect(pointer).allocation, address_of(pointer) - start};
    check(driver()->get_ipc_handle(&address.handle, start), "cuIpcGetMemHandle");
    if (address.allocation != 0) return address;
  } catch (const std::exception& error) {
    log::info("device memory is staged through the host: {}", error.what());
  }
  return {};
}

IpcMapping::IpcMapping(const IpcHandle& handle, const void* own_memory)
    : context_(context_of(own_memory)) {
  const Current current(context_);
  Address opened = 0;
  if (const Result result = driver()->open_ipc_handle(&opened, handle, kIpcLazyPeerAccess)) {
    log::info("device memory is staged through the host: cuIpcOpenMemHandle: {}",
              driver()->name_of(result));
    return;
  }
  start_ = opened;
  Address first = 0;
  size_t size = 0;
  if (driver()->address_range(&first, &size, start_) == kSuccess) size_ = first + size - start_;
}

IpcMapping::~IpcMapping() {
  if (start_ == 0) return;
  const Unmapper::Item item{&context_, start_};
  if (!succeeds([&] { per_process<Unmapper>().add(item); })) item.close();
}

size_t IpcMapping::unmapping() { return per_process<Unmapper>().size(); }

bool IpcMapping::serves(const void* own_memory) const {
  return &context_of(own_memory) == &context_;
}

}  // namespace netshm::cuda
