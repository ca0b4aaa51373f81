// A panel for each test, with its main metric: lines over the sizes, or bars if there is one size.
// Where near and far cores were told apart, each has a line or a bar of its own.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "tools/bench/report.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

constexpr double kSvgWidth = 860;
constexpr double kPlotLeft = 80;
constexpr double kPlotRight = 640;  // the legend is beyond
constexpr double kPlotTop = 44;
constexpr double kPlotBottom = 330;
constexpr double kRowHeight = 24;
constexpr const char* kNearCores = ", near";
constexpr const char* kFarCores = ", far";

std::string escape_xml(std::string_view text) {
  std::string escaped;
  for (const char letter : escape_controls(text)) {
    switch (letter) {
      case '&': escaped += "&amp;"; break;
      case '<': escaped += "&lt;"; break;
      case '>': escaped += "&gt;"; break;
      default: escaped += letter;
    }
  }
  return escaped;
}

/// Maps values to coordinates by their logarithm.
struct LogAxis {
  double at(double value) const {
    return std::lerp(from, to, std::log(value / low) / std::log(high / low));
  }
  double low, high, from, to;
};

class Drawing {
 public:
  void add_panel(std::span<const Result> results) {
    const Metric* main = nullptr;
    std::vector<Series> all;
    std::set<size_t> sizes;
    for (const Result& result : results) {
      if (!main && !result.metrics.empty()) main = &result.metrics.front();
      const Metric* metric = main ? result.find(*main) : nullptr;
      if (!metric || metric->value <= 0) continue;
      const auto add_point = [&](const std::string& cores, double value) {
        const std::string name = result.contender + cores;
        auto series = std::ranges::find(all, name, &Series::name);
        if (series == all.end()) {
          series = all.insert(series, {name, colour(result.contender), cores == kFarCores});
        }
        series->points[result.size] = value;
      };
      if (metric->near && metric->near->value > 0) add_point(kNearCores, metric->near->value);
      if (metric->far && metric->far->value > 0) add_point(kFarCores, metric->far->value);
      if (!metric->near && !metric->far) add_point("", metric->value);
      sizes.insert(result.size);
    }
    if (all.empty()) return;
    std::ranges::stable_sort(all, {}, &Series::dashed);

    const bool bars = sizes.size() == 1;
    body_ += fmt::format("<g transform='translate(0 {})'>\n", height_);
    label(kPlotLeft, 26, "font-weight='bold' font-size='15'",
          fmt::format("{}{}: {} ({})", results[0].title(),
                      bars && *sizes.begin() > 0 ? ", " + format_size(*sizes.begin()) : "",
                      main->name, main->unit));
    height_ += bars ? draw_bars(all) : draw_lines(all, sizes);
    body_ += "</g>\n";
  }

  std::string finish(std::string_view footer) {
    label(kPlotLeft, height_ + 16, "fill='#666' font-size='11'", footer);
    return fmt::format(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' "
        "font-family='sans-serif' font-size='12'>\n"
        "<rect width='100%' height='100%' fill='white'/>\n{2}</svg>\n",
        kSvgWidth, height_ + 28, body_);
  }

 private:
  struct Series {
    std::string name;
    const char* colour;
    bool dashed;
    std::map<size_t, double> points;
  };

  /// Both return the height of the panel.
  double draw_bars(const std::vector<Series>& all) {
    constexpr double kBarsLeft = 260;
    double longest = 0;
    for (const Series& series : all) longest = std::max(longest, series.points.begin()->second);
    double y = kPlotTop;
    for (const Series& series : all) {
      const double value = series.points.begin()->second;
      const double width = value / longest * (kSvgWidth - kBarsLeft - 90);
      label(kBarsLeft - 8, y + 13, "text-anchor='end'", series.name);
      box(kBarsLeft, y, width, 18, series.colour);
      label(kBarsLeft + width + 6, y + 13, "", format_figure(value));
      y += kRowHeight;
    }
    return y + 8;
  }

  double draw_lines(const std::vector<Series>& all, const std::set<size_t>& sizes) {
    // A size of 0 has no logarithm: it goes one step to the left of 1.
    const auto position = [](size_t size) { return std::max(0.5, static_cast<double>(size)); };
    const LogAxis x{position(*sizes.begin()), position(*sizes.rbegin()), kPlotLeft, kPlotRight};
    const LogAxis y = draw_value_axis(all);

    double free_from = 0;
    for (const size_t size : sizes) {
      const double at = x.at(position(size));
      if (at < free_from) continue;
      free_from = at + 55;
      box(at, kPlotTop, 1, kPlotBottom - kPlotTop, "#e4e4e4");
      label(at, kPlotBottom + 18, "text-anchor='middle'", format_size(size));
    }
    double legend = kPlotTop;
    for (const Series& series : all) {
      std::string points;
      for (const auto& [size, value] : series.points) {
        points += fmt::format("{:.1f},{:.1f} ", x.at(position(size)), y.at(value));
        box(x.at(position(size)) - 2, y.at(value) - 2, 4, 4, series.colour);
      }
      line(points, series);
      line(fmt::format("{0},{2} {1},{2}", kPlotRight + 20, kPlotRight + 42, legend + 7), series);
      label(kPlotRight + 48, legend + 11, "", series.name);
      legend += kRowHeight;
    }
    return kPlotBottom + 34;
  }

  LogAxis draw_value_axis(const std::vector<Series>& all) {
    double low = HUGE_VAL;
    double high = 0;
    for (const Series& series : all) {
      for (const auto& [size, value] : series.points) {
        low = std::min(low, value);
        high = std::max(high, value);
      }
    }
    const int first = static_cast<int>(std::floor(std::log10(low)));
    const int last = static_cast<int>(std::floor(std::log10(high))) + 1;
    const LogAxis axis{std::pow(10, first), std::pow(10, last), kPlotBottom, kPlotTop};
    for (int power = first; power <= last; ++power) {
      const double value = std::pow(10, power);
      box(kPlotLeft, axis.at(value), kPlotRight - kPlotLeft, 1, "#d0d0d0");
      label(kPlotLeft - 8, axis.at(value) + 4, "text-anchor='end'",
            fmt::format("{:.{}f}", value, std::max(0, -power)));
    }
    return axis;
  }

  /// A contender keeps its colour in all panels. These stay distinct to colour-blind readers.
  const char* colour(const std::string& contender) {
    static constexpr std::array kColours{"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                         "#e69f00", "#56b4e9", "#000000"};
    return kColours[colours_.emplace(contender, colours_.size()).first->second % kColours.size()];
  }

  void label(double x, double y, std::string_view style, std::string_view text) {
    body_ +=
        fmt::format("<text x='{:.1f}' y='{:.1f}' {}>{}</text>\n", x, y, style, escape_xml(text));
  }

  void line(std::string_view points, const Series& series) {
    body_ += fmt::format("<polyline points='{}' fill='none' stroke='{}' stroke-width='2'{}/>\n",
                         points, series.colour, series.dashed ? " stroke-dasharray='5 3'" : "");
  }

  void box(double x, double y, double width, double height, std::string_view fill) {
    body_ += fmt::format("<rect x='{:.1f}' y='{:.1f}' width='{:.1f}' height='{:.1f}' fill='{}'/>\n",
                         x, y, width, height, fill);
  }

  std::string body_;
  double height_ = 0;
  std::map<std::string, size_t> colours_;
};

}  // namespace

std::string to_svg(const Report& report) {
  Drawing drawing;
  for (const auto results : by_title(report)) drawing.add_panel(results);
  return drawing.finish(
      fmt::format("{}; Linux {}; libfabric {}", report.processor, report.kernel, report.libfabric));
}

}  // namespace netshm::tool
