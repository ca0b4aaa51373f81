#include "tools/bench/sample.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

Turn parse_turn(const std::vector<std::string>& words) {
  std::vector<double> numbers;
  for (size_t i = 1; i < words.size(); ++i) {
    const auto number = parse_number<double>(words[i]);
    if (!number || !std::isfinite(*number)) throw std::runtime_error("a turn has no figure");
    numbers.push_back(*number);
  }
  return {numbers.front(), {numbers.begin() + 1, numbers.end()}};
}

}  // namespace

Sample Sample::parse(std::string_view text) {
  Sample sample;
  for (std::string line : split(text, '\n')) {
    std::ranges::replace_if(
        line, [](uint8_t letter) { return isspace(letter); }, ' ');
    const auto words = split(line, ' ');
    if (words.empty()) continue;
    const auto value = words.size() == 3 ? parse_number<double>(words[1]) : std::nullopt;
    if (words.size() == 2 && words[0] == "entry") {
      sample.entry = words[1];
    } else if (words.size() == 2 && words[0] == "path") {
      sample.path = words[1];
    } else if (words.size() > 2 && words[0] == "turn:") {
      sample.turns.push_back(parse_turn(words));
    } else if (value && std::isfinite(*value)) {
      sample.figures.push_back({words[0], *value, words[2]});
    } else {
      throw std::runtime_error(fmt::format("'{}' is not of the form NAME VALUE UNIT", line));
    }
  }
  if (sample.figures.empty()) throw std::runtime_error("no figure was reported");
  return sample;
}

std::string Sample::str() const {
  std::string text;
  for (const auto& [name, value, unit] : figures) {
    text += fmt::format("{} {} {}\n", name, value, unit);
  }
  if (!entry.empty()) text += fmt::format("entry {}\n", entry);
  if (!path.empty()) text += fmt::format("path {}\n", path);
  for (const Turn& turn : turns) {
    text += fmt::format("turn: {} {}\n", turn.handoff, fmt::join(turn.values, " "));
  }
  return text;
}

double quantile(std::vector<double> values, double share) {
  const double position = share * static_cast<double>(values.size() - 1);
  const auto lower = values.begin() + static_cast<ptrdiff_t>(position);
  std::nth_element(values.begin(), lower, values.end());
  if (lower + 1 == values.end()) return *lower;
  const double upper = *std::min_element(lower + 1, values.end());
  return std::lerp(*lower, upper, position - std::floor(position));
}

}  // namespace netshm::tool
