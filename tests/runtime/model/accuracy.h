// How far a model is from float32 transformers, teacher-forced, and how far it may be.
#pragma once

#include <filesystem>

#include "runtime/generator/options.h"
#include "runtime/model/model_files.h"
#include "runtime/model/weight_options.h"
#include "tests/runtime/model/expected.h"
#include "tests/support/devices.h"

namespace weft {

// The root-mean-square error over the logprobs of each true token and of the likeliest ones, for
// the first `tokens` positions. The last of them is decoded, and the others are prefilled.
double ErrorOf(Backend& backend, const ModelFiles& files, const Expected& expected, int tokens,
               const WeightOptions& weights = {}, const AdapterOptions& adapters = {});
// Against the folder's own expected.json.
double ErrorOf(Backend& backend, const std::filesystem::path& folder, int tokens);

double CpuTolerance(bool quantized);
double GpuTolerance(DType dtype, bool quantized);

class AccuracyTest : public DeviceTest {
 protected:
  static bool on_cpu() { return GetParam().kind == DeviceKind::kCpu; }

  // The simulator is slow. These many still cross a page, and the fixtures' window.
  static int tokens() { return on_cpu() ? 200 : 32; }

  static double Allowed(bool quantized) {
    return on_cpu() ? CpuTolerance(quantized) : GpuTolerance(GetParam().activations, quantized);
  }
};

}  // namespace weft
