#include "prov_shm/file_search.hpp"

#include <sys/eventfd.h>

namespace netshm::shm {
namespace {

constexpr size_t kMostQueuedSearches = 256;  // beyond it a peer has to ask again
constexpr Duration kLongSearch = 2ms;
constexpr int kRestPerSearch = 20;

}  // namespace

const std::optional<SharedFile>* FileSearch::find(const MrEntry& region) {
  if (const auto known = answers_.find(region.key); known != answers_.end()) {
    const std::optional<SharedFile>& answer = known->second;
    if (!answer || id_of(answer->file) == answer->id) return &answer;
    answers_.erase(known);  // the application has closed that descriptor
  }
  // This refusal needs no search.
  if (region.backing == Backing::may_change)
    return &(answers_[region.key] = find_shared_file(region, setting_));
  const bool is_asked = (search_ && !search_->is_stale && search_->region.key == region.key) ||
                        std::ranges::count(queue_, region.key, &MrEntry::key) > 0;
  if (!is_asked && queue_.size() < kMostQueuedSearches) queue_.push_back(region);
  begin_next();
  return nullptr;
}

void FileSearch::forget(std::optional<uint64_t> key) {
  const auto is_meant = [key](const MrEntry& region) { return !key || region.key == key; };
  key ? void(answers_.erase(*key)) : answers_.clear();
  std::erase_if(queue_, is_meant);
  if (search_ && is_meant(search_->region)) search_->is_stale = true;
}

void FileSearch::release(uint64_t key) {
  const auto known = answers_.find(key);
  if (known != answers_.end() && known->second && !known->second->file.is_borrowed())
    answers_.erase(known);
}

void FileSearch::begin_next() {
  if (search_ || queue_.empty()) return;
  if (Clock::now() < rest_until_) return host_->set_timer(rest_until_);
  const MrEntry region = queue_.front();
  queue_.pop_front();
  std::unique_ptr<Search> search(new Search{region});
  host_->watch(search->done.get());
  search->thread.emplace("netshm-search", cpus_, [&own = *search, setting = setting_] {
    succeeds([&] { own.result = find_shared_file(own.region, setting); });
    timespec used{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    own.cost = used.tv_sec * 1s + used.tv_nsec * 1ns;
    eventfd_write(own.done.get(), 1);
  });
  search_ = std::move(search);
}

std::optional<uint64_t> FileSearch::on_event(int fd) {
  if (!search_ || fd != search_->done.get() || !await_readable(fd, kAtOnce)) return {};
  host_->unwatch(fd);
  const std::unique_ptr<Search> ended = std::move(search_);
  ended->thread.reset();
  if (ended->cost > kLongSearch) rest_until_ = Clock::now() + kRestPerSearch * ended->cost;
  succeeds([this] { begin_next(); });
  if (ended->is_stale) return {};
  answers_[ended->region.key] = std::move(ended->result);
  return ended->region.key;
}

Time FileSearch::on_timer(Time /*now*/) {
  succeeds([this] { begin_next(); });
  return search_ || queue_.empty() ? kNever : rest_until_;
}

}  // namespace netshm::shm
