#pragma once

#include <memory>
#include <optional>
#include <unordered_set>
#include <vector>

#include "core/base/observers.hpp"
#include "core/tables/address_journal.hpp"
#include "core/tables/address_table.hpp"

namespace netshm {

/// The table behind a fid_av (ofi/address_vector.hpp), of either type. Thread-safe.
class AddressVector {
 public:
  /// An address is `index` in calls, and `source` in completions. The latter may be a user id.
  struct Names {
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    fi_addr_t source = FI_ADDR_NOTAVAIL;
  };

  /// Contexts cache their lookups, and are told when the entry of an address may have changed.
  class Observer {
   public:
    virtual void address_changed(const Address& address) = 0;

   protected:
    ~Observer() = default;
  };

  /// `attr` has been checked. Its name is shared only among domains with the same `domain_name` and
  /// length of address.
  explicit AddressVector(const AddressFormat& format, const fi_av_attr& attr = {},
                         std::string_view domain_name = {});

  const AddressFormat& format() const { return format_; }
  Observers<Observer>& observers() { return observers_; }
  /// Whether other processes change it too. Observers are not told of their changes.
  bool shared() const { return journal_ != nullptr; }

  /// `address` without the receive context that fi_rx_addr put there.
  fi_addr_t index_of(fi_addr_t address) const { return address & index_mask_; }
  fi_addr_t with_context(fi_addr_t index, uint8_t context) const {
    return context_bits_ > 0 ? fi_rx_addr(index, context, context_bits_) : index;
  }
  std::optional<ContextAddress> find(fi_addr_t address);
  Names names_of(const Address& address);
  /// Whether the address was inserted with FI_FIREWALL_ADDR, so that we must not connect to it.
  bool is_behind_firewall(fi_addr_t index);
  /// One past the highest index ever used.
  size_t extent();

  /// Inserts or removes an address, and tells the observers. Returns the index that it has now.
  fi_addr_t change(const AddressJournal::Change& change, const fi_addr_t* user_id = nullptr,
                   bool behind_firewall = false);
  void set_user_id(const Address& address, fi_addr_t index, fi_addr_t id);

 private:
  void apply(const AddressJournal::Change& change);
  void catch_up();
  void record_user_id(size_t index, fi_addr_t id);
  void announce(const Address& address);

  const AddressFormat& format_;
  const int context_bits_;
  const uint64_t index_mask_;
  const uint64_t flags_;
  Observers<Observer> observers_;  // its lock is taken before a context's, and lock_ after

  Lock lock_;
  AddressTable table_;
  std::vector<std::optional<fi_addr_t>> user_ids_;  // only as long as it needs to be
  std::unordered_set<fi_addr_t> behind_firewall_;
  std::unique_ptr<AddressJournal> journal_;
};

}  // namespace netshm
