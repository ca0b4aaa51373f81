#include "tools/support/text.hpp"

#include <gmock/gmock.h>

#include "tools/support/error.hpp"

namespace netshm::tool {
namespace {

using testing::ElementsAre;

TEST(Sizes, UnderstandTheUsualSpellings) {
  EXPECT_THAT(parse_sizes({"0", "8", "8B", "4k", "4KiB", " 1 MB ", "2G"}),
              ElementsAre(0, 8, 8, 4096, 4096, 1 << 20, size_t{2} << 30));
}

TEST(Sizes, SweepByDoublingOrByAFactor) {
  EXPECT_THAT(parse_sizes({"1:8"}), ElementsAre(1, 2, 4, 8));
  EXPECT_THAT(parse_sizes({"8:1K:4", "3"}), ElementsAre(8, 32, 128, 512, 3));
}

TEST(Sizes, RefuseNonsense) {
  for (const char* text : {"", "K", "-1", "1.5K", "4X", "4ib", "65G", "99999999999999999999", "0:8",
                           "8:4", "8:", "1:8:1", "1:8:x", "1:2:3:4", "8 64", "4 K B"}) {
    EXPECT_THROW(parse_sizes({text}), UsageError) << text;
  }
}

TEST(Figures, KeepFourDigitsWithoutAnExponent) {
  EXPECT_EQ(format_figure(0), "0");
  EXPECT_EQ(format_figure(1234567.8), "1234568");
  EXPECT_EQ(format_figure(12.3456), "12.35");
  EXPECT_EQ(format_figure(0.00012345678), "0.0001235");
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(1536), "1.5 KiB");
}

TEST(Table, AlignsColumnsAndLetsARemarkRunOn) {
  Table table;
  table.add_column("name");
  table.add_column("n", Table::Align::kRight);
  table.add_column("x");
  table.add_row({"a", "100", "y"});
  table.add_row({"longer", "a remark of any length"});
  EXPECT_EQ(table.str(),
            "name      n  x\n"
            "a       100  y\n"
            "longer  a remark of any length\n");
}

}  // namespace
}  // namespace netshm::tool
