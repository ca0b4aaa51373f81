// A JobReport as text and as JSON.
#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "tools/monitor/job_report.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

using ReportJson = nlohmann::ordered_json;

template <class Number>
std::string percentage(Number part, Number whole) {
  return fmt::format("{:.0f}%",
                     whole > 0 ? 100 * static_cast<double>(part) / static_cast<double>(whole) : 0);
}

std::string counted(size_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string table_of_paths(const Totals& totals) {
  Table table;
  table.add_column("  path");
  for (const char* title : {"messages", "bytes"}) table.add_column(title, Table::Align::kRight);
  table.add_row({"  shm", fmt::to_string(totals.shm.messages), format_size(totals.shm.bytes)});
  table.add_row({"  net", fmt::to_string(totals.net.messages), format_size(totals.net.bytes)});
  if (totals.tcp_bytes > 0) table.add_row({"    over TCP", "-", format_size(totals.tcp_bytes)});
  return table.str();
}

std::string table_of_sizes(const Totals& totals) {
  constexpr double kWidestBar = 40;
  Table table;
  table.add_column("  size");
  for (const char* title : {"messages", "share"}) table.add_column(title, Table::Align::kRight);
  table.add_column("");
  const auto most = static_cast<double>(std::ranges::max(totals.sizes));
  for (size_t i = 0; i < size_classes::kCount; ++i) {
    const uint64_t count = totals.sizes[i];
    if (count == 0) continue;
    const bool is_last = i + 1 == size_classes::kCount;
    table.add_row(
        {(is_last ? "  above " : "  up to ") + format_size(size_classes::largest_of(i - is_last)),
         fmt::to_string(count), percentage(count, totals.messages()),
         std::string(std::lround(kWidestBar * static_cast<double>(count) / most), '#')});
  }
  return table.str();
}

ReportJson json_of(const Totals& totals) {
  return {{"messages", totals.messages()},
          {"bytes", totals.bytes()},
          {"shm", {{"messages", totals.shm.messages}, {"bytes", totals.shm.bytes}}},
          {"net",
           {{"messages", totals.net.messages},
            {"bytes", totals.net.bytes},
            {"tcp_bytes", totals.tcp_bytes}}},
          {"retransmissions", totals.retransmissions},
          {"unexpected", totals.unexpected}};
}

ReportJson identity_of(const Process& process) {
  return {{"rank", process.rank ? ReportJson(process.rank->index) : ReportJson()},
          {"host", process.host},
          {"pid", process.pid}};
}

}  // namespace

std::string to_text(const JobReport& report) {
  std::string text = fmt::format("netshm: report of {} on {}", counted(report.ranks.size(), "rank"),
                                 counted(report.hosts, "host"));
  if (report.unheard > 0) text += fmt::format("; {} more gave no statistics", report.unheard);
  if (report.ranks.empty()) return text + '\n';

  const Totals& totals = report.totals;
  text += "\n\n" + table_of_paths(totals) + '\n';
  if (totals.messages() > 0) text += table_of_sizes(totals) + '\n';
  text += fmt::format("  retransmitted  {}\n", counted(totals.retransmissions, "datagram"));
  text += fmt::format("  unexpected     {}, {} of those received\n",
                      counted(totals.unexpected, "message"),
                      percentage(totals.unexpected, totals.received));
  text += fmt::format("  waiting        {:.3g} s of {:.3g} s, {}, for the median rank\n",
                      report.seconds_waited, report.seconds,
                      percentage(report.seconds_waited, report.seconds));
  for (const auto& each : report.outliers) text += fmt::format("  stands out     {}\n", each.text);
  for (const auto& each : report.advice) text += fmt::format("  advice         {}\n", each.text);
  return text;
}

std::string to_json(const JobReport& report, int exit_code) {
  ReportJson json{{"format", "netshm-report"},
                  {"version", 1},
                  {"exit_code", exit_code},
                  {"hosts", report.hosts},
                  {"unheard", report.unheard},
                  {"seconds", report.seconds},
                  {"seconds_waited", report.seconds_waited}};
  json.update(json_of(report.totals));
  for (const char* list : {"sizes", "outliers", "advice", "ranks"})
    json[list] = ReportJson::array();
  for (size_t i = 0; i < size_classes::kCount; ++i) {
    const bool is_last = i + 1 == size_classes::kCount;
    json["sizes"].push_back(
        {{"up_to", is_last ? ReportJson() : ReportJson(size_classes::largest_of(i))},
         {"messages", report.totals.sizes[i]}});
  }
  for (const auto& each : report.outliers) {
    ReportJson& item = json["outliers"].emplace_back(identity_of(*each.process));
    item.update({{"measure", each.measure}, {"value", each.value}, {"median", each.median}});
  }
  for (const auto& each : report.advice)
    json["advice"].push_back({{"topic", each.topic}, {"text", each.text}});
  for (const Process* each : report.ranks) {
    ReportJson& item = json["ranks"].emplace_back(identity_of(*each));
    item.update({{"entry", each->entry},
                 {"seconds", each->seconds},
                 {"seconds_waited", each->seconds_waited}});
    item.update(json_of(each->totals));
  }
  return json.dump(1) + '\n';
}

}  // namespace netshm::tool
