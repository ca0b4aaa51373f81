#include "tools/support/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <cmath>

#include "core/settings/spellings.hpp"
#include "tools/support/error.hpp"

namespace netshm::tool {

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  while (!text.empty()) {
    const size_t length = std::min(text.find(separator), text.size());
    if (length > 0) pieces.emplace_back(text.substr(0, length));
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return pieces;
}

std::string list_a_few(const std::vector<std::string>& items) {
  const auto shown = static_cast<ptrdiff_t>(std::min<size_t>(items.size(), 4));
  const size_t more = items.size() - shown;
  return fmt::format("{}{}", fmt::join(items.begin(), items.begin() + shown, ", "),
                     more > 0 ? fmt::format(" and {} more", more) : "");
}

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(tolower(static_cast<uint8_t>(letter)));
  return text;
}

std::string upper_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(toupper(static_cast<uint8_t>(letter)));
  return text;
}

/// The bytes of the first character, or 0 if it is malformed or no text in XML or on a terminal.
static size_t printable_length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t length = std::countl_one(lead);
  if (length == 0) return lead >= ' ' && lead != 0x7f;
  if (length == 1 || length > std::min<size_t>(4, text.size())) return 0;
  uint32_t code = lead & 0x7f >> length;
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  constexpr std::array kLeast{0xa0U, 0x800U, 0x10000U};
  const bool reserved = (code >= 0xd800 && code < 0xe000) || code == 0xfffe || code == 0xffff;
  return code >= kLeast[length - 2] && code <= 0x10ffff && !reserved ? length : 0;
}

std::string escape_controls(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = printable_length(text);
    result += length > 0 ? std::string(text.substr(0, length))
                         : fmt::format("\\x{:02x}", static_cast<uint8_t>(text[0]));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

size_t parse_size(std::string_view text) {
  constexpr std::string_view kPrefixes = "kmg";
  constexpr size_t kLargest = size_t{64} << 30;

  const std::string lower = lower_case(std::string(trimmed(text)));
  const size_t digits = std::min(lower.find_first_not_of("0123456789"), lower.size());
  const auto number = parse_number<size_t>(lower.substr(0, digits));
  std::string unit(trimmed(std::string_view(lower).substr(digits)));
  size_t shift = 0;
  if (const size_t prefix = kPrefixes.find(unit[0]); prefix != std::string_view::npos) {
    shift = 10 * (prefix + 1);
    unit.erase(0, unit.ends_with("ib") ? 2 : 1);
  }
  if (!number || !(unit.empty() || unit == "b") || *number > kLargest >> shift) {
    throw UsageError(fmt::format("'{}' is not a size from 0 to 64G, such as 8, 4K or 1MiB", text));
  }
  return *number << shift;
}

std::vector<size_t> parse_sizes(const std::vector<std::string>& items) {
  std::vector<size_t> sizes;
  for (const std::string& item : items) {
    if (item.find(':') == std::string::npos) {
      sizes.push_back(parse_size(item));
      continue;
    }
    const auto parts = split(item, ':');
    const UsageError wrong(
        fmt::format("'{}' is not a rising sweep from 1 or more, such as 1:16M or 8:1M:4", item));
    if (parts.size() != 2 && parts.size() != 3) throw UsageError(wrong);
    const size_t from = parse_size(parts[0]);
    const size_t to = parse_size(parts[1]);
    const size_t factor = parts.size() == 3 ? parse_number<uint16_t>(parts[2]).value_or(0) : 2;
    if (from == 0 || to < from || factor < 2) throw UsageError(wrong);
    for (size_t size = from; size <= to; size *= factor) sizes.push_back(size);
  }
  return sizes;
}

std::string format_size(uint64_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.4g} {}", value, kUnits[unit]);
}

std::string format_figure(double value) {
  if (value == std::round(value)) return fmt::format("{:.0f}", value);
  const int whole_digits = static_cast<int>(std::floor(std::log10(std::abs(value)))) + 1;
  return fmt::format("{:.{}f}", value, std::clamp(4 - whole_digits, 0, 9));
}

void Table::add_column(std::string_view title, Align align) {
  rows_.front().push_back(escape_controls(title));
  alignments_.push_back(align);
}

void Table::add_row(std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = escape_controls(cell);
  rows_.push_back(std::move(cells));
}

std::string Table::str() const {
  const auto aligned_cells = [&](const auto& row) {
    return row.size() < alignments_.size() ? row.size() - 1 : alignments_.size();
  };
  std::vector<size_t> widths(alignments_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < aligned_cells(row); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line;
    for (size_t i = 0; i < aligned_cells(row); ++i) {
      line += alignments_[i] == Align::kLeft ? fmt::format("{:<{}}  ", row[i], widths[i])
                                             : fmt::format("{:>{}}  ", row[i], widths[i]);
    }
    if (aligned_cells(row) < row.size()) line += row.back();
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

}  // namespace netshm::tool
