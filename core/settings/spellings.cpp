#include "core/settings/spellings.hpp"

#include <strings.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>

namespace netshm {
namespace {

struct Quantity {
  double number;
  std::string_view unit;
};

std::optional<Quantity> parse_quantity(std::string_view value) {
  value = trimmed(value);
  if (value.starts_with('+')) value.remove_prefix(1);
  const char* end = value.data() + value.size();
  const bool hex = is_one_of(value.substr(0, 2), {"0x"});
  double number = 0;
  const auto [rest, error] =
      std::from_chars(value.data() + (hex ? 2 : 0), end, number,
                      hex ? std::chars_format::hex : std::chars_format::fixed);
  if (error != std::errc{} || !(number >= 0 && number < 1e15)) return {};
  return Quantity{number, trimmed({rest, end})};
}

}  // namespace

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> spellings) {
  return std::ranges::any_of(spellings, [&](std::string_view spelling) {
    return word.size() == spelling.size() &&
           strncasecmp(word.data(), spelling.data(), word.size()) == 0;
  });
}

std::string_view trimmed(std::string_view value) {
  constexpr std::string_view kSpaces = " \t\r\n";
  value.remove_prefix(std::min(value.find_first_not_of(kSpaces), value.size()));
  return value.substr(0, value.find_last_not_of(kSpaces) + 1);
}

std::string_view unquoted(std::string_view value) {
  value = trimmed(value);
  const bool quoted = (value.starts_with('"') || value.starts_with('\'')) &&
                      value.find(value.front(), 1) == value.size() - 1;
  return quoted ? trimmed(value.substr(1, value.size() - 2)) : value;
}

std::string_view setting_text(const char* variable) {
  const char* value = std::getenv(variable);
  return unquoted(value ? value : "");
}

bool has_items(std::string_view list) {
  return list.find_first_not_of(", \t\r\n") != std::string_view::npos;
}

std::optional<bool> parse_switch(std::string_view value) {
  if (is_one_of(trimmed(value), {"1", "y", "yes", "on", "true"})) return true;
  if (is_one_of(trimmed(value), {"0", "n", "no", "off", "false"})) return false;
  return {};
}

std::optional<size_t> parse_size(std::string_view value) {
  const auto quantity = parse_quantity(value);
  if (!quantity) return {};
  double bytes = quantity->number;
  if (!is_one_of(quantity->unit, {"", "b"})) {
    const size_t power = std::string_view("KMGT").find(toupper(quantity->unit[0] & 0x7f));
    if (power == std::string_view::npos) return {};
    if (!is_one_of(quantity->unit.substr(1), {"", "b", "i", "ib"})) return {};
    bytes = std::ldexp(bytes, 10 * static_cast<int>(power + 1));
  }
  if (bytes != std::floor(bytes) || bytes > 1e18) return {};
  return static_cast<size_t>(bytes);
}

std::optional<std::chrono::nanoseconds> parse_duration(std::string_view value) {
  const auto quantity = parse_quantity(value);
  if (!quantity) return {};
  std::chrono::duration<double> time(quantity->number);
  if (is_one_of(quantity->unit, {"ms"})) {
    time /= 1000;
  } else if (is_one_of(quantity->unit, {"m", "min"})) {
    time *= 60;
  } else if (!is_one_of(quantity->unit, {"", "s", "sec"})) {
    return {};
  }
  if (time > std::chrono::days(365)) return {};
  return std::chrono::ceil<std::chrono::nanoseconds>(time);
}

}  // namespace netshm
