// The JSON form, which netshm(1) describes. Adding a field keeps the version.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "tools/bench/report.hpp"
#include "tools/support/error.hpp"

namespace netshm::tool {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kJsonFormat = "netshm-bench";
constexpr int kJsonVersion = 1;

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

/// Older files lack some fields.
template <class Value>
void get_if_present(const Json& json, const char* name, std::optional<Value>& value) {
  if (json.contains(name) && !json[name].is_null()) value = json[name].get<Value>();
}

void encode_summary(const Summary& summary, Json& json) {
  json["value"] = summary.value;
  json["spread"] = or_null(summary.spread);
  json["ratio"] = or_null(summary.ratio);
  json["ratio_spread"] = or_null(summary.ratio_spread);
}

void decode_summary(const Json& json, Summary& summary) {
  json.at("value").get_to(summary.value);
  get_if_present(json, "spread", summary.spread);
  get_if_present(json, "ratio", summary.ratio);
  get_if_present(json, "ratio_spread", summary.ratio_spread);
}

Json encode_turns(const std::optional<TurnSummary>& summary) {
  if (!summary) return {};
  Json json{{"turns", summary->turns}, {"handoff", summary->handoff}};
  encode_summary(*summary, json);
  return json;
}

std::optional<TurnSummary> decode_turns(const Json& json) {
  if (json.is_null()) return {};
  TurnSummary summary;
  decode_summary(json, summary);
  json.at("turns").get_to(summary.turns);
  json.at("handoff").get_to(summary.handoff);
  return summary;
}

Json encode_result(const Result& result) {
  Json metrics = Json::array();
  for (const Metric& metric : result.metrics) {
    Json json{{"name", metric.name}, {"unit", metric.unit}};
    encode_summary(metric, json);
    json["rounds"] = metric.rounds;
    json["near"] = encode_turns(metric.near);
    json["far"] = encode_turns(metric.far);
    metrics.push_back(std::move(json));
  }
  return {{"test", result.test},
          {"operation", result.operation},
          {"size", result.size},
          {"contender", result.contender},
          {"entry", result.entry},
          {"path", result.path},
          {"status", status_name(result.status)},
          {"error", result.error},
          {"with_first", result.with_first},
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
  result.with_first = json.value("with_first", false);
  result.status = decode_status(json.at("status").get<std::string>());
  for (const Json& each : json.at("metrics")) {
    Metric& metric = result.metrics.emplace_back();
    each.at("name").get_to(metric.name);
    each.at("unit").get_to(metric.unit);
    each.at("rounds").get_to(metric.rounds);
    decode_summary(each, metric);
    metric.near = decode_turns(each.value("near", Json()));
    metric.far = decode_turns(each.value("far", Json()));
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
