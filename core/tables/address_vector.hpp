#pragma once

#include <memory>
#include <optional>
#include <unordered_set>
#include <vector>

#include "core/base/observers.hpp"
#include "core/object.hpp"
#include "core/tables/address_journal.hpp"
#include "core/tables/address_table.hpp"

namespace netshm {

/// fi_av(3). Both types of AV are tables. Thread-safe.
class AddressVector : public Fid<fid_av> {
 public:
  /// What an address goes by: `index` in calls, `source` in completions.
  struct Names {
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    fi_addr_t source = FI_ADDR_NOTAVAIL;
  };

  /// Endpoints remember what they looked up, and are told when that may have changed.
  class Observer {
   public:
    virtual void address_changed(const Address& address) = 0;

   protected:
    ~Observer() = default;
  };

  using SetOpener = int (*)(AddressVector& av, const fi_av_set_attr& attr, fid_av_set** out,
                            void* context);

  /// A name is shared only among domains with the same `domain_name` and length of address.
  AddressVector(Object& domain, const AddressFormat& format, fi_av_attr& attr, void* context,
                std::string_view domain_name = {});

  const Object& domain() const { return *domain_; }
  const AddressFormat& format() const { return format_; }
  Observers<Observer>& observers() { return observers_; }
  /// Whether other processes change it too, of which no observer is told.
  bool shared() const { return journal_ != nullptr; }

  /// `address` without the receive context that fi_rx_addr put there.
  fi_addr_t index_of(fi_addr_t address) const { return address & index_mask_; }
  fi_addr_t with_context(fi_addr_t index, uint8_t context) const {
    return context_bits_ > 0 ? fi_rx_addr(index, context, context_bits_) : index;
  }
  std::optional<ContextAddress> find(fi_addr_t address);
  Names names_of(const Address& address);
  /// Whether it was inserted with FI_FIREWALL_ADDR, and so must not be called.
  bool is_behind_firewall(fi_addr_t index);
  /// One past the highest index ever used.
  size_t extent();
  /// Without this, fi_av_set gives -FI_ENOSYS.
  void offer_sets(SetOpener opener) { set_opener_ = opener; }

  int bind(struct fid* other, uint64_t flags) override;

 private:
  /// Gives the n-th address of an insertion, or throws.
  using Source = std::function<Address(size_t)>;

  int insert(const void* addresses, size_t count, fi_addr_t* out, uint64_t flags, void* context);
  int insert_service(const char* node, const char* service, fi_addr_t* out, uint64_t flags,
                     void* context);
  int insert_range(const char* node, size_t nodes, const char* service, size_t services,
                   fi_addr_t* out, uint64_t flags, void* context);
  int remove(fi_addr_t* addresses, size_t count, uint64_t flags);
  int lookup(fi_addr_t address, void* out, size_t* size);
  const char* to_text(const void* address, char* out, size_t* size);
  int open_set(fi_av_set_attr* attr, fid_av_set** out, void* context);
  int set_user_id(fi_addr_t address, fi_addr_t id, uint64_t flags);

  int insert_all(const Source& source, size_t count, fi_addr_t* out, uint64_t flags, void* context);
  fi_addr_t change(const AddressJournal::Change& change, const fi_addr_t* user_id,
                   bool behind_firewall = false);
  void apply(const AddressJournal::Change& change);
  void catch_up();
  void record_user_id(size_t index, fi_addr_t id);
  Address require(fi_addr_t address, const char* call);
  void announce(const Address& address);

  static abi::AvOps av_ops;

  Use<Object> domain_;
  const AddressFormat& format_;
  const int context_bits_;
  const uint64_t index_mask_;
  const uint64_t flags_;
  SetOpener set_opener_ = nullptr;
  Observers<Observer> observers_;  // its lock is taken before an engine's, and lock_ after

  Lock lock_;
  AddressTable table_;
  std::vector<std::optional<fi_addr_t>> user_ids_;  // only as long as it needs to be
  std::unordered_set<fi_addr_t> behind_firewall_;
  std::unique_ptr<AddressJournal> journal_;
  std::vector<fi_addr_t> map_;  // a named AV's map_addr, where applications read the n-th address
};

}  // namespace netshm
