// The JSON form, which docs/tool.md describes. Adding a field keeps the version.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "tools/bench/report.hpp"
#include "tools/support/error.hpp"

namespace netshm::tool {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kJsonFormat = "netshm-bench";
constexpr int kJsonVersion = 1;

Json encode_result(const Result& result) {
  Json metrics = Json::array();
  for (const Metric& metric : result.metrics) {
    metrics.push_back({{"name", metric.name},
                       {"unit", metric.unit},
                       {"value", metric.value},
                       {"ratio", metric.ratio ? Json(*metric.ratio) : Json()},
                       {"rounds", metric.rounds}});
  }
  return {{"test", result.test},
          {"operation", result.operation},
          {"size", result.size},
          {"contender", result.contender},
          {"entry", result.entry},
          {"path", result.path},
          {"status", status_name(result.status)},
          {"error", result.error},
          {"metrics", metrics}};
}

Result::Status decode_status(const std::string& name) {
  using enum Result::Status;
  for (const auto status : {kOk, kUnavailable, kFailed}) {
    if (name == status_name(status)) return status;
  }
  throw UsageError(fmt::format("'{}' is not a status", name));
}

Result decode_result(const Json& json) {
  Result result;
  json.at("test").get_to(result.test);
  json.at("operation").get_to(result.operation);
  json.at("size").get_to(result.size);
  json.at("contender").get_to(result.contender);
  json.at("entry").get_to(result.entry);
  json.at("path").get_to(result.path);
  json.at("error").get_to(result.error);
  result.status = decode_status(json.at("status").get<std::string>());
  for (const Json& each : json.at("metrics")) {
    Metric& metric = result.metrics.emplace_back();
    each.at("name").get_to(metric.name);
    each.at("unit").get_to(metric.unit);
    each.at("value").get_to(metric.value);
    each.at("rounds").get_to(metric.rounds);
    if (!each.at("ratio").is_null()) metric.ratio = each.at("ratio").get<double>();
  }
  if (result.metrics.empty() == (result.status == Result::Status::kOk)) {
    throw UsageError("a result must have metrics if its status is ok, and only then");
  }
  return result;
}

}  // namespace

std::string to_json(const Report& report) {
  Json results = Json::array();
  for (const Result& result : report.results) results.push_back(encode_result(result));
  const Json json{{"format", kJsonFormat},       {"version", kJsonVersion},
                  {"date", report.date},         {"processor", report.processor},
                  {"kernel", report.kernel},     {"libfabric", report.libfabric},
                  {"verified", report.verified}, {"results", results}};
  return json.dump(1, ' ', false, Json::error_handler_t::replace) + '\n';
}

Report from_json(const std::string& text) try {
  const Json json = Json::parse(text);
  if (!json.is_object() || json.value("format", Json()) != kJsonFormat) {
    throw UsageError("it does not hold results of netshm bench");
  }
  if (json.at("version") != kJsonVersion) {
    throw UsageError(fmt::format("its results are of version {}, and this netshm reads version {}",
                                 json.at("version").dump(), kJsonVersion));
  }
  Report report;
  json.at("date").get_to(report.date);
  json.at("processor").get_to(report.processor);
  json.at("kernel").get_to(report.kernel);
  json.at("libfabric").get_to(report.libfabric);
  json.at("verified").get_to(report.verified);
  for (const Json& each : json.at("results")) report.results.push_back(decode_result(each));
  return report;
} catch (const Json::exception& error) {
  throw UsageError(error.what());
}

}  // namespace netshm::tool
