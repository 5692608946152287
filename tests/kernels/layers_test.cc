// Buffers, embeddings and norms.
#include <algorithm>
#include <functional>

#include "tests/kernels/compare.h"
#include "tests/support/devices.h"
#include "tests/support/random.h"

namespace weft {
namespace {

class LayersTest : public DeviceTest {
 protected:
  NormWeights RandomNorm(NormKind kind, int columns) {
    return {kind, 1e-5, random_.Floats(columns, -2, 2),
            random_.Floats(kind == NormKind::kLayer ? columns : 0, -1, 1)};
  }

  static HostMatrix Normalize(Backend& backend, const NormWeights& weights, const HostMatrix& in) {
    const auto layer = backend.Load(weights);
    const auto from = ToDevice(backend, DType::kF32, in);
    const auto to = backend.Allocate(backend.activation_dtype(), in.rows, in.columns);
    RunStep(backend, BatchOfRows(in.rows),
            [&](Step& step) { step.Norm(*layer, from->tensor(), to->tensor(), Combine::kStore); });
    return ToHost(backend, to->tensor());
  }

  // `sum_error` bounds what the f32 statistics add, and the result is then rounded once.
  void ExpectNormNearReference(const NormWeights& weights, const HostMatrix& in, double sum_error) {
    const HostMatrix expected = reference::Norm(weights, in);
    EXPECT_TRUE(Near(Normalize(backend(), weights, in), expected, [&](int i, int c) {
      const double size = std::abs(expected[i][c]);
      return sum_error * (size + 2) + Roundoff(GetParam().activations) * size;
    }));
  }

  Random random_{2};
};

TEST_P(LayersTest, CopiesRoundToTheBuffersType) {
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
    HostMatrix values = random_.Values(3, 13);
    const auto buffer = ToDevice(backend(), dtype, values);
    const Tensor tensor = buffer->tensor();
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.Rows(1, 1).data) % 16, 0);
    backend().Upload(std::vector<float>{5, 6}, tensor.Rows(1, 2).Columns(4, 1));
    values[1][4] = 5;
    values[2][4] = 6;
    for (float& x : values.values) x = reference::RoundTo(dtype, x);
    EXPECT_TRUE(Equal(ToHost(backend(), tensor), values));
  }
}

TEST_P(LayersTest, EmbedsFromEveryKindOfTable) {
  const std::vector<int32_t> tokens = {0, 76, 8, 15, 16, 8, 41};
  Batch batch;
  AddSequence(batch, tokens, 0, std::vector{0});
  std::vector<Matrix> tables = {
      random_.Dense(50, 77, DType::kF32),        random_.Dense(64, 77, DType::kF16),
      random_.Dense(131, 77, DType::kBF16),      random_.Quantized({160, 77, 4, 128, false}),
      random_.Quantized({64, 77, 4, 32}),        random_.Quantized({160, 77, 8, 128}),
      random_.Quantized({64, 77, 8, 32, false}), random_.Minifloats(160, 77, Minifloat::kMxFp4)};
  for (int type = 0; type < kBlockTypes; ++type) {
    tables.emplace_back(
        random_.Blocks(3 * kBlockFormats[type].weights, 77, static_cast<BlockType>(type)));
  }
  for (const Matrix& table : tables) {
    const HostMatrix expected = reference::Embed(table, tokens);
    const auto layer = backend().Load(LinearWeights{table});
    const auto out = backend().Allocate(DType::kF32, expected.rows, expected.columns);
    RunStep(backend(), batch, [&](Step& step) { step.Embed(*layer, 1, out->tensor()); });
    // A back end may hold a weight, or its scale, in the activations' type; f16 steps by 2^-24.
    EXPECT_TRUE(Near(ToHost(backend(), out->tensor()), expected, [&](int i, int c) {
      return 2 * Roundoff(GetParam().activations) * std::abs(expected[i][c]) + 0x1p-25;
    }));
  }
}

TEST_P(LayersTest, EmbedsWithAGain) {
  constexpr float kGain = 33.9411f;
  const std::vector<int32_t> tokens = {3, 0, 19};
  Batch batch;
  AddSequence(batch, tokens, 0, std::vector{0});
  for (const Matrix& table : std::vector<Matrix>{random_.Dense(50, 20, DType::kBF16),
                                                 random_.Quantized({64, 20, 8, 32})}) {
    // The layer's own gain and activation belong to the head that shares the table.
    const auto head = backend().Load(LinearWeights{table, {}, Activation::kSoftcap, 2, 0.25});
    const auto plain = backend().Load(LinearWeights{table});
    const int columns = reference::Embed(table, tokens).columns;
    const auto scaled = backend().Allocate(DType::kF32, 3, columns);
    const auto unscaled = backend().Allocate(DType::kF32, 3, columns);
    RunStep(backend(), batch, [&](Step& step) {
      step.Embed(*head, kGain, scaled->tensor());
      step.Embed(*plain, 1, unscaled->tensor());
    });
    HostMatrix expected = ToHost(backend(), unscaled->tensor());
    for (float& x : expected.values) x *= kGain;
    EXPECT_TRUE(Near(ToHost(backend(), scaled->tensor()), expected,
                     [&](int i, int c) { return 0x1p-22 * std::abs(expected[i][c]); }));
  }
}

TEST_P(LayersTest, NormsMatchReference) {
  for (const NormKind kind : {NormKind::kRms, NormKind::kLayer, NormKind::kNone}) {
    for (const int columns : {5, 64, 577, 4100}) {
      SCOPED_TRACE(columns);
      HostMatrix in = random_.Values(4, columns);
      in[1][3] = 30000;                   // Its square overflows f16.
      for (float& x : in[2]) x *= 1e-3f;  // Epsilon matters.
      std::ranges::fill(in[3], 0.0f);
      // Even after an outlier, each of at least 8 running sums loses half a step at a time.
      ExpectNormNearReference(RandomNorm(kind, columns), in, (columns / 8.0 + 8) * 0x1p-24);
    }
  }
}

TEST_P(LayersTest, NormsAddToTheResidual) {
  for (const int columns : {5, 577}) {
    SCOPED_TRACE(columns);
    const NormWeights weights = RandomNorm(NormKind::kRms, columns);
    const HostMatrix in = random_.Values(3, columns);
    const HostMatrix earlier = random_.Values(3, columns);
    HostMatrix expected = reference::Norm(weights, in);
    std::ranges::transform(expected.values, earlier.values, expected.values.begin(), std::plus());

    const auto layer = backend().Load(weights);
    const auto from = ToDevice(backend(), DType::kF32, in);
    const auto sum = ToDevice(backend(), DType::kF32, earlier);
    RunStep(backend(), BatchOfRows(in.rows),
            [&](Step& step) { step.Norm(*layer, from->tensor(), sum->tensor(), Combine::kAdd); });
    EXPECT_TRUE(Near(ToHost(backend(), sum->tensor()), expected, [&](int i, int c) {
      return (columns / 8.0 + 8) * 0x1p-24 * (std::abs(expected[i][c]) + 2);
    }));
  }
}

TEST_P(LayersTest, NormsAViewOfColumnsInPlaceOrIntoAnother) {
  constexpr int kFirst = 8;
  for (const NormKind kind : {NormKind::kRms, NormKind::kLayer, NormKind::kNone}) {
    for (const int columns : {5, 64, 577}) {
      const NormWeights weights = RandomNorm(kind, columns);
      const auto layer = backend().Load(weights);
      const int beyond = RoundUp(kFirst + columns, 8);
      const HostMatrix old = random_.Values(3, beyond + columns + 3);
      HostMatrix in(old.rows, columns);
      for (int i = 0; i < in.rows; ++i) std::copy_n(&old[i][kFirst], columns, in[i].begin());
      const HostMatrix normed = reference::Norm(weights, in);

      for (const int first : {kFirst, beyond}) {
        SCOPED_TRACE(testing::Message() << columns << " columns, to column " << first);
        const auto buffer = ToDevice(backend(), DType::kF32, old);
        RunStep(backend(), BatchOfRows(old.rows), [&](Step& step) {
          step.Norm(*layer, buffer->tensor().Columns(kFirst, columns),
                    buffer->tensor().Columns(first, columns), Combine::kStore);
        });
        HostMatrix expected = old;
        for (int i = 0; i < in.rows; ++i) std::ranges::copy(normed[i], &expected[i][first]);
        EXPECT_TRUE(Near(ToHost(backend(), buffer->tensor()), expected, [&](int i, int c) {
          const bool written = c >= first && c < first + columns;
          return written ? (columns / 8.0 + 8) * 0x1p-24 * (std::abs(expected[i][c]) + 2) : 0;
        }));
      }
    }
  }
}

TEST_P(LayersTest, NormsSaturateRatherThanOverflow) {
  HostMatrix in(1, 6);
  in.values = {1, -1, 1, -1, 1, -1};
  const HostMatrix out = Normalize(backend(), {NormKind::kRms, 0, std::vector(6, 0x1p20f)}, in);
  const float largest = GetParam().activations == DType::kF16 ? 65504 : 0x1p20f;
  for (float& x : in.values) x *= largest;
  EXPECT_TRUE(Equal(out, in));
}

// A variance taken as E[x^2] - E[x]^2 would be off by a fifth here.
TEST_P(LayersTest, LayerNormSurvivesALargeMean) {
  HostMatrix in = random_.Values(2, 256);
  for (float& x : in.values) x += 1000;
  NormWeights weights = RandomNorm(NormKind::kLayer, 256);
  weights.bias.clear();
  ExpectNormNearReference(weights, in, 8 * 1000 * 0x1p-24);
}

TEST_P(LayersTest, NormsDoNotDependOnBatchOrThreads) {
  for (const NormKind kind : {NormKind::kRms, NormKind::kLayer}) {
    const NormWeights weights = RandomNorm(kind, 300);
    const HostMatrix in = random_.Values(70, 300);
    const HostMatrix whole = Normalize(backend(), weights, in);
    for (const int rows : {1, 9}) {
      EXPECT_TRUE(SameBits(Normalize(*OpenAnother(rows), weights, RowsOf(in, 11, rows)),
                           RowsOf(whole, 11, rows)));
    }
  }
}

TEST_P(LayersTest, NormsTheSampleRows) {
  const NormWeights weights = RandomNorm(NormKind::kRms, 96);
  const HostMatrix in = random_.Values(9, 96);
  const HostMatrix whole = Normalize(backend(), weights, in);
  Batch batch = BatchOfRows(in.rows);
  for (const int row : {0, 3, 4, 8}) batch.samples.push_back({.row = row, .scored_token = 0});

  const auto layer = backend().Load(weights);
  const auto from = ToDevice(backend(), DType::kF32, in);
  const auto to = backend().Allocate(backend().activation_dtype(), 3, in.columns);
  RunStep(backend(), batch,
          [&](Step& step) { step.NormSampleRows(*layer, from->tensor(), 1, to->tensor()); });
  const HostMatrix out = ToHost(backend(), to->tensor());
  for (int i = 0; i < out.rows; ++i) {
    EXPECT_TRUE(SameBits(RowsOf(out, i, 1), RowsOf(whole, batch.samples[1 + i].row, 1)));
  }
}

WEFT_TEST_ON_DEVICES(LayersTest);

}  // namespace
}  // namespace weft
