#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace netshm::tool {

/// A line of NAME=VALUE words from the provider, with names such as "entry" and "shm.tx_bytes".
/// The field "text" takes the rest of the line.
class Fields {
 public:
  explicit Fields(std::string_view line = "");

  bool has(const std::string& name) const { return fields_.contains(name); }
  /// Empty, or 0, if the process did not tell.
  std::string text(const std::string& name) const;
  uint64_t number(const std::string& name) const;

 private:
  std::map<std::string, std::string> fields_;
};

}  // namespace netshm::tool
