#include <gmock/gmock.h>

#include "tools/doctor/replay/rank.hpp"
#include "tools/inspect/inspector.hpp"

namespace netshm::tool {
namespace {

TEST(Statistics, TolerateNewAndMissingFieldsButNoNewVersion) {
  const auto contexts = parse_statistics(
      "netshm-stats 1\nentry=net;shm shm.tx_bytes=12 novelty=x\nentry=net context=1\n");
  ASSERT_EQ(contexts.size(), 2);
  EXPECT_EQ(contexts[0].text("entry"), "net;shm");
  EXPECT_EQ(contexts[0].number("shm.tx_bytes"), 12);
  EXPECT_EQ(contexts[1].number("shm.tx_bytes"), 0);
  EXPECT_THROW(parse_statistics("netshm-stats 2\n"), std::runtime_error);
  EXPECT_THROW(parse_statistics(""), std::runtime_error);
}

TEST(Statistics, CannotCommandTheTerminal) { EXPECT_EQ(printable("a\033[2Jb\n"), "a [2Jb\n"); }

TEST(Replay, NamesTheDemandThatIsRefusedAndNoOther) {
  const Channel nobody{Fd()};
  replay::Rank rank(0, nobody);
  replay::Query query{
      FI_VERSION(1, 5),
      "tcp",
      0,
      {{"tagged", [](fi_info& hints) { hints.caps |= FI_TAGGED; }},
       {"huge inject", [](fi_info& hints) { hints.tx_attr->inject_size = 1 << 30; }},
       {"order", [](fi_info& hints) { hints.tx_attr->msg_order = FI_ORDER_SAS; }}}};
  const auto ask = [&] { rank.find_entry(query); };
  EXPECT_THAT(ask,
              testing::ThrowsMessage<std::runtime_error>(testing::StrEq("refused: huge inject")));
  query.provider = "misspelt";
  EXPECT_THAT(ask,
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("no entry at all")));
}

}  // namespace
}  // namespace netshm::tool
