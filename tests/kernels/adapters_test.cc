#include <array>
#include <cmath>
#include <memory>
#include <vector>

#include "tests/kernels/compare.h"
#include "tests/kernels/linear_errors.h"
#include "tests/support/devices.h"
#include "tests/support/random.h"

namespace weft {
namespace {

class AdaptersTest : public DeviceTest {
 protected:
  // Sizes that fill no vector, tile or panel.
  static constexpr int kInputs = 75;
  static constexpr std::array kParts = {400, 21, 37};
  static constexpr int kOutputs = 400 + 21 + 37;
  static constexpr int kSite = 1;

  // Some consecutive rows, and their adapter.
  struct Stretch {
    int rows;
    const Adapter* adapter;
  };

  // Its values are exact in every type of activations.
  AdapterWeights RandomAdapter(const std::array<int, 3>& ranks, DType dtype, int inputs = kInputs) {
    const auto values = [this](int rows, int columns) {
      std::vector<float> all = random_.Values(rows, columns, DType::kBF16).values;
      for (float& x : all) x = reference::RoundTo(DType::kF16, x);
      return all;
    };
    AdapterWeights weights{dtype, {{}, {}}};
    for (int i = 0; const int rank : ranks) {
      const int outputs = kParts[i++];
      weights.sites[kSite].push_back(
          {outputs, rank, 0.02f * i, values(rank, inputs), values(outputs, rank)});
    }
    return weights;
  }

  // `out` is what the output holds before.
  static HostMatrix Apply(Backend& backend, const LinearWeights& weights, const HostMatrix& in,
                          const std::vector<Stretch>& stretches, const HostMatrix& out,
                          DType out_dtype = DType::kF32, Combine combine = Combine::kStore,
                          bool recorded = false) {
    Batch batch;
    for (const auto [rows, adapter] : stretches) {
      const Batch one = BatchOfRows(rows);
      AddSequence(batch, one.tokens, 0, one.pages);
      batch.adapters.push_back(adapter);
    }
    if (std::ranges::count(batch.adapters, nullptr) == batch.sequences()) batch.adapters.clear();
    PipelineShape shape = ShapeFor(batch);
    shape.takes_adapters = true;
    if (recorded) shape.limits.tokens += 8;  // So that the step is padded.
    const auto padded = [&](DType dtype, HostMatrix matrix) {
      matrix.rows = shape.limits.tokens;
      matrix.values.resize(static_cast<size_t>(matrix.rows) * matrix.columns);
      return ToDevice(backend, dtype, matrix);
    };
    const auto layer = backend.Load(weights);
    const auto from = padded(backend.activation_dtype(), in);
    const auto to = padded(out_dtype, out);
    const auto pipeline = backend.CreatePipeline(shape, [&](Step& step) {
      step.Linear(*layer, from->tensor().Rows(0, step.tokens()),
                  to->tensor().Rows(0, step.tokens()), combine);
    });
    if (recorded) pipeline->RecordSteps();
    RunBatch(*pipeline, batch);
    return ToHost(backend, to->tensor().Rows(0, in.rows));
  }

  LinearWeights RandomLayer(Activation activation) {
    return {.matrix = random_.Quantized(
                {.inputs = kInputs, .outputs = kOutputs, .group_size = 32, .shuffled = true}),
            .bias = random_.Floats(kOutputs, -1, 1),
            .activation = activation,
            .gain = 0.75f,
            .site = kSite};
  }

  Random random_{1};
};

TEST_P(AdaptersTest, AddTheirTermsBeforeTheActivation) {
  constexpr int kRows = 27;
  const HostMatrix in = random_.Values(kRows, kInputs, backend().activation_dtype());
  for (const auto& [activation, dtype] : {std::pair{Activation::kNone, DType::kF32},
                                          {Activation::kGeluTanh, DType::kF16},
                                          {Activation::kSiluGate, DType::kBF16}}) {
    SCOPED_TRACE(NameOf(activation));
    // A matrix of zeros leaves only the terms, whose arithmetic is all in f32.
    LinearWeights weights = RandomLayer(activation);
    weights.matrix = DenseMatrix{kInputs, kOutputs, DType::kF16,
                                 std::vector<std::byte>(size_t{2} * kInputs * kOutputs)};
    const AdapterWeights terms = RandomAdapter({70, 0, 3}, dtype);
    const auto adapter = backend().LoadAdapter(terms).adapter;
    const HostMatrix expected = reference::Linear(weights, in, terms.sites[kSite]);
    const HostMatrix actual =
        Apply(backend(), weights, in, {{kRows, adapter.get()}}, {kRows, expected.columns});
    // An argument is below 8, and is 145 additions away from its inputs. A gate multiplies two.
    constexpr double kError = 8 * 145 * 0x1p-24;
    EXPECT_TRUE(Near(actual, expected, [&](int, int) {
      return IsGated(weights.activation) ? 2 * 8 * kError : kError;
    }));
  }
}

// On CUDA, only so wide a row takes every warp of a block, and more than one round.
TEST_P(AdaptersTest, SumOverEveryInputOfAWideLayer) {
  constexpr int kWide = 1024 + 300;
  const HostMatrix in = random_.Values(3, kWide, backend().activation_dtype());
  const LinearWeights zeros = {
      .matrix = DenseMatrix{kWide, kOutputs, DType::kF16,
                            std::vector<std::byte>(size_t{2} * kWide * kOutputs)},
      .site = kSite};
  const AdapterWeights terms = RandomAdapter({4, 0, 3}, DType::kF32, kWide);
  const auto adapter = backend().LoadAdapter(terms).adapter;
  const HostMatrix actual = Apply(backend(), zeros, in, {{3, adapter.get()}}, {3, kOutputs});
  EXPECT_TRUE(Near(actual, reference::Linear(zeros, in, terms.sites[kSite]),
                   [](int, int) { return 8 * kWide * 0x1p-24; }));
}

TEST_P(AdaptersTest, LeaveEachRowTheBitsThatItHasAlone) {
  const std::vector<AdapterWeights> all = {RandomAdapter({16, 5, 0}, DType::kF32),
                                           RandomAdapter({1, 0, 33}, DType::kBF16),
                                           {DType::kF32, {{}, {}}}};
  const auto other = OpenAnother(1);
  std::vector<std::unique_ptr<Adapter>> here(1);
  std::vector<std::unique_ptr<Adapter>> there(1);
  for (AdapterWeights weights : all) {
    weights.sites[0] = all[0].sites[kSite];  // The last has no other site.
    here.push_back(backend().LoadAdapter(weights).adapter);
    there.push_back(other->LoadAdapter(weights).adapter);
  }
  const DType narrow = backend().activation_dtype();
  // The number of rows, and of the adapter.
  const std::vector<std::pair<int, int>> plan = {{2, 1}, {1, 0}, {9, 2}, {1, 3}, {1, 1}, {3, 0}};
  constexpr int kRows = 17;
  for (const auto& [activation, dtype, combine, recorded] :
       {std::tuple{Activation::kNone, DType::kF32, Combine::kAdd, false},
        {Activation::kSiluGate, narrow, Combine::kStore, true},
        {Activation::kSigmoid, narrow, Combine::kMultiply, false}}) {
    SCOPED_TRACE(NameOf(activation));
    const LinearWeights weights = RandomLayer(activation);
    const HostMatrix in = random_.Values(kRows, kInputs, narrow);
    const HostMatrix before = random_.Values(kRows, OutputsOf(weights), dtype);
    const auto stretches_of = [&](const std::vector<std::unique_ptr<Adapter>>& adapters) {
      std::vector<Stretch> stretches;
      stretches.reserve(plan.size());
      for (const auto& [rows, adapter] : plan) stretches.push_back({rows, adapters[adapter].get()});
      return stretches;
    };
    const HostMatrix mixed =
        Apply(backend(), weights, in, stretches_of(here), before, dtype, combine, recorded);
    // With few threads for its adapters, the CPU divides the work in another way.
    EXPECT_TRUE(
        SameBits(mixed, Apply(*other, weights, in, stretches_of(there), before, dtype, combine)));
    for (int last = -1; const auto& [rows, adapter] : plan) {
      last += rows;
      const auto alone = [&](const Adapter* with) {
        return Apply(*other, weights, RowsOf(in, last, 1), {{1, with}}, RowsOf(before, last, 1),
                     dtype, combine);
      };
      EXPECT_TRUE(SameBits(RowsOf(mixed, last, 1), alone(there[adapter].get()))) << last;
      EXPECT_EQ(bool{SameBits(RowsOf(mixed, last, 1), alone(nullptr))}, adapter % 3 == 0) << last;
    }
  }
}

WEFT_TEST_ON_DEVICES(AdaptersTest);

}  // namespace
}  // namespace weft
