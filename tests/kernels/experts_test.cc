#include <algorithm>
#include <functional>
#include <string>

#include "tests/kernels/compare.h"
#include "tests/kernels/linear_errors.h"
#include "tests/support/devices.h"
#include "tests/support/random.h"

namespace weft {
namespace {

using Score = Routing::Score;

// A weight is a few operations on exponentials whose arguments lie within 16.
constexpr double kWeightError = 0x1p-17;

struct Format {
  std::string name;
  std::function<Matrix(Random&, int inputs, int outputs)> make;
};

std::vector<Format> Formats() {
  const auto integers = [](int bits, int group_size, bool symmetric, bool shuffled) {
    return [=](Random& random, int inputs, int outputs) {
      return random.Quantized({inputs, outputs, bits, group_size, symmetric, shuffled});
    };
  };
  const auto minifloats = [](Minifloat format) {
    return [=](Random& random, int inputs, int outputs) {
      return random.Minifloats(inputs, outputs, format, 64);
    };
  };
  return {{"bf16", [](Random& random, int inputs,
                      int outputs) { return random.Dense(inputs, outputs, DType::kBF16); }},
          {"int8", integers(8, 64, true, false)},
          {"int4 with input orders", integers(4, 32, false, true)},
          {"FP8", minifloats(Minifloat::kFp8)},
          {"MXFP4", minifloats(Minifloat::kMxFp4)},
          {"NVFP4", minifloats(Minifloat::kNvFp4)}};
}

HostMatrix Apply(Backend& backend, const ExpertLayer& layer, const HostMatrix& logits,
                 const HostMatrix& in, const HostMatrix& old, Combine combine) {
  const auto scores = ToDevice(backend, DType::kF32, logits);
  const auto from = ToDevice(backend, backend.activation_dtype(), in);
  const auto to = ToDevice(backend, DType::kF32, old);
  RunStep(backend, BatchOfRows(in.rows), [&](Step& step) {
    step.Experts(layer, scores->tensor(), from->tensor(), to->tensor(), combine);
  });
  return ToHost(backend, to->tensor());
}

HostMatrix Apply(Backend& backend, const ExpertWeights& weights, const HostMatrix& logits,
                 const HostMatrix& in) {
  HostMatrix old(in.rows, OutputsOf(weights.down[0]));
  std::ranges::fill(old.values, kNan);
  return Apply(backend, *backend.Load(weights), logits, in, old, Combine::kStore);
}

// What an expert gives for every row, and how far from that a back end may be.
struct Bounded {
  HostMatrix values;
  HostMatrix errors;
};

class ExpertsTest : public DeviceTest {
 protected:
  static DType activations() { return GetParam().activations; }

  ExpertWeights RandomExperts(const Format& format, int experts, int chosen, int hidden, int width,
                              Activation activation = Activation::kSiluGate, bool biased = true) {
    ExpertWeights weights{{.chosen = chosen, .gains = random_.Floats(experts, 0.5, 1.5)}};
    for (int expert = 0; expert < experts; ++expert) {
      weights.up.push_back({format.make(random_, hidden, 2 * width),
                            random_.Floats(biased ? 2 * width : 0, -1, 1), activation, 1.5f});
      weights.down.push_back(
          {format.make(random_, width, hidden), random_.Floats(biased ? hidden : 0, -1, 1)});
    }
    return weights;
  }

  // Experts that give the rows of `results`, for an input of 32 zeros.
  ExpertWeights ConstantExperts(Routing routing, const HostMatrix& results) {
    if (routing.gains.empty()) routing.gains.assign(results.rows, 1);
    ExpertWeights weights{std::move(routing)};
    weights.up.assign(results.rows,
                      {random_.Dense(32, 64, DType::kF16), {}, Activation::kSiluGate});
    weights.down.assign(results.rows, {random_.Dense(32, results.columns, DType::kF16)});
    for (int expert = 0; expert < results.rows; ++expert) {
      weights.down[expert].bias.assign(results[expert].begin(), results[expert].end());
    }
    return weights;
  }

  // Column c of the result is the weight of expert c, or the sum for c, c + 64 and so on.
  HostMatrix Weights(const Routing& routing, const HostMatrix& logits) {
    HostMatrix results(logits.columns, std::min(logits.columns, 64));
    for (int expert = 0; expert < results.rows; ++expert) results[expert][expert % 64] = 1;
    return Apply(backend(), ConstantExperts(routing, results), logits, HostMatrix(logits.rows, 32));
  }

  void ExpectRoutesAsReference(Routing routing, const HostMatrix& logits) {
    routing.gains = random_.Floats(logits.columns, 0.5, 2.5);
    const HostMatrix actual = Weights(routing, logits);
    HostMatrix expected(actual.rows, actual.columns);
    for (int i = 0; i < logits.rows; ++i) {
      for (const auto [expert, weight] : reference::Route(routing, logits[i])) {
        expected[i][expert % 64] += weight;
      }
    }
    EXPECT_TRUE(
        Near(actual, expected, [&](int i, int c) { return kWeightError * expected[i][c]; }));
  }

  std::vector<int> Chosen(const Routing& routing, const std::vector<float>& row) {
    HostMatrix logits(1, static_cast<int>(row.size()));
    logits.values = row;
    const HostMatrix weights = Weights(routing, logits);
    std::vector<int> experts;
    for (int expert = 0; expert < weights.columns; ++expert) {
      if (weights[0][expert] != 0) experts.push_back(expert);
    }
    return experts;
  }

  // `expert(up, down, in)` gives a Bounded. The router's weights come from the reference.
  template <typename Expert>
  void ExpectWeightedSum(const ExpertWeights& weights, int rows, Combine combine, Expert expert) {
    SCOPED_TRACE(testing::Message() << rows << " rows");
    const HostMatrix logits = random_.Values(rows, weights.up.size(), DType::kF32, 2);
    const HostMatrix in = random_.Values(rows, InputsOf(weights.up[0]), activations(), 2);
    const HostMatrix old = random_.Values(rows, OutputsOf(weights.down[0]));
    std::vector<Bounded> results(weights.up.size());
    std::ranges::transform(weights.up, weights.down, results.begin(),
                           [&](const auto& up, const auto& down) { return expert(up, down, in); });

    HostMatrix expected = combine == Combine::kAdd ? old : HostMatrix(rows, old.columns);
    HostMatrix tolerance(rows, old.columns);
    for (int i = 0; i < rows; ++i) {
      for (const auto [index, weight] : reference::Route(weights.routing, logits[i])) {
        for (int n = 0; n < old.columns; ++n) {
          const double term = weight * results[index].values[i][n];
          expected[i][n] += term;
          tolerance[i][n] += weight * results[index].errors[i][n] + kWeightError * std::abs(term) +
                             0x1p-23 * std::abs(old[i][n]);
        }
      }
    }
    EXPECT_TRUE(Near(Apply(backend(), *backend().Load(weights), logits, in, old, combine), expected,
                     [&](int i, int n) { return tolerance[i][n]; }));
  }

  HostMatrix RunLinear(const LinearWeights& weights, const HostMatrix& in, DType dtype) {
    const auto layer = backend().Load(weights);
    const auto from = ToDevice(backend(), activations(), in);
    const auto to = backend().Allocate(dtype, in.rows, OutputsOf(weights));
    RunStep(backend(), BatchOfRows(in.rows), [&](Step& step) {
      step.Linear(*layer, from->tensor(), to->tensor(), Combine::kStore);
    });
    return ToHost(backend(), to->tensor());
  }

  Random random_{3};
};

TEST_P(ExpertsTest, RoutesByEveryRule) {
  const HostMatrix logits = random_.Values(9, 12, DType::kF32, 6);
  for (const Score score : {Score::kSoftmax, Score::kSigmoid}) {
    const std::vector<float> biases = random_.Floats(score == Score::kSigmoid ? 12 : 0, -1, 1);
    for (const bool renormalizes : {false, true}) {
      SCOPED_TRACE(testing::Message() << static_cast<int>(score) << ", " << renormalizes);
      ExpectRoutesAsReference({score, 3, renormalizes}, logits);
      ExpectRoutesAsReference({score, 4, renormalizes, 4, 2, biases}, logits);
    }
  }
  ExpectRoutesAsReference({.chosen = 1}, logits);
  ExpectRoutesAsReference({.chosen = 12}, logits);
}

TEST_P(ExpertsTest, RoutesAmongTheMostExperts) {
  constexpr int kExperts = Routing::kMostExperts;
  ExpectRoutesAsReference(
      {Score::kSigmoid, Routing::kMostChosen, true, 8, 3, random_.Floats(kExperts, -1, 1)},
      random_.Values(2, kExperts, DType::kF32, 4));
}

TEST_P(ExpertsTest, TheLowestIndexWinsATie) {
  for (const Score score : {Score::kSoftmax, Score::kSigmoid}) {
    EXPECT_EQ(Chosen({score, 3}, {0, 1, 2, 1, 0, 1}), (std::vector{1, 2, 3}));
    EXPECT_EQ(Chosen({score, 2}, {-1, -0.0f, -0.0f, 0}), (std::vector{1, 2}));
    EXPECT_EQ(Chosen({score, 2, true, 3, 1}, {0, 0, 1, 2, 2, 1}), (std::vector{2, 3}));
  }
  // In f32, these sigmoids are all 1. A softmax ranks by the logits.
  EXPECT_EQ(Chosen({Score::kSigmoid, 1}, {0, 30, 40, 50}), std::vector{1});
  EXPECT_EQ(Chosen({Score::kSoftmax, 1}, {0, 30, 40, 50}), std::vector{3});
}

TEST_P(ExpertsTest, AGroupRanksByItsBestTwo) {
  // The first group has the best expert, the second the best sum of all, the third the best two.
  const std::vector<float> ranks = {9, 0, 0, 5, 5, 5, 6, 0, 5};
  EXPECT_EQ(Chosen({Score::kSigmoid, 2, true, 3, 1, ranks}, std::vector(9, 0.0f)),
            (std::vector{6, 8}));
  // An expert of a dropped group loses even to one whose rank is negative.
  EXPECT_EQ(Chosen({Score::kSigmoid, 3, true, 2, 1, {1, 1, 1, 2, 2, -5}}, std::vector(6, 0.0f)),
            (std::vector{3, 4, 5}));
}

TEST_P(ExpertsTest, ANanRanksLast) {
  EXPECT_EQ(Chosen({Score::kSigmoid, 2, true, 1, 1, {9, 0, 0, 0}}, {kNan, -3, kNan, -2}),
            (std::vector{1, 3}));
}

TEST_P(ExpertsTest, SigmoidsThatAreAllZeroGiveZero) {
  HostMatrix logits(1, 4);
  std::ranges::fill(logits.values, -200.0f);
  EXPECT_TRUE(Near(Weights({Score::kSigmoid, 2}, logits), HostMatrix(1, 4),
                   [](int, int) { return 0x1p-24; }));
}

// The small term survives only if it comes last. The ranks run the other way.
TEST_P(ExpertsTest, AddsByRisingIndex) {
  HostMatrix results(3, 3);
  results.values = {0x1p26, 0x1p26, 1, -0x1p26, 1, 0x1p26, 1, -0x1p26, -0x1p26};
  const ExpertWeights weights =
      ConstantExperts({Score::kSigmoid, 3, false, 1, 1, {1, 2, 3}}, results);
  HostMatrix expected(1, 3);
  expected[0][0] = 0.5;
  EXPECT_TRUE(Equal(Apply(backend(), weights, HostMatrix(1, 3), HostMatrix(1, 32)), expected));
}

TEST_P(ExpertsTest, EveryFormatMatchesReference) {
  const auto by_reference = [](const auto& up, const auto& down, const HostMatrix& in) {
    const HostMatrix middle = reference::Linear(up, in);
    HostMatrix middle_errors = LinearErrors(up, in, activations());
    for (size_t i = 0; i < middle.values.size(); ++i) {
      middle_errors.values[i] += 2 * Roundoff(activations()) * std::abs(middle.values[i]);
    }
    Bounded result{reference::Linear(down, middle), LinearErrors(down, middle, activations())};
    std::ranges::transform(result.errors.values, Propagated(down.matrix, middle_errors).values,
                           result.errors.values.begin(), std::plus());
    return result;
  };
  for (const Format& format : Formats()) {
    SCOPED_TRACE(format.name);
    ExpectWeightedSum(RandomExperts(format, 5, 2, 64, 32, Activation::kSiluGate, false), 1,
                      Combine::kStore, by_reference);
    ExpectWeightedSum(RandomExperts(format, 4, 2, 32, 96, Activation::kGeluGate), 7, Combine::kAdd,
                      by_reference);
  }
}

// The worst case of two layers is wide. This bound is narrow, since the linear layers round their
// inputs and weights as the experts do. Only a sum's order, and so its last bit, may differ.
TEST_P(ExpertsTest, EveryFormatMatchesItsLinearLayers) {
  const auto by_layers = [&](const auto& up, const auto& down, const HostMatrix& in) {
    HostMatrix middle = RunLinear(up, in, activations());
    const HostMatrix values = RunLinear(down, middle, DType::kF32);
    for (float& x : middle.values) x = (2 * Roundoff(activations()) + 0x1p-16) * std::abs(x);
    return Bounded{values, Propagated(down.matrix, middle)};
  };
  for (const Format& format : Formats()) {
    SCOPED_TRACE(format.name);
    ExpectWeightedSum(RandomExperts(format, 3, 2, 160, 96, Activation::kClampedGate), 19,
                      Combine::kAdd, by_layers);
  }
}

TEST_P(ExpertsTest, WhatIsNotFiniteHarmsNoOtherRow) {
  for (const Format& format : Formats()) {
    SCOPED_TRACE(format.name);
    ExpertWeights weights = RandomExperts(format, 4, 2, 32, 32);
    HostMatrix logits = random_.Values(7, 4);
    for (int i = 0; i < logits.rows; ++i) logits[i][1] = i == 5 ? 9 : -9;
    HostMatrix in = random_.Values(7, 32, activations());
    const HostMatrix clean = Apply(backend(), weights, logits, in);

    std::ranges::fill(logits[0], kNan);
    logits[1][2] = kInfinity;
    in[2][7] = kNan;
    in[4][31] = kInfinity;
    std::ranges::fill(weights.down[1].bias, kNan);  // Only row 5 chooses it.
    logits[6][3] = kNan;
    const HostMatrix out = Apply(backend(), weights, logits, in);
    EXPECT_TRUE(SameBits(RowsOf(out, 3, 1), RowsOf(clean, 3, 1)));
    EXPECT_EQ(std::ranges::count_if(out.values, [](float x) { return std::isfinite(x); }), 32);
  }
}

// Expert 2 gets every row, expert 4 only the first, and the others share the rest.
TEST_P(ExpertsTest, RowsDoNotDependOnBatchOrThreads) {
  constexpr int kRows = 210;
  HostMatrix logits = random_.Values(kRows, 5);
  for (int i = 0; i < kRows; ++i) {
    logits[i][2] = 2;
    logits[i][4] = i == 0 ? 3 : -3;
  }
  const HostMatrix in = random_.Values(kRows, 128, activations());
  const HostMatrix old = random_.Values(kRows, 128);
  for (const Format& format : Formats()) {
    SCOPED_TRACE(format.name);
    const ExpertWeights weights = RandomExperts(format, 5, 3, 128, 64);
    const HostMatrix whole =
        Apply(backend(), *backend().Load(weights), logits, in, old, Combine::kAdd);
    for (const int rows : {1, 3, 20}) {
      const int first = random_.Below(kRows - rows);
      const auto other = OpenAnother(1 + rows % 3);
      EXPECT_TRUE(SameBits(Apply(*other, *other->Load(weights), RowsOf(logits, first, rows),
                                 RowsOf(in, first, rows), RowsOf(old, first, rows), Combine::kAdd),
                           RowsOf(whole, first, rows)))
          << rows << " rows";
    }
  }
}

WEFT_TEST_ON_DEVICES(ExpertsTest);

}  // namespace
}  // namespace weft
