// What one contender measured at one size, in one round.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace netshm::tool {

struct Figure {
  std::string name;
  double value = 0;
  std::string unit;
};

/// About a millisecond of a contender's round.
struct Turn {
  double handoff = 0;          ///< nanoseconds that a cache line took from core to core meanwhile
  std::vector<double> values;  ///< of the sample's first figures, for this turn alone
};

struct Sample {
  /// Reads lines of "NAME VALUE UNIT", "entry NAME", "path NAME" and "turn: HANDOFF VALUE...",
  /// as str() writes them.
  static Sample parse(std::string_view text);
  std::string str() const;

  std::vector<Figure> figures;  ///< the main one first
  std::string entry;            ///< the provider as libfabric names it
  std::string path;             ///< which of netshm's paths carried the traffic
  std::vector<Turn> turns;
};

/// The value below which that share of `values` lies, interpolated. There must be some.
double quantile(std::vector<double> values, double share);

}  // namespace netshm::tool
