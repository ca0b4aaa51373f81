// The table and the CSV.
#include "tools/bench/report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

bool is_like(const Metric& one, const Metric& other) {
  return one.name == other.name && one.unit == other.unit;
}

/// Every metric that some result has, in the order of their first appearance.
std::vector<const Metric*> columns_of(std::span<const Result> results) {
  std::vector<const Metric*> columns;
  for (const Result& result : results) {
    for (const Metric& metric : result.metrics) {
      const auto same = [&](const Metric* column) { return is_like(*column, metric); };
      if (std::none_of(columns.begin(), columns.end(), same)) columns.push_back(&metric);
    }
  }
  return columns;
}

/// "91.20", and "91.20 (0.960)" if there is a ratio.
std::string cell_of(const std::optional<TurnSummary>& turns) {
  if (!turns) return "-";
  return format_figure(turns->value) +
         (turns->ratio ? fmt::format(" ({:.3f})", *turns->ratio) : "");
}

/// With a row for each metric, for a test that has too many for a line.
std::string tall_table_of(std::span<const Result> results, std::span<const Metric* const> metrics) {
  Table table;
  table.add_column("figure");
  std::string failures;
  for (const Result& result : results) {
    table.add_column(result.contender, Table::Align::kRight);
    if (result.status != Result::Status::kOk)
      failures +=
          fmt::format("{}: {}: {}\n", result.contender, status_name(result.status), result.error);
  }
  for (const Metric* like : metrics) {
    std::vector<std::string> row{fmt::format("{} ({})", like->name, like->unit)};
    for (const Result& result : results) {
      const Metric* metric = result.find(*like);
      row.push_back(metric ? format_figure(metric->value) : "-");
    }
    table.add_row(std::move(row));
  }
  return table.str() + failures;
}

std::string table_of(std::span<const Result> results) {
  constexpr size_t kMostColumns = 12;
  const auto columns = columns_of(results);
  if (columns.size() > kMostColumns) return tall_table_of(results, columns);
  const bool compares = std::any_of(results.begin(), results.end(), [&](const Result& result) {
    return result.contender != results[0].contender;
  });
  Table table;
  table.add_column("size", Table::Align::kRight);
  table.add_column("contender");
  table.add_column("path");
  for (const Metric* column : columns) {
    table.add_column(fmt::format("{} ({})", column->name, column->unit), Table::Align::kRight);
  }
  table.add_column(compares ? "first/this" : "", Table::Align::kRight);
  const bool by_distance = std::ranges::any_of(results, &Result::has_turns);
  if (by_distance) {
    table.add_column("near cores", Table::Align::kRight);
    table.add_column("far cores", Table::Align::kRight);
  }

  for (const Result& result : results) {
    std::vector<std::string> row{result.size_text(), result.contender};
    if (result.status != Result::Status::kOk) {
      row.push_back(fmt::format("{}: {}", status_name(result.status), result.error));
    } else {
      row.push_back(result.path.empty() ? "-" : result.path);
      for (const Metric* column : columns) {
        const Metric* metric = result.find(*column);
        row.push_back(metric ? format_figure(metric->value) : "-");
      }
      const Metric& main = result.metrics.front();
      row.push_back(main.ratio ? fmt::format("{:.3f}", *main.ratio) : "");
      if (by_distance) row.insert(row.end(), {cell_of(main.near), cell_of(main.far)});
    }
    table.add_row(std::move(row));
  }
  return table.str();
}

std::string csv_field(std::string text) {
  // A spreadsheet runs a cell that starts like a formula, quoted or not, unless it has this mark.
  const size_t start = text.find_first_not_of(" \t\r\n");
  if (start != std::string::npos && text.find_first_of("=+-@") == start) text.insert(0, 1, '\'');
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

}  // namespace

std::string Result::title() const { return operation.empty() ? test : operation + ' ' + test; }

std::string Result::size_text() const {
  return size == 0 && operation.empty() ? "-" : format_size(size);
}

const Metric* Result::find(const Metric& like) const {
  for (const Metric& each : metrics) {
    if (is_like(each, like)) return &each;
  }
  return nullptr;
}

const char* status_name(Result::Status status) {
  switch (status) {
    case Result::Status::kOk: return "ok";
    case Result::Status::kUnavailable: return "unavailable";
    default: return "failed";
  }
}

std::vector<std::span<const Result>> by_title(const Report& report) {
  std::vector<std::span<const Result>> runs;
  for (auto first = report.results.begin(); first != report.results.end();) {
    const auto differs = [&](const Result& result) { return result.title() != first->title(); };
    const auto last = std::find_if(first, report.results.end(), differs);
    runs.emplace_back(&*first, last - first);
    first = last;
  }
  return runs;
}

std::string to_table(const Report& report) {
  std::vector<std::string> tables;
  for (const auto results : by_title(report)) {
    tables.push_back(fmt::format("{}{}\n{}", results[0].title(),
                                 report.verified ? ", every byte verified" : "",
                                 table_of(results)));
  }
  return fmt::to_string(fmt::join(tables, "\n"));
}

std::string to_csv(const Report& report) {
  std::string text = "test,operation,size,contender,entry,path,status,metric,value,unit,ratio\n";
  for (const Result& result : report.results) {
    const std::string start =
        fmt::format("{},{},{},{},{},{},{}", csv_field(result.test), csv_field(result.operation),
                    result.size, csv_field(result.contender), csv_field(result.entry),
                    csv_field(result.path), status_name(result.status));
    if (result.metrics.empty()) text += start + ",,,,\n";
    for (const Metric& metric : result.metrics) {
      const auto add_line = [&](const char* suffix, const Summary& summary) {
        text += fmt::format("{},{},{},{},{}\n", start, csv_field(metric.name + suffix),
                            format_figure(summary.value), csv_field(metric.unit),
                            summary.ratio ? format_figure(*summary.ratio) : "");
      };
      add_line("", metric);
      if (metric.near) add_line("_near", *metric.near);
      if (metric.far) add_line("_far", *metric.far);
    }
  }
  return text;
}

}  // namespace netshm::tool
