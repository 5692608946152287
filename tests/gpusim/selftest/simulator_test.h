#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <vector>

#include "tests/gpusim/gpusim.h"
#include "tests/gpusim/selftest/device_array.h"
#include "tests/gpusim/selftest/planted.h"

namespace weft::gpusim {

// Starts and ends with a device that has no fault.
class SimulatorTest : public testing::Test {
 protected:
  ~SimulatorTest() override { Reset(); }

  static testing::AssertionResult Faulted(FaultKind kind, const std::string& words) {
    const std::optional<Fault> fault = LastFault();
    if (!fault) return testing::AssertionFailure() << "there was no fault";
    const bool matches = fault->kind == kind && fault->message.find(words) != std::string::npos;
    return testing::AssertionResult(matches) << "the fault was: " << fault->message;
  }

  DeviceArray<int> data_{std::vector<int>(planted::kWords)};
};

}  // namespace weft::gpusim
