// The harness of the conformance programs. A test reads:
//
//   TEST(Tagged, Arrives) {
//     run_pair({}, [](Node& node) {
//       if (node.rank.id() == 0) node.send(node.other, pattern(7, 100), /*tag=*/1);
//       else EXPECT_TRUE(holds_pattern(node.receive(100, /*tag=*/1), 7));
//     });
//   }
//
// The test's own process stays free of libfabric and of threads, so that it can fork under the
// sanitizers: call libfabric only inside a rank. Every wait has a deadline, and throws past it.
#pragma once

#include <gtest/gtest.h>

#include "fabtests/support/endpoint.hpp"
#include "fabtests/support/network.hpp"
#include "fabtests/support/objects.hpp"
#include "fabtests/support/pattern.hpp"
#include "fabtests/support/ranks.hpp"
#include "fabtests/support/target.hpp"
#include "fabtests/support/waiting.hpp"
