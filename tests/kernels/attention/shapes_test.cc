// Attention against the reference, over the shapes of heads, batches and contexts.
#include <algorithm>

#include "tests/kernels/attention/fixture.h"

namespace weft::attention_test {
namespace {

class AttentionShapesTest : public AttentionTest {};

TEST_P(AttentionShapesTest, HeadSizes) {
  for (const int head_size : {64, 80, 96, 128, 256, 512}) {
    SCOPED_TRACE(head_size);
    const AttentionShape shape{2, 1, head_size};
    ASSERT_EQ(backend().Refuses(shape), std::nullopt);
    ExpectNearReference(MakeProblem(shape, ragged_), ragged_);
  }
}

TEST_P(AttentionShapesTest, UnusualHeadSizesAreRightOrRefused) {
  for (const AttentionShape& shape : {AttentionShape{2, 2, 6}, {50, 1, 16}, {2, 1, 100}}) {
    SCOPED_TRACE(shape.head_size);
    if (backend().Refuses(shape)) {
      EXPECT_NE(GetParam().kind, DeviceKind::kCpu);
    } else {
      ExpectNearReference(MakeProblem(shape, ragged_), ragged_);
    }
  }
}

TEST_P(AttentionShapesTest, GroupsOfQueryHeads) {
  for (const AttentionShape& shape :
       {AttentionShape{3, 3, 64}, {9, 3, 64}, {8, 2, 64}, {8, 1, 64}, {20, 1, 64}}) {
    SCOPED_TRACE(shape.query_heads / shape.kv_heads);
    ExpectNearReference(MakeProblem(shape, ragged_), ragged_);
  }
}

TEST_P(AttentionShapesTest, ShapesOfPublishedModels) {
  struct Published {
    const char* name;
    AttentionShape shape;  // With fewer key/value heads, and the same groups.
    int pairs;
  };
  const Schedule schedule = {{11, 2}, {1, 1}};
  for (const auto& [name, shape, pairs] : {Published{"Phi-3-mini", {2, 2, 96}, 48},
                                           {"Phi-4-mini", {6, 2, 128}, 48},
                                           {"GLM-4 MoE", {24, 2, 128}, 32},
                                           {"Gemma 3", {4, 2, 256}, 128},
                                           {"Gemma 4, groups of 4", {8, 2, 512}, 256},
                                           {"Gemma 4, groups of 32", {32, 1, 512}, 256}}) {
    SCOPED_TRACE(name);
    ExpectNearReference(MakeProblem(shape, schedule, RotaryStyle::kHalves, pairs), schedule);
  }
}

// As in Gemma 4, whose global layers turn only a quarter of their pairs. The last steps are
// replayed where a back end records them.
TEST_P(AttentionShapesTest, LayersOfOneStepMayDifferInEverything) {
  const Schedule schedule = {{255, 3}, {3, 1}, {1, 1}};
  std::vector<Problem> layers = {MakeProblem({2, 2, 256}, schedule),
                                 MakeProblem({1, 1, 512}, schedule)};
  layers[0].options.window = 40;
  RotaryTable& table = layers[1].rotary;
  for (size_t i = 0; i < table.cos.size(); ++i) {
    if (i % table.pairs < table.pairs / 4) continue;
    table.cos[i] = 1;
    table.sin[i] = 0;
  }
  Runner runner(backend(), layers, 1);
  runner.RecordSteps();
  const std::vector<HostMatrix> actual = runner.Run(schedule);
  for (size_t i = 0; i < actual.size(); ++i) {
    const Problem& layer = layers[i / 2];
    EXPECT_TRUE(Near(actual[i], layer.Reference(i % 2), [&](int, int) { return Tolerance(layer); }))
        << "layer " << i / 2 << ", sequence " << i % 2;
  }
}

TEST_P(AttentionShapesTest, RotaryStyles) {
  for (const RotaryStyle style : {RotaryStyle::kHalves, RotaryStyle::kInterleaved}) {
    for (const int pairs : {32, 16, 10}) {
      SCOPED_TRACE(testing::Message() << "style " << static_cast<int>(style) << ", " << pairs);
      ExpectNearReference(MakeProblem({2, 2, 64}, ragged_, style, pairs), ragged_);
    }
  }
}

TEST_P(AttentionShapesTest, NeedsNoRotation) {
  Problem problem = MakeProblem({2, 1, 64}, ragged_);
  problem.rotary = {};
  ExpectNearReference(problem, ragged_);
}

TEST_P(AttentionShapesTest, Windows) {
  for (const int window : {1, 5, 16, 33}) {
    SCOPED_TRACE(window);
    Problem problem = MakeProblem({2, 1, 64}, ragged_);
    problem.options.window = window;
    ExpectNearReference(problem, ragged_);
  }
}

TEST_P(AttentionShapesTest, LongContext) {
  const Schedule schedule = {{kLongContext - 2, 3}, {1, 1}, {1, 20}};
  ExpectNearReference(MakeProblem({1, 1, 64}, schedule), schedule);
}

// With no query, every visible key weighs the same, and one-hot values then count them. A key that
// is dropped or seen twice shows, however long the context.
TEST_P(AttentionShapesTest, SeesEachKeyOnce) {
  const Schedule schedule = {{511}, {1}, {1}, {kLongContext - 514}, {1}};
  for (const int window : {0, 300}) {
    SCOPED_TRACE(window);
    Problem problem = MakeProblem({1, 1, 64}, schedule);
    problem.options.window = window;
    HostMatrix& qkv = problem.sequences[0];
    std::ranges::fill(qkv.values, 0.0f);
    for (int position = 0; position < qkv.rows; ++position) qkv[position][128 + position % 61] = 1;
    ExpectWithin(problem, schedule,
                 [](double share) { return (Roundoff(GetParam().activations) + 0x1p-20) * share; });
  }
}

// More than a GPU has blocks for at once.
TEST_P(AttentionShapesTest, ManySequences) {
  const Schedule schedule = {std::vector(101, 2), std::vector(101, 1)};
  ExpectNearReference(MakeProblem({4, 4, 64}, schedule), schedule);
}

WEFT_TEST_ON_DEVICES(AttentionShapesTest);

}  // namespace
}  // namespace weft::attention_test
