#include "core/tables/address_table.hpp"

#include <gtest/gtest.h>

#include "tests/support/dice.hpp"

namespace netshm::test {
namespace {

TEST(AddressTable, AgreesWithALinearModel) {
  struct Slot {
    uint32_t name;
    size_t uses;
  };
  for (uint64_t seed = 0; seed < 10; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    AddressTable table(sizeof(uint32_t));
    std::vector<Slot> model;
    const size_t names = dice.pick({5, 60, 400});
    for (int step = 0; step < 2000; ++step) {
      const auto name = static_cast<uint32_t>(dice.below(names));
      const Address address(bytes_of(name));
      size_t index = 0;
      while (index < model.size() && (model[index].uses == 0 || model[index].name != name)) ++index;
      const bool present = index < model.size();
      ASSERT_EQ(table.find(address), present ? index : FI_ADDR_NOTAVAIL);
      if (present && !dice.one_in(3)) {
        ASSERT_TRUE(table.at(index) == address);
        ASSERT_EQ(table.remove(index), --model[index].uses == 0);
        ASSERT_EQ(table.contains(index), model[index].uses > 0);
        continue;
      }
      if (!present) index = std::ranges::find(model, 0, &Slot::uses) - model.begin();
      if (index == model.size()) model.push_back({});
      model[index] = {name, model[index].uses + 1};
      ASSERT_EQ(table.insert(address), index);
      ASSERT_EQ(table.extent(), model.size());
    }
  }
}

TEST(AddressTable, TellsApartTheHoldersOfOnePortAndSharesAnEntryWithThePortAlone) {
  AddressTable table(sizeof(uint32_t));
  const Address place(bytes_of(uint32_t{7}));
  const auto holder = [&](uint64_t number) { return place.with_token(Token{100 + number}); };
  for (uint64_t number = 0; number < 100; ++number) ASSERT_EQ(table.insert(holder(number)), number);
  ASSERT_TRUE(table.remove(50));
  for (uint64_t number = 0; number < 100; ++number)
    EXPECT_EQ(table.find(holder(number)), number == 50 ? FI_ADDR_NOTAVAIL : number);
  EXPECT_EQ(table.find(place.with_token(Token::none)), FI_ADDR_NOTAVAIL);

  // The host and port alone mean the holder that came last, whatever its number and the table's
  // size.
  ASSERT_EQ(table.insert(holder(200)), 50);
  for (uint32_t other = 1000; other < 2000; ++other) table.insert(Address(bytes_of(other)));
  EXPECT_EQ(table.insert(place), 50);
  EXPECT_EQ(table.at(50).token(), holder(200).token());

  const Address alone(bytes_of(uint32_t{8}));
  const size_t index = table.insert(alone);
  EXPECT_EQ(table.find(alone.with_token(Token{5})), index);
  EXPECT_EQ(table.insert(alone.with_token(Token{5})), index);
  EXPECT_EQ(table.find(alone.with_token(Token{6})), FI_ADDR_NOTAVAIL);
}

}  // namespace
}  // namespace netshm::test
