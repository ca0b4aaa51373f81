#include "core/tables/address_vector.hpp"

#include "core/base/limits.hpp"
#include "core/base/log.hpp"

namespace netshm {

AddressVector::AddressVector(const AddressFormat& format, const fi_av_attr& attr,
                             std::string_view domain_name)
    : format_(format),
      context_bits_(attr.rx_ctx_bits),
      index_mask_(UINT64_MAX >> context_bits_),
      flags_(attr.name ? attr.flags : attr.flags & ~FI_READ),  // FI_READ is about named ones only
      table_(format.length()) {
  if (!attr.name) return;
  const std::string name = text("{}-{}-{}", domain_name, format.length(), attr.name);
  journal_ = std::make_unique<AddressJournal>(name, format.length(), flags_ & FI_READ);
}

std::optional<ContextAddress> AddressVector::find(fi_addr_t address) {
  const Lock::Guard guard(lock_);
  catch_up();
  const uint64_t context = context_bits_ > 0 ? address >> (64 - context_bits_) : 0;
  if (!table_.contains(index_of(address)) || context >= limits::kContexts) return {};
  return ContextAddress{table_.at(index_of(address)), static_cast<uint8_t>(context)};
}

AddressVector::Names AddressVector::names_of(const Address& address) {
  const Lock::Guard guard(lock_);
  catch_up();
  const fi_addr_t index = table_.find(address);
  if (index < user_ids_.size() && user_ids_[index]) return {index, *user_ids_[index]};
  return {index, flags_ & FI_AV_USER_ID ? FI_ADDR_NOTAVAIL : index};
}

bool AddressVector::is_behind_firewall(fi_addr_t index) {
  const Lock::Guard guard(lock_);
  return behind_firewall_.contains(index);
}

size_t AddressVector::extent() {
  const Lock::Guard guard(lock_);
  catch_up();
  return table_.extent();
}

void AddressVector::catch_up() {
  if (journal_) journal_->replay([this](const auto& change) { apply(change); });
}

void AddressVector::apply(const AddressJournal::Change& change) {
  if (change.insertion) {
    table_.insert(change.address);
    return;
  }
  const fi_addr_t index = table_.find(change.address);
  if (index == FI_ADDR_NOTAVAIL || !table_.remove(index)) return;
  if (index < user_ids_.size()) user_ids_[index].reset();
  behind_firewall_.erase(index);
}

void AddressVector::record_user_id(size_t index, fi_addr_t id) {
  if (index >= user_ids_.size()) user_ids_.resize(index + 1);
  user_ids_[index] = id;
}

void AddressVector::announce(const Address& address) {
  observers_.for_each([&](Observer& observer) { observer.address_changed(address); });
}

fi_addr_t AddressVector::change(const AddressJournal::Change& change, const fi_addr_t* user_id,
                                bool behind_firewall) {
  fi_addr_t index = FI_ADDR_NOTAVAIL;
  {
    const Lock::Guard guard(lock_);
    catch_up();
    if (change.insertion && table_.size() > index_mask_ &&
        table_.find(change.address) == FI_ADDR_NOTAVAIL) {
      fail(FI_ENOSPC, "fi_av_insert: rx_ctx_bits leaves no bits for another address");
    }
    if (flags_ & FI_READ) {
      // With FI_READ, an insertion only looks up the index that a writing process has given.
      if (!change.insertion || table_.find(change.address) == FI_ADDR_NOTAVAIL) {
        fail(FI_EACCES, "this address vector was opened with FI_READ");
      }
    } else if (journal_) {
      journal_->append(change);
      catch_up();
    } else {
      apply(change);
    }
    index = table_.find(change.address);
    // Another process may have removed it again already.
    if (user_id && index != FI_ADDR_NOTAVAIL) record_user_id(index, *user_id);
    if (behind_firewall && index != FI_ADDR_NOTAVAIL) behind_firewall_.insert(index);
  }
  announce(change.address);
  return index;
}

void AddressVector::set_user_id(const Address& address, fi_addr_t index, fi_addr_t id) {
  {
    const Lock::Guard guard(lock_);
    record_user_id(index, id);
  }
  announce(address);
}

}  // namespace netshm
