#include "core/hmem/cuda.hpp"

#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "core/base/log.hpp"
#include "core/os/descriptor.hpp"

namespace netshm::cuda {

/// Our streams in one of the application's contexts. They are never destroyed, because the
/// application may destroy the context first, and they go with it.
struct ContextState {
  explicit ContextState(ContextHandle context) : handle(context) {}

  const ContextHandle handle;
  std::vector<StreamHandle> idle_streams;
  std::atomic<bool> early_copies_done = false;  // copies begun before CU_CTX_SYNC_MEMOPS was set
};

namespace {

constexpr int kMostDevices = 256;

struct Contexts {
  std::mutex mutex;                                  // also guards each state's streams
  std::map<unsigned long long, ContextState> by_id;  // unlike a handle, an id is never used again
  std::map<int, ContextHandle> primary;
};

ContextState& state_of(ContextHandle handle) {
  unsigned long long id = 0;
  check(driver()->context_id(handle, &id), "cuCtxGetId");
  auto& contexts = per_process<Contexts>();
  const std::lock_guard guard(contexts.mutex);
  return contexts.by_id.try_emplace(id, handle).first->second;
}

ContextHandle primary_context(int ordinal) {
  auto& contexts = per_process<Contexts>();
  const std::lock_guard guard(contexts.mutex);
  if (const auto known = contexts.primary.find(ordinal); known != contexts.primary.end())
    return known->second;
  int device = 0;
  ContextHandle handle = nullptr;
  check(driver()->device(&device, ordinal), "cuDeviceGet");
  check(driver()->retain_primary_context(&handle, device), "cuDevicePrimaryCtxRetain");
  return contexts.primary[ordinal] = handle;
}

/// The first device that may read and write this memory of cuMemMap's.
std::optional<int> device_with_access(const void* pointer) {
  unsigned long long access = 0;
  // The loop ends at once for other memory, and otherwise at the first ordinal that is no device.
  for (Location device{kLocationDevice, 0};
       device.id < kMostDevices &&
       driver()->access(&access, &device, address_of(pointer)) == kSuccess;
       ++device.id) {
    if (access == kAccessReadWrite) return device.id;
  }
  return {};
}

/// Returns false for memory that does not take the attribute, such as cuMemMap's. Setting it waits
/// for the copies that are under way.
bool set_sync_memops(const ContextState& context, const void* pointer) {
  const Current current(context);
  const unsigned yes = 1;
  return driver()->set_pointer_attribute(&yes, kPointerSyncMemops, address_of(pointer)) == kSuccess;
}

/// Makes every copy in a context synchronous. Setting the context's flag does not wait for the
/// copies that are under way, so we wait for them here.
void set_sync_memops(ContextState& context) {
  const Current current(context);
  current.require();
  unsigned flags = 0;
  check(driver()->context_flags(&flags), "cuCtxGetFlags");
  if (!(flags & kContextSyncMemops)) {  // the application may also have cleared it
    context.early_copies_done = false;
    check(driver()->set_context_flags(flags | kContextSyncMemops), "cuCtxSetFlags");
  }
  if (context.early_copies_done) return;
  // This fails while a graph is captured on a blocking stream, which the wait would spoil.
  int status = 0;
  check(driver()->is_capturing(reinterpret_cast<StreamHandle>(kLegacyStream), &status),
        "cuStreamIsCapturing");
  for (const uintptr_t stream : {kLegacyStream, kPerThreadStream})
    check(driver()->synchronize_stream(reinterpret_cast<StreamHandle>(stream)),
          "cuStreamSynchronize");
  context.early_copies_done = true;
}

std::optional<Api> load_driver() {
  std::string why_not;
  const auto loaded = Api::load(why_not);
  if (!loaded) log::info("there is no CUDA memory: {}", why_not);
  return loaded;
}

}  // namespace

void check(Result result, const char* call) {
  if (result != kSuccess) fail(hmem::kCopyFailed, "{}: {}", call, driver()->name_of(result));
}

ContextState& context_of(const void* pointer) {
  const NoCancellation inside_the_driver;
  const PointerInfo info = inspect(pointer);
  if (info.memory_type == 0) fail(hmem::kCopyFailed, "{} is not CUDA memory any more", pointer);
  return state_of(info.context ? info.context : primary_context(info.device));
}

Current::Current(const ContextState& context) : result_(driver()->push_context(context.handle)) {
  relaxed_ = driver()->exchange_capture_mode(&capture_mode_) == kSuccess;
}

Current::~Current() {
  if (relaxed_) driver()->exchange_capture_mode(&capture_mode_);
  ContextHandle ours = nullptr;
  if (result_ == kSuccess) driver()->pop_context(&ours);
}

bool is_loaded() {
  void* library = dlopen(Api::kLibrary, RTLD_LAZY | RTLD_NOLOAD);
  if (library) dlclose(library);
  return library != nullptr;
}

const Api* driver() {
  const std::optional<Api>& api = made_once<load_driver>();
  return api ? &*api : nullptr;
}

PointerInfo inspect(const void* pointer) noexcept {
  const NoCancellation inside_the_driver;
  PointerInfo info;
  std::array names{kPointerContext, kPointerMemoryType, kPointerDeviceOrdinal, kPointerBufferId};
  std::array<void*, 4> values{&info.context, &info.memory_type, &info.device, &info.allocation};
  const Result result =
      driver()->pointer_attributes(names.size(), names.data(), values.data(), address_of(pointer));
  if (result != kSuccess) return {.result = result};
  if (info.memory_type != kHostMemory || info.context) return info;
  if (const std::optional<int> device = device_with_access(pointer)) {
    info.memory_type = kDeviceMemory;
    info.device = *device;
  }
  return info;
}

void make_copies_synchronous(const void* pointer) {
  const NoCancellation inside_the_driver;
  ContextState& own = context_of(pointer);
  if (set_sync_memops(own, pointer)) return;
  set_sync_memops(own);
  // The application may fill one device's memory while another device is its current one.
  ContextHandle callers = nullptr;
  check(driver()->current_context(&callers), "cuCtxGetCurrent");
  if (callers && callers != own.handle) set_sync_memops(state_of(callers));
}

Stream::Stream(const void* device_memory) : context_(context_of(device_memory)) {
  {
    const std::lock_guard guard(per_process<Contexts>().mutex);
    if (!context_.idle_streams.empty()) {
      handle_ = context_.idle_streams.back();
      context_.idle_streams.pop_back();
      return;
    }
  }
  const Current current(context_);
  current.require();
  check(driver()->create_stream(&handle_, kStreamNonBlocking), "cuStreamCreate");
}

Stream::~Stream() {
  succeeds([this] { wait(); });
  const std::lock_guard guard(per_process<Contexts>().mutex);
  succeeds([this] { context_.idle_streams.push_back(handle_); });
}

void Stream::pin(MutableBytes memory) noexcept {
  const Current current(context_);
  const Result result = driver()->pin(memory.data(), memory.size(), kHostRegisterPortable);
  if (result != kSuccess) log::info("cuMemHostRegister: {}", driver()->name_of(result));
}

void Stream::enqueue(const char* name, auto copy, auto to, auto from, size_t size) {
  const Current current(context_);
  current.require();
  check(copy(to, from, size, handle_), name);
  busy_ = true;
}

void Stream::copy_to_host(void* to, Bytes from) {
  enqueue("cuMemcpyDtoHAsync", driver()->copy_to_host, to, address_of(from.data()), from.size());
}

void Stream::copy_to_device(void* to, Bytes from) {
  enqueue("cuMemcpyHtoDAsync", driver()->copy_to_device, address_of(to), from.data(), from.size());
}

void Stream::copy_on_device(void* to, Bytes from) {
  enqueue("cuMemcpyDtoDAsync", driver()->copy_on_device, address_of(to), address_of(from.data()),
          from.size());
}

bool Stream::done() {
  const Current current(context_);
  const Result result = driver()->query_stream(handle_);
  if (result == kNotReady) return false;
  check(result, "cuStreamQuery");
  busy_ = false;
  return true;
}

void Stream::wait() {
  if (!std::exchange(busy_, false)) return;
  const Current current(context_);
  check(driver()->synchronize_stream(handle_), "cuStreamSynchronize");
}

}  // namespace netshm::cuda
