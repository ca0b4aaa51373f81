#include "tools/support/fields.hpp"

#include "tools/support/text.hpp"

namespace netshm::tool {

Fields::Fields(std::string_view line) {
  while (!line.empty()) {
    const std::string_view field =
        line.starts_with("text=") ? line : line.substr(0, line.find(' '));
    if (const size_t equals = field.find('='); equals != std::string_view::npos)
      fields_[std::string(field.substr(0, equals))] = field.substr(equals + 1);
    line.remove_prefix(std::min(field.size() + 1, line.size()));
  }
}

std::string Fields::text(const std::string& name) const {
  const auto field = fields_.find(name);
  return field == fields_.end() ? "" : field->second;
}

uint64_t Fields::number(const std::string& name) const {
  return parse_number<uint64_t>(text(name)).value_or(0);
}

}  // namespace netshm::tool
