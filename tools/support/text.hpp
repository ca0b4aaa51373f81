// Reading and writing numbers, sizes and tables.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace netshm::tool {

/// The pieces between the separators, without the empty ones.
std::vector<std::string> split(std::string_view text, char separator);

/// "a, b, c, d and 4 more".
std::string list_a_few(const std::vector<std::string>& items);

std::string lower_case(std::string text);
std::string upper_case(std::string text);

/// The same text, with \xNN for each byte of a control character and each that is not UTF-8.
std::string escape_controls(std::string_view text);

/// The number that is the whole of `text`.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return value;
}

/// "512", "4K", "4KiB" or "1M", all in powers of two. Throws UsageError.
size_t parse_size(std::string_view text);

/// Each item is a size, "FROM:TO" for doublings, or "FROM:TO:FACTOR". Throws UsageError.
std::vector<size_t> parse_sizes(const std::vector<std::string>& items);

/// "8 B" or "1.5 KiB".
std::string format_size(uint64_t bytes);

/// At least four significant digits, and never an exponent.
std::string format_figure(double value);

/// Rows of cells under a header, printed in aligned columns.
class Table {
 public:
  enum class Align { kLeft, kRight };

  void add_column(std::string_view title, Align align = Align::kLeft);
  /// A row may be short. Then its last cell is a remark, which runs on over the columns.
  void add_row(std::vector<std::string> cells);
  std::string str() const;

 private:
  std::vector<Align> alignments_;
  std::vector<std::vector<std::string>> rows_{1};  ///< the header comes first
};

}  // namespace netshm::tool
