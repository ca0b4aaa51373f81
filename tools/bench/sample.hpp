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

struct Sample {
  /// Reads lines of "NAME VALUE UNIT", "entry NAME" and "path NAME", as str() writes them.
  static Sample parse(std::string_view text);
  std::string str() const;

  std::vector<Figure> figures;  ///< the main one first
  std::string entry;            ///< the provider as libfabric names it
  std::string path;             ///< which of netshm's paths carried the traffic
};

/// The value below which that share of `values` lies, interpolated. There must be some.
double quantile(std::vector<double> values, double share);

}  // namespace netshm::tool
