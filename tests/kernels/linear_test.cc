#include <algorithm>
#include <string>

#include "kernels/block_fields.h"
#include "kernels/half.h"
#include "kernels/minifloat.h"
#include "tests/kernels/compare.h"
#include "tests/kernels/linear_errors.h"
#include "tests/support/devices.h"
#include "tests/support/random.h"

namespace weft {
namespace {

constexpr QuantizedSpec kSpecs[] = {
    {.inputs = 256, .outputs = 64, .bits = 4, .group_size = 128},
    {.inputs = 96, .outputs = 37, .bits = 4, .group_size = 32, .symmetric = false},
    {.inputs = 320, .outputs = 130, .bits = 4, .group_size = 128, .symmetric = false},
    {.inputs = 224, .outputs = 17, .bits = 4, .group_size = 224},
    {.inputs = 32, .outputs = 1, .bits = 4, .group_size = 128},
    {.inputs = 150, .outputs = 40, .bits = 4, .group_size = 64, .shuffled = true},
    {.inputs = 320, .outputs = 72, .bits = 8, .group_size = 128},
    {.inputs = 96, .outputs = 37, .bits = 8, .group_size = 32, .symmetric = false},
    {.inputs = 160, .outputs = 9, .bits = 8, .group_size = 160, .symmetric = false},
    {.inputs = 75, .outputs = 24, .bits = 8, .group_size = 32, .shuffled = true},
};

struct MinifloatSpec {
  Minifloat format;
  int inputs;
  int outputs;
  int group_size = 0;
};

constexpr MinifloatSpec kMinifloatSpecs[] = {
    {Minifloat::kFp8, 256, 64, 128}, {Minifloat::kFp8, 320, 130, 128},
    {Minifloat::kFp8, 96, 37, 32},   {Minifloat::kFp8, 77, 9, 77},
    {Minifloat::kFp8, 150, 17, 64},  {Minifloat::kMxFp4, 32, 1},
    {Minifloat::kMxFp4, 352, 130},   {Minifloat::kNvFp4, 16, 3},
    {Minifloat::kNvFp4, 176, 130},
};

std::string Describe(const MinifloatSpec& spec) {
  return (testing::Message() << "format " << static_cast<int>(spec.format) << ", " << spec.inputs
                             << " x " << spec.outputs)
      .GetString();
}

std::string Describe(const QuantizedSpec& spec) {
  return (testing::Message() << spec.bits << " bits, " << spec.inputs << " x " << spec.outputs
                             << ", groups of " << spec.group_size)
      .GetString();
}

// Integers up to 127, which every activation type holds. Each block of 32 stored rows has a 127,
// and the others are small enough to keep the bounds of a CPU's int8.
HostMatrix IntegerInputs(Random& random, int rows, const QuantizedMatrix& matrix) {
  HostMatrix in(rows, matrix.inputs);
  for (int i = 0; i < rows; ++i) {
    int marked_block = -1;
    for (int k = 0; k < matrix.stored_rows(); ++k) {
      const int input = matrix.input_order.empty() ? k : matrix.input_order[k];
      if (input == QuantizedMatrix::kZeroInput) continue;
      const int sign = (k + i) % 2 == 0 ? 1 : -1;
      in[i][input] = sign * (k / 32 == marked_block ? random.Below(43) : 127);
      marked_block = k / 32;
    }
  }
  return in;
}

// Gives what `out` holds after the layer has written to its columns from `first_column` on.
HostMatrix Apply(Backend& backend, const LinearLayer& layer, int outputs, const HostMatrix& in,
                 const HostMatrix& out, DType out_dtype, Combine combine, int first_column) {
  const auto in_buffer = ToDevice(backend, backend.activation_dtype(), in);
  const auto out_buffer = ToDevice(backend, out_dtype, out);
  RunStep(backend, BatchOfRows(in.rows), [&](Step& step) {
    step.Linear(layer, in_buffer->tensor(), out_buffer->tensor().Columns(first_column, outputs),
                combine);
  });
  return ToHost(backend, out_buffer->tensor());
}

HostMatrix Apply(Backend& backend, const LinearWeights& weights, const HostMatrix& in) {
  HostMatrix out(in.rows, OutputsOf(weights));
  std::ranges::fill(out.values, kNan);
  return Apply(backend, *backend.Load(weights), out.columns, in, out, DType::kF32, Combine::kStore,
               0);
}

struct Output {
  DType dtype = DType::kF32;
  Combine combine = Combine::kStore;
  int margin = 0;  // Columns on each side of the view, which must not change.
};

class LinearTest : public DeviceTest {
 protected:
  static DType activations() { return GetParam().activations; }

  void ExpectNearReference(const LinearWeights& weights, int rows, const Output& output = {}) {
    SCOPED_TRACE(testing::Message() << rows << " rows");
    const int outputs = OutputsOf(weights);
    const HostMatrix in = random_.Values(rows, InputsOf(weights), activations(), 2);
    const HostMatrix old = random_.Values(rows, outputs + 2 * output.margin, output.dtype);
    const HostMatrix results = reference::Linear(weights, in);
    const HostMatrix errors = LinearErrors(weights, in, activations());

    HostMatrix expected = old;
    HostMatrix tolerance(old.rows, old.columns);
    for (int i = 0; i < rows; ++i) {
      for (int n = 0; n < outputs; ++n) {
        float& value = expected[i][output.margin + n];
        value = reference::Combined(output.combine, value, results[i][n]);
        tolerance[i][output.margin + n] =
            errors[i][n] + 2 * Roundoff(output.dtype) * std::abs(value);
      }
    }
    EXPECT_TRUE(Near(Apply(backend(), *backend().Load(weights), outputs, in, old, output.dtype,
                           output.combine, output.margin),
                     expected, [&](int i, int c) { return tolerance[i][c]; }));
  }

  // One of each kind of kernel.
  std::vector<Matrix> Matrices(int inputs, int outputs) {
    return {random_.Quantized({inputs, outputs, 4, 128, false}),
            random_.Quantized({inputs, outputs, 8, 32}),
            random_.Dense(inputs, outputs, DType::kF16),
            random_.Blocks(inputs, outputs, BlockType::kQ5_1),
            random_.Minifloats(inputs, outputs, Minifloat::kFp8),
            random_.Minifloats(inputs, outputs, Minifloat::kNvFp4)};
  }

  Random random_{1};
};

TEST_P(LinearTest, QuantizedMatchesReference) {
  for (const QuantizedSpec& spec : kSpecs) {
    SCOPED_TRACE(Describe(spec));
    for (const int rows : {1, 19}) ExpectNearReference({random_.Quantized(spec)}, rows);
  }
}

// With nothing to round, a single misplaced code, zero point or scale shows.
TEST_P(LinearTest, QuantizedIsExactOnIntegers) {
  for (const QuantizedSpec& spec : kSpecs) {
    SCOPED_TRACE(Describe(spec));
    QuantizedMatrix matrix = random_.Quantized(spec);
    for (float& scale : matrix.scales) {
      scale = std::ldexp(random_.Below(2) == 0 ? 1.0f : -1.0f, -6 - random_.Below(3));
    }
    for (const int rows : {1, 3, 35}) {
      const HostMatrix in = IntegerInputs(random_, rows, matrix);
      EXPECT_TRUE(Equal(Apply(backend(), {matrix}, in), reference::Linear({matrix}, in))) << rows;
    }
  }
}

TEST_P(LinearTest, ExtremeCodesAndActivationsDoNotSaturate) {
  for (const int bits : {4, 8}) {
    QuantizedMatrix matrix = random_.Quantized({256, 16, bits, 128});
    std::ranges::fill(matrix.scales, 0x1p-8f);
    for (size_t i = 0; i < matrix.codes.size(); ++i) matrix.codes[i] = i % 2 == 0 ? ~0u : 0u;
    const int zeros[] = {0, (1 << bits) - 1, 1 << (bits - 1), 1};
    for (size_t i = 0; i < matrix.zeros.size(); ++i) matrix.zeros[i] = zeros[i / 2 % 4];
    for (const int rows : {3, 33}) {
      HostMatrix in(rows, matrix.inputs);
      for (int i = 0; i < rows; ++i) std::ranges::fill(in[i], 127.0f * (i % 3 - 1));
      // Four inputs that must fit in 8 bits together round from 63.25 to 63 each. Their scale is
      // then no power of two, so terms of 2^14 that cancel leave a last bit.
      const HostMatrix expected = reference::Linear({matrix}, in);
      const bool rounds = bits == 8 && activations() == DType::kF32;
      EXPECT_TRUE(Near(Apply(backend(), {matrix}, in), expected, [&](int i, int n) {
        return rounds ? std::abs(expected[i][n]) / 127 + 0x1p-9 : 0;
      })) << bits;
    }
  }
}

TEST_P(LinearTest, ScalesNeedNotBeHalves) {
  QuantizedMatrix matrix = random_.Quantized({64, 24, 4, 32});
  for (float& scale : matrix.scales) scale *= random_.Uniform(1, 2);
  ExpectNearReference({matrix}, 2);
}

TEST_P(LinearTest, DenseMatchesReference) {
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
    for (const auto& [inputs, outputs] : {std::pair{128, 64}, {77, 35}, {1, 3}, {600, 18}}) {
      SCOPED_TRACE(testing::Message() << NameOf(dtype) << ", " << inputs << " x " << outputs);
      for (const int rows : {1, 19}) {
        ExpectNearReference({random_.Dense(inputs, outputs, dtype)}, rows);
      }
    }
  }
}

TEST_P(LinearTest, DenseIsExactOnIntegers) {
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
    DenseMatrix matrix = random_.Dense(203, 45, dtype);
    for (int i = 0; i < matrix.inputs * matrix.outputs; ++i) {
      StoreFloat(random_.Below(255) - 127, matrix.values.data(), dtype, i);
    }
    for (const int rows : {2, 35}) {
      HostMatrix in(rows, matrix.inputs);
      for (float& x : in.values) x = random_.Below(255) - 127;
      EXPECT_TRUE(Equal(Apply(backend(), {matrix}, in), reference::Linear({matrix}, in)));
    }
  }
}

TEST_P(LinearTest, MinifloatsMatchReference) {
  for (const MinifloatSpec& spec : kMinifloatSpecs) {
    SCOPED_TRACE(Describe(spec));
    for (const int rows : {1, 19}) {
      ExpectNearReference(
          {random_.Minifloats(spec.inputs, spec.outputs, spec.format, spec.group_size)}, rows);
    }
  }
}

// With nothing to round, a single misplaced code or scale shows.
TEST_P(LinearTest, MinifloatsAreExactOnIntegers) {
  for (const MinifloatSpec& spec : kMinifloatSpecs) {
    SCOPED_TRACE(Describe(spec));
    MinifloatMatrix matrix =
        random_.Minifloats(spec.inputs, spec.outputs, spec.format, spec.group_size);
    for (float& scale : matrix.scales) scale = std::ldexp(1.0f, -random_.Below(3));
    for (float& scale : matrix.output_scales) scale = std::ldexp(1.0f, -random_.Below(9));
    // From 1 to 3.75, so that no sum outgrows a float's 24 bits.
    if (matrix.bits() == 8) {
      for (uint8_t& code : matrix.codes) code = 0x38 + (code & 0x8F);
    }
    for (const int rows : {1, 3, 51}) {
      // Every 16 inputs have a 127, so int8 holds them all.
      HostMatrix in(rows, spec.inputs);
      for (int i = 0; i < rows; ++i) {
        for (int k = 0; k < spec.inputs; ++k) in[i][k] = k % 16 ? random_.Below(255) - 127 : 127;
      }
      EXPECT_TRUE(Equal(Apply(backend(), {matrix}, in), reference::Linear({matrix}, in))) << rows;
    }
  }
}

// Each row picks out one input, so each result is one weight. The weights pair every code with
// scales both large and small, and with every scale of NVFP4.
TEST_P(LinearTest, EveryMinifloatIsExact) {
  HostMatrix in(32, 32);
  for (int i = 0; i < in.rows; ++i) in[i][i] = 127;
  for (const Minifloat format : {Minifloat::kFp8, Minifloat::kMxFp4, Minifloat::kNvFp4}) {
    SCOPED_TRACE(static_cast<int>(format));
    MinifloatMatrix matrix = random_.Minifloats(in.columns, 64, format);
    for (int i = 0; i < matrix.codes.size(); ++i) {
      const int fp8 = i % 254;  // Two of the 256 are NaN.
      matrix.codes[i] = matrix.bits() == 8 ? fp8 + fp8 / 127 : i % 16 + (i + 5) % 16 * 16;
    }
    for (int i = 0; i < matrix.scales.size(); ++i) {
      matrix.scales[i] =
          format == Minifloat::kNvFp4 ? E4M3ToFloat(i % 127) : std::ldexp(1.0f, i / 2 - 24);
    }
    for (float& scale : matrix.output_scales) scale = std::ldexp(1.0f, -random_.Below(20));
    EXPECT_TRUE(Equal(Apply(backend(), {matrix}, in), reference::Linear({matrix}, in)));
  }
}

TEST_P(LinearTest, ExtremeFp4CodesAndActivationsDoNotSaturate) {
  for (const Minifloat format : {Minifloat::kMxFp4, Minifloat::kNvFp4}) {
    MinifloatMatrix matrix = random_.Minifloats(64, 8, format);
    std::ranges::fill(matrix.scales, 1.0f);
    std::ranges::fill(matrix.output_scales, 1.0f);
    for (size_t i = 0; i < matrix.codes.size(); ++i) matrix.codes[i] = i / 32 % 2 ? 0xFF : 0x77;
    HostMatrix in(3, matrix.inputs);
    for (int i = 0; i < in.rows; ++i) std::ranges::fill(in[i], 127.0f * (i - 1));
    EXPECT_TRUE(Equal(Apply(backend(), {matrix}, in), reference::Linear({matrix}, in)));
  }
}

TEST_P(LinearTest, BlocksMatchReference) {
  for (int type = 0; type < kBlockTypes; ++type) {
    SCOPED_TRACE(kBlockFormats[type].name);
    const LinearWeights weights{
        random_.Blocks(3 * kBlockFormats[type].weights, 37, static_cast<BlockType>(type))};
    for (const int rows : {1, 19}) ExpectNearReference(weights, rows);
  }
}

// Each row picks out one input, so each result is one weight, which a GPU rounds to 16 bits. Where
// a type has offsets, a weight is the difference of larger numbers.
TEST_P(LinearTest, EveryWeightOfABlockKeepsItsValue) {
  HostMatrix in(BlockFormat::kMostWeights, BlockFormat::kMostWeights);
  for (int i = 0; i < in.rows; ++i) in[i][i] = 127;
  for (int index = 0; index < kBlockTypes; ++index) {
    const auto type = static_cast<BlockType>(index);
    const LinearWeights weights{random_.Blocks(in.columns, 20, type)};
    const HostMatrix expected = reference::Linear(weights, in);
    const bool is_integers = type == BlockType::kQ4_0 || type == BlockType::kQ8_0;
    const double relative = (is_integers ? 2 : 1) * Roundoff(activations()) + 0x1p-22;
    const double absolute =
        127 * 0x1p-25 +
        (FormatOf(type).has_offsets ? 0x1p-20 * std::ranges::max(expected.values) : 0);
    EXPECT_TRUE(Near(Apply(backend(), weights, in), expected, [&](int i, int n) {
      return relative * std::abs(expected[i][n]) + absolute;
    })) << FormatOf(type).name;
  }
}

// Bytes that are all alike give each type its lowest codes or its highest.
TEST_P(LinearTest, ExtremeBlocksAndActivationsDoNotSaturate) {
  HostMatrix in(3, BlockFormat::kMostWeights);
  for (int k = 0; k < in.columns; ++k) {
    in[0][k] = 1;
    in[1][k] = -1;
    in[2][k] = k % 2 == 0 ? 0 : 1;
  }
  for (int index = 0; index < kBlockTypes; ++index) {
    const auto type = static_cast<BlockType>(index);
    BlockMatrix matrix = random_.Blocks(in.columns, 4, type);
    for (size_t at = 0; at < matrix.blocks.size(); at += FormatOf(type).bytes) {
      constexpr uint8_t kBytes[] = {0x00, 0xFF, 0x7F, 0x80};
      std::fill_n(&matrix.blocks[at], FormatOf(type).bytes, kBytes[at / matrix.row_bytes()]);
      if (type == BlockType::kQ6_K) std::fill_n(&matrix.blocks[at + 192], 16, 1);
      WriteBlockHalves(type, 0x1p-8f, 0, &matrix.blocks[at]);
    }
    const HostMatrix expected = reference::Linear({matrix}, in);
    EXPECT_TRUE(Near(Apply(backend(), {matrix}, in), expected, [&](int i, int n) {
      return std::abs(expected[i][n]) / 127;
    })) << FormatOf(type).name;
  }
}

TEST_P(LinearTest, BlocksTakeLittleMoreMemoryThanInTheirFile) {
  for (int type = 0; type < kBlockTypes; ++type) {
    const BlockMatrix matrix = random_.Blocks(512, 64, static_cast<BlockType>(type));
    EXPECT_LE(backend().Load(LinearWeights{matrix})->bytes(), 1.15 * matrix.blocks.size())
        << kBlockFormats[type].name;
  }
}

// One row, a few, and enough for a CPU to unpack the weights.
TEST_P(LinearTest, RowsOfBlocksDoNotDependOnTheBatch) {
  const HostMatrix in = random_.Values(35, 512, activations());
  for (int type = 0; type < kBlockTypes; ++type) {
    const LinearWeights weights{random_.Blocks(in.columns, 128, static_cast<BlockType>(type))};
    const HostMatrix whole = Apply(backend(), weights, in);
    for (const int rows : {1, 3}) {
      EXPECT_TRUE(SameBits(Apply(backend(), weights, RowsOf(in, 2, rows)), RowsOf(whole, 2, rows)))
          << kBlockFormats[type].name << ", " << rows << " rows";
    }
  }
}

TEST_P(LinearTest, AppliesBiasAndActivation) {
  for (const Matrix& matrix : Matrices(64, 74)) {
    for (const Activation activation : {Activation::kNone, Activation::kGeluTanh, Activation::kSilu,
                                        Activation::kSigmoid, Activation::kSiluGate}) {
      SCOPED_TRACE(testing::Message() << "activation " << static_cast<int>(activation));
      ExpectNearReference({matrix, {}, activation}, 2, {activations()});
      ExpectNearReference({matrix, random_.Floats(74, -3, 3), activation}, 18, {activations()});
    }
  }
}

TEST_P(LinearTest, ActivationsHoldOverTheirWholeRange) {
  std::vector<float> bias = random_.Floats(120, -12, 12);
  bias.insert(bias.end(), {0, 1e-6, -30, 90, -90, 200, -200, 1e20, -1e20});
  const Matrix matrix = random_.Dense(32, static_cast<int>(bias.size()), DType::kF16);
  const HostMatrix zeros(1, 32);
  for (const Activation activation : {Activation::kGeluTanh, Activation::kSilu}) {
    const LinearWeights weights{matrix, bias, activation};
    EXPECT_TRUE(Near(Apply(backend(), weights, zeros), reference::Linear(weights, zeros),
                     [&](int, int n) { return 0x1p-20 * std::abs(bias[n]); }));
  }
  const LinearWeights sigmoid{matrix, bias, Activation::kSigmoid};
  EXPECT_TRUE(Near(Apply(backend(), sigmoid, zeros), reference::Linear(sigmoid, zeros),
                   [](int, int) { return 0x1p-20; }));
}

TEST_P(LinearTest, AppliesGainAndCap) {
  for (const Matrix& matrix : Matrices(64, 42)) {
    for (const Activation activation : {Activation::kNone, Activation::kSoftcap,
                                        Activation::kGeluGate, Activation::kClampedGate}) {
      SCOPED_TRACE(NameOf(activation));
      ExpectNearReference({matrix, random_.Floats(42, -3, 3), activation, 1.5f, 0.7f}, 3,
                          {activation == Activation::kSoftcap ? DType::kF32 : activations()});
    }
  }
}

TEST_P(LinearTest, CapsHoldOverTheirWholeRange) {
  std::vector<float> bias = random_.Floats(120, -12, 12);
  bias.insert(bias.begin() + 60, {0, 1e-6, -30, 90, -90, 200, 1e20, -1e20});
  bias.insert(bias.begin(), {1e20, -1e20, 7, -7, -200, 200, 0, 1e-3});
  const Matrix matrix = random_.Dense(32, static_cast<int>(bias.size()), DType::kF16);
  const HostMatrix zeros(1, 32);
  constexpr float kCap = 7;
  for (const Activation activation : {Activation::kSoftcap, Activation::kClampedGate}) {
    const LinearWeights weights{matrix, bias, activation, kCap};
    const double largest = IsGated(activation) ? kCap * (kCap + 1) : kCap;
    EXPECT_TRUE(Near(Apply(backend(), weights, zeros), reference::Linear(weights, zeros),
                     [&](int, int) { return 0x1p-20 * largest; }));
  }
}

TEST_P(LinearTest, ACapHidesNoNan) {
  HostMatrix in = random_.Values(1, 32, activations());
  const Matrix matrix = random_.Dense(32, 4, DType::kF16);
  const auto nans = [&](const LinearWeights& weights) {
    return std::ranges::count_if(Apply(backend(), weights, in).values,
                                 [](float x) { return std::isnan(x); });
  };
  EXPECT_EQ(nans({matrix, {kNan, 0, 0, kNan}, Activation::kSoftcap, 7}), 2);
  EXPECT_EQ(nans({matrix, {kNan, 0, 0, kNan}, Activation::kClampedGate, 7}), 2);
  EXPECT_EQ(nans({matrix, {kNan, 0, 0, kNan}, Activation::kSigmoid}), 2);
}

TEST_P(LinearTest, CombinesIntoAViewOfColumns) {
  for (const Matrix& matrix : Matrices(64, 43)) {
    for (const Combine combine : {Combine::kStore, Combine::kAdd, Combine::kMultiply}) {
      SCOPED_TRACE(testing::Message() << "combine " << static_cast<int>(combine));
      ExpectNearReference({matrix}, 18, {DType::kF32, combine, 8});
      ExpectNearReference({matrix, {}, Activation::kSilu}, 3, {activations(), combine, 3});
    }
  }
}

TEST_P(LinearTest, ARowOfNansHarmsNoOtherRow) {
  for (const Matrix& matrix : Matrices(96, 24)) {
    HostMatrix in = random_.Values(3, 96, activations());
    const HostMatrix clean = Apply(backend(), {matrix}, in);
    std::ranges::fill(in[0], kNan);
    std::ranges::fill(in[2], kInfinity);
    EXPECT_TRUE(SameBits(RowsOf(Apply(backend(), {matrix}, in), 1, 1), RowsOf(clean, 1, 1)));
  }
}

// Neither int8 inputs, an activation nor a saturating store may hide it from the sampler.
TEST_P(LinearTest, AnInputThatIsNotFiniteReachesEveryOutput) {
  for (const Matrix& matrix : Matrices(96, 24)) {
    HostMatrix in = random_.Values(3, 96, activations());
    in[0][5] = kNan;
    in[1][40] = kInfinity;
    in[2][95] = -kInfinity;
    for (const Activation activation :
         {Activation::kNone, Activation::kGeluTanh, Activation::kSiluGate}) {
      const LinearWeights weights{matrix, {}, activation};
      const HostMatrix old(in.rows, OutputsOf(weights));
      const HostMatrix out = Apply(backend(), *backend().Load(weights), old.columns, in, old,
                                   activations(), Combine::kStore, 0);
      EXPECT_EQ(std::ranges::count_if(out.values, [](float x) { return std::isfinite(x); }), 0);
    }
  }
}

// The inputs are many, so that a back end that cuts the summed axis does so here.
TEST_P(LinearTest, RowsDoNotDependOnBatchOrThreads) {
  constexpr int kRows = 139;
  const HostMatrix in = random_.Values(kRows, 1120, activations());
  for (const Matrix& matrix : Matrices(in.columns, 70)) {
    const LinearWeights weights{matrix, random_.Floats(70, -1, 1), Activation::kSiluGate};
    const HostMatrix whole = Apply(backend(), weights, in);
    for (const int rows : {1, 2, 3, 4, 5, 7, 16, 17, 40, 65}) {
      const int first = random_.Below(kRows - rows);
      EXPECT_TRUE(SameBits(Apply(*OpenAnother(1 + rows % 3), weights, RowsOf(in, first, rows)),
                           RowsOf(whole, first, rows)))
          << rows << " rows";
    }
  }
}

WEFT_TEST_ON_DEVICES(LinearTest);

}  // namespace
}  // namespace weft
