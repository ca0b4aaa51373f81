#include "prov_efa_like/discovery/interface_filter.hpp"

#include <arpa/inet.h>
#include <fnmatch.h>

#include <algorithm>
#include <charconv>

#include "core/base/abi.hpp"
#include "core/base/log.hpp"
#include "core/settings/spellings.hpp"

namespace netshm::net {

IpBytes ip_bytes(Bytes host) {
  IpBytes bytes{};
  bytes[10] = bytes[11] = 0xff;
  std::memcpy(&bytes[bytes.size() - host.size()], host.data(), host.size());
  return bytes;
}

InterfaceFilter::InterfaceFilter(std::string_view setting, std::string_view list) {
  std::vector<Item>* items = &chosen_;
  for (std::string_view rest = list; !rest.empty();) {
    std::string_view item = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(item.size() + 1, rest.size()));
    item = unquoted(item);
    if (item.empty()) continue;
    if (item.starts_with('^')) {
      items = &excluded_;
      item = unquoted(item.substr(1));
    }
    const std::optional<Item> parsed = parse(item);
    if (!parsed) {
      fail(FI_EINVAL,
           "{}=\"{}\" makes no sense at \"{}\": give names, globs or subnets, with commas "
           "between them, such as eth*,10.1.0.0/16,^eth2",
           setting, list, item);
    }
    items->push_back(*parsed);
  }
}

std::optional<InterfaceFilter::Item> InterfaceFilter::parse(std::string_view item) {
  if (item.empty() || item.find_first_of(" \t\"'") != std::string_view::npos) return {};
  const size_t slash = item.find('/');
  const std::string host(item.substr(0, slash));
  IpBytes raw{};
  size_t size = 4;
  if (inet_pton(AF_INET, host.c_str(), raw.data()) != 1) {
    size = inet_pton(AF_INET6, host.c_str(), raw.data()) == 1 ? raw.size() : 0;
  }
  if (size == 0) return slash == std::string_view::npos ? std::optional(Item{host}) : std::nullopt;

  size_t bits = 8 * size;
  if (slash != std::string_view::npos) {
    const char* end = item.data() + item.size();
    const auto [stop, error] = std::from_chars(item.data() + slash + 1, end, bits);
    if (error != std::errc{} || stop != end || bits > 8 * size) return {};
  }
  return Item{"", ip_bytes(bytes_of(raw).first(size)), 8 * (raw.size() - size) + bits};
}

bool InterfaceFilter::Item::matches(const std::string& name, const IpBytes& address) const {
  if (!glob.empty()) return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
  for (size_t bit = 0; bit < prefix_bits; ++bit) {
    if ((network[bit / 8] ^ address[bit / 8]) & (0x80 >> bit % 8)) return false;
  }
  return true;
}

std::optional<size_t> InterfaceFilter::place_of(const std::string& name,
                                                const IpBytes& address) const {
  const auto matches = [&](const Item& item) { return item.matches(name, address); };
  if (std::ranges::any_of(excluded_, matches)) return {};
  const auto first = std::ranges::find_if(chosen_, matches);
  if (first == chosen_.end() && !chosen_.empty()) return {};
  return first - chosen_.begin();
}

}  // namespace netshm::net
