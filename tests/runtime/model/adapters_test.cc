// Adapters against peft, teacher-forced.
#include <gtest/gtest.h>

#include <filesystem>
#include <string>

#include "runtime/base/json.h"
#include "runtime/checkpoint/peft.h"
#include "runtime/model/layout.h"
#include "tests/runtime/model/accuracy.h"

namespace weft {
namespace {

class AdapterAccuracyTest : public AccuracyTest {};

TEST_P(AdapterAccuracyTest, MatchesPeft) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("tests/fixtures/adapters")) {
    SCOPED_TRACE(entry.path());
    const JsonField config = JsonField::Load(PeftFiles(entry.path()).config).value();
    const auto base = config["base_model_name_or_path"].Required<std::string>();
    const ModelFiles files = ModelFiles::Open("tests/fixtures/" + base).value();
    const bool quantized = files.layout->body().back().format != WeightFormat::kFloat;
    const Expected expected = ReadExpected(entry.path());
    EXPECT_LT(ErrorOf(backend(), files, expected, tokens(), {}, {{{"tuned", entry.path()}}}),
              Allowed(quantized));
    // Or the first could pass with the adapter left out.
    if (on_cpu()) {
      EXPECT_GT(ErrorOf(backend(), files, expected, 16), 2 * Allowed(quantized));
    }
    ++count;
  }
  EXPECT_GT(count, 0);
}

WEFT_TEST_ON_DEVICES(AdapterAccuracyTest);

}  // namespace
}  // namespace weft
