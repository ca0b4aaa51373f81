#include "tools/bench/report.hpp"

#include <gmock/gmock.h>

#include "tools/bench/driver.hpp"
#include "tools/bench/summary.hpp"

namespace netshm::tool {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

Result timed(const char* contender, size_t size, const std::vector<double>& rounds) {
  Result result{"latency", "tagged", size, contender};
  for (const double value : rounds) add_round(result, {{{"median", value, "ns"}}, "tcp", "shm"});
  return result;
}

/// The machine slows down in the second round, and only the second contender's turn in the third.
Report three_contenders(size_t size = 8) {
  Report report{.results = {timed("ours", size, {100, 400, 100}),
                            timed("a,\"b\"<c>", size, {200, 800, 1000}), timed("gone", size, {})}};
  report.results[2].status = Result::Status::kUnavailable;
  report.results[2].error = "no entry";
  summarise(report.results);
  return report;
}

TEST(Summary, TheRatioIsTheMedianOfPairsAndNotOfMedians) {
  const Report report = three_contenders();
  EXPECT_EQ(report.results[0].metrics[0].ratio, std::nullopt);
  EXPECT_EQ(report.results[1].metrics[0].value, 800);
  EXPECT_EQ(report.results[1].metrics[0].ratio, 0.5);
}

TEST(Summary, AFigureStandsUnderItsOwnUnit) {
  Report report{.results = {timed("ours", 8, {100}), timed("other", 8, {})}};
  add_round(report.results[1], Sample::parse("median 0.2 us"));
  summarise(report.results);
  EXPECT_THAT(to_table(report), HasSubstr("median (us)"));
  EXPECT_THAT(to_table(report), testing::ContainsRegex("other +- +- +0.2000"));
  EXPECT_THAT(to_svg(report), Not(HasSubstr("other")));
}

/// Two turns on near cores and three on far ones. The last is slow for both contenders.
Report duel_report(bool with_first) {
  Report report{.results = {{"latency", "tagged", 8, "ours"}, {"latency", "tagged", 8, "other"}}};
  add_round(report.results[0], Sample::parse("median 1 ns\nturn: 50 90\nturn: 70 110\n"
                                             "turn: 300 300\nturn: 300 400\nturn: 300 900"));
  add_round(report.results[1], Sample::parse("median 1 ns\nturn: 50 90\nturn: 70 110\n"
                                             "turn: 300 600\nturn: 300 500\nturn: 300 1800"));
  report.results[1].with_first = with_first;
  summarise(report.results);
  return report;
}

TEST(Summary, TurnsArePairedForNearAndFarCoresApart) {
  const Metric metric = from_json(to_json(duel_report(true))).results[1].metrics[0];
  EXPECT_EQ(metric.near->turns, 2);
  EXPECT_EQ(metric.near->handoff, 60);
  EXPECT_EQ(metric.near->spread, (Spread{95, 105}));
  EXPECT_EQ(metric.near->ratio, 1);
  EXPECT_EQ(metric.far->value, 600);
  EXPECT_EQ(metric.far->ratio, 0.5);
  EXPECT_EQ(metric.far->ratio_spread, (Spread{0.5, 0.65}));
  EXPECT_THAT(to_table(duel_report(true)), HasSubstr("100 (1.000)  600 (0.500)\n"));
  EXPECT_THAT(to_csv(duel_report(true)), HasSubstr(",median_far,600,ns,0.5000\n"));
  EXPECT_THAT(to_svg(duel_report(true)), HasSubstr(">other, far</text>"));
}

TEST(Summary, RoundsAreExtendedOnlyForTurnsThatLackADistance) {
  EXPECT_FALSE(lacks_near_or_far(timed("without turns", 8, {1})));
  Result result;
  for (int i = 0; i < 10; ++i) add_round(result, Sample::parse("rate 1 M/s\nturn: 50 1"));
  EXPECT_TRUE(lacks_near_or_far(result));
  for (int i = 0; i < 10; ++i) add_round(result, Sample::parse("rate 1 M/s\nturn: 300 1"));
  EXPECT_FALSE(lacks_near_or_far(result));
}

TEST(Summary, TurnsInOtherProcessesAreNotPaired) {
  const Metric metric = duel_report(false).results[1].metrics[0];
  EXPECT_EQ(metric.far->ratio, 400.0 / 600);
  EXPECT_EQ(metric.far->ratio_spread, std::nullopt);
}

TEST(Summary, TheVerdictTellsAMissingContenderFromAMissingPoint) {
  Report report = three_contenders();
  EXPECT_EQ(verdict(report), Exit::kUnavailable);
  report.results.push_back(timed("gone", 16, {1}));
  EXPECT_EQ(verdict(report), Exit::kSuccess);
  report.results[2].status = Result::Status::kFailed;
  EXPECT_EQ(verdict(report), Exit::kFailure);
}

TEST(Formats, Table) {
  EXPECT_EQ(to_table(three_contenders()),
            "tagged latency\n"
            "size  contender  path  median (ns)  first/this\n"
            " 8 B  ours       shm           100\n"
            " 8 B  a,\"b\"<c>   shm           800       0.500\n"
            " 8 B  gone       unavailable: no entry\n");
}

TEST(Formats, Csv) {
  EXPECT_EQ(to_csv(three_contenders()),
            "test,operation,size,contender,entry,path,status,metric,value,unit,ratio\n"
            "latency,tagged,8,ours,tcp,shm,ok,median,100,ns,\n"
            "latency,tagged,8,\"a,\"\"b\"\"<c>\",tcp,shm,ok,median,800,ns,0.5000\n"
            "latency,tagged,8,gone,,,unavailable,,,,\n");
}

TEST(Formats, ALabelIsNoFormulaInCsv) {
  for (const std::string label : {"=1+2", "+1", "-1", "@SUM(A1)", " =1", "\t=1"}) {
    EXPECT_THAT(to_csv({.results = {timed(label.c_str(), 8, {1})}}), HasSubstr(",'" + label + ','));
  }
  EXPECT_THAT(to_csv({.results = {timed("a\r=1", 8, {1})}}), HasSubstr(",\"a\r=1\","));
}

TEST(Formats, ALabelHasNoControlCharacterInSvgOrOnATerminal) {
  Report report{.results = {timed("a\x1b[2J\x01 µ \xff\xc2\x9b\xef\xbf\xbe\xc0\xbc\xe2", 8, {1})}};
  summarise(report.results);
  const char* shown = R"(a\x1b[2J\x01 µ \xff\xc2\x9b\xef\xbf\xbe\xc0\xbc\xe2)";
  EXPECT_THAT(to_svg(report), HasSubstr(shown));
  EXPECT_THAT(to_table(report), HasSubstr(shown));
}

TEST(Formats, JsonReadsBackWhole) {
  const Report report = three_contenders();
  const Report read = from_json(to_json(report));
  EXPECT_EQ(to_json(read), to_json(report));
  EXPECT_EQ(to_table(read), to_table(report));
  EXPECT_EQ(read.results[1].metrics[0].rounds, (std::vector<double>{200, 800, 1000}));
}

TEST(Formats, JsonWithoutSpreadsAndTurnsStillLoads) {
  const Report report = from_json(R"({"format": "netshm-bench", "version": 1, "date": "",
    "processor": "", "kernel": "", "libfabric": "2.6", "verified": false, "results": [
    {"test": "latency", "operation": "tagged", "size": 8, "contender": "a", "entry": "shm",
     "path": "", "status": "ok", "error": "",
     "metrics": [{"name": "median", "unit": "ns", "value": 200, "ratio": 0.5, "rounds": [200]}]}]})");
  EXPECT_THAT(to_table(report), HasSubstr("200  0.500\n"));
}

TEST(Formats, JsonOfAnotherKindIsRefused) {
  EXPECT_THAT([] { from_json(R"({"format": "netshm-bench", "version": 2})"); },
              ThrowsMessage<UsageError>(HasSubstr("version 2")));
  const std::string whole = to_json(three_contenders());
  std::string without_figures = whole;
  without_figures.replace(whole.find("unavailable"), strlen("unavailable"), "ok");
  for (const std::string& text : {std::string(), std::string("[]"), std::string("{}"),
                                  whole.substr(0, whole.size() / 2), without_figures}) {
    EXPECT_THROW(from_json(text), UsageError) << text;
  }
}

TEST(Formats, SvgHasBarsForOneSizeAndLinesForSeveral) {
  Report report = three_contenders(0);
  EXPECT_THAT(to_svg(report), HasSubstr("a,\"b\"&lt;c&gt;</text>"));
  EXPECT_THAT(to_svg(report), Not(HasSubstr("<polyline")));
  for (const Result& result : three_contenders(4096).results) report.results.push_back(result);
  // From the left edge to the right, on an axis from 100 to 1,000.
  EXPECT_THAT(to_svg(report), HasSubstr("<polyline points='80.0,330.0 640.0,330.0 '"));
  EXPECT_THAT(to_svg(report), HasSubstr(">4 KiB</text>"));
}

}  // namespace
}  // namespace netshm::tool
