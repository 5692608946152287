// The part of Bench that times matmuls, routed or not.
#include <algorithm>
#include <set>
#include <utility>

#include "tests/bench/gpu/bench.h"
#include "tests/support/steps.h"

namespace weft {
namespace {

using std::to_string;

std::string NameOf(WeightFormat format) {
  constexpr const char* kNames[] = {"int4", "int8", "f16", "fp8", "mxfp4", "nvfp4"};
  return kNames[static_cast<int>(format)];
}

// Integers and FP8 have groups of 128.
Matrix RandomMatrix(Random& random, WeightFormat format, int inputs, int outputs) {
  switch (format) {
    case WeightFormat::kInt4:
    case WeightFormat::kInt8:
      return random.Quantized({inputs, outputs, format == WeightFormat::kInt4 ? 4 : 8});
    case WeightFormat::kFp8:
      return random.Minifloats(inputs, outputs, Minifloat::kFp8);
    case WeightFormat::kMxFp4:
      return random.Minifloats(inputs, outputs, Minifloat::kMxFp4);
    case WeightFormat::kNvFp4:
      return random.Minifloats(inputs, outputs, Minifloat::kNvFp4);
    case WeightFormat::kF16:
      break;
  }
  DenseMatrix matrix = random.Dense(inputs, kPageTokens, DType::kF16);
  const std::vector<std::byte> few = matrix.values;
  for (; matrix.outputs < outputs; matrix.outputs += kPageTokens) {
    matrix.values.insert(matrix.values.end(), few.begin(), few.end());
  }
  return matrix;
}

}  // namespace

void Bench::Matmuls(const std::string& model, WeightFormat format,
                    const std::vector<MatmulShape>& shapes, const std::vector<int>& row_counts) {
  const int most_rows = std::min(std::ranges::max(row_counts), Most());
  std::vector<LoadedMatmul> matmuls;
  matmuls.reserve(shapes.size());
  for (const MatmulShape& shape : shapes) matmuls.push_back(Load(shape, format, most_rows));
  backend_->Tune(RowsShape(most_rows).limits, [&](Step& step) {
    for (const LoadedMatmul& matmul : matmuls) matmul.QueueAll(step, most_rows);
  });
  const std::string title = model + " " + NameOf(format) + " ";
  for (const int rows : row_counts) {
    for (const LoadedMatmul& matmul : matmuls) {
      TimeMatmuls(title + matmul.shape.name, {&matmul, 1}, std::min(rows, most_rows));
    }
    if (matmuls.size() > 1) TimeMatmuls(title + "layer", matmuls, std::min(rows, most_rows));
  }
}

LoadedMatmul Bench::Load(MatmulShape shape, WeightFormat format, int rows) {
  shape.inputs = Scaled(shape.inputs, 16);
  shape.outputs = Scaled(shape.outputs, 64);
  const LinearWeights weights{
      RandomMatrix(random_, format, shape.inputs, shape.outputs), {}, shape.activation};
  std::vector<std::unique_ptr<LinearLayer>> copies;
  do {
    copies.push_back(backend_->Load(weights));
    CheckBackend();
  } while (std::ssize(copies) < CopiesOf(static_cast<double>(copies[0]->bytes())));
  const int outputs = shape.outputs / (IsGated(shape.activation) ? 2 : 1);
  return {shape, std::move(copies), Noise(DType::kF16, rows, shape.inputs),
          Noise(shape.combine == Combine::kAdd ? DType::kF32 : DType::kF16, rows, outputs)};
}

void Bench::TimeMatmuls(const std::string& name, std::span<const LoadedMatmul> matmuls, int rows) {
  std::vector<int> sizes = {rows};
  Work work;
  for (const LoadedMatmul& matmul : matmuls) {
    const MatmulShape& shape = matmul.shape;
    work.bytes += static_cast<double>(matmul.copies[0]->bytes());
    work.flops += 2.0 * rows * shape.inputs * shape.outputs;
    sizes.insert(sizes.end(), {shape.inputs, shape.outputs});
  }
  const double seconds =
      Time(RowsShape(rows), BatchOfRows(1), CopiesOf(work.bytes), [&](Step& step, int index) {
        for (const LoadedMatmul& matmul : matmuls) matmul.Queue(step, index, rows);
      });
  Report(name + ", " + to_string(rows) + " rows", seconds, work, "\"matmul\": " + JsonList(sizes));
}

// One layer is more than four times an H100's L2. The bytes are those of the experts that are
// chosen.
void Bench::Experts(const std::string& model, WeightFormat format, ExpertsShape shape,
                    const std::vector<int>& row_counts) {
  const int hidden = Scaled(shape.hidden, 16);
  const int width = Scaled(shape.width, 32);
  const int experts = small_ ? 2 * shape.chosen : shape.experts;
  const int most_rows = std::min(std::ranges::max(row_counts), Most());
  const LinearWeights up{RandomMatrix(random_, format, hidden, 2 * width), {}, shape.activation, 7};
  const LinearWeights down{RandomMatrix(random_, format, width, hidden)};
  const ExpertWeights weights{{.chosen = shape.chosen, .gains = std::vector<float>(experts, 1)},
                              std::vector(experts, up),
                              std::vector(experts, down)};
  const auto layer = backend_->Load(weights);
  CheckBackend();
  const double expert_bytes = static_cast<double>(layer->bytes()) / experts;
  const auto in = Noise(DType::kF16, most_rows, hidden);
  const auto out = Noise(DType::kF32, most_rows, hidden);
  const auto queue = [&](Step& step, Tensor logits) {
    step.Experts(*layer, logits, in->tensor().Rows(0, logits.rows),
                 out->tensor().Rows(0, logits.rows), Combine::kAdd);
  };
  const auto any_logits = Noise(DType::kF32, most_rows, experts);
  backend_->Tune(RowsShape(most_rows).limits,
                 [&](Step& step) { queue(step, any_logits->tensor()); });

  for (const int wanted_rows : row_counts) {
    const int rows = std::min(wanted_rows, most_rows);
    HostMatrix logits = random_.Values(rows, experts);
    // The first row's experts are neighbours, and each set of logits moves on to the next ones. So
    // even a single row goes over the whole layer before it meets an expert again.
    std::fill_n(logits[0].begin(), shape.chosen, 2.0f);
    std::set<int> chosen;
    for (int row = 0; row < rows; ++row) {
      for (const auto& one : reference::Route(weights.routing, logits[row]))
        chosen.insert(one.expert);
    }
    std::vector<std::unique_ptr<Buffer>> sets(experts / shape.chosen);
    for (std::unique_ptr<Buffer>& set : sets) {
      set = ToDevice(*backend_, DType::kF32, logits);
      for (int row = 0; row < rows; ++row) {
        std::ranges::rotate(logits[row], logits[row].begin() + shape.chosen);
      }
    }
    const double seconds = Time(RowsShape(rows), BatchOfRows(1), static_cast<int>(sets.size()),
                                [&](Step& step, int set) { queue(step, sets[set]->tensor()); });
    Report(model + " " + NameOf(format) + " experts, " + to_string(rows) + " rows", seconds,
           {expert_bytes * static_cast<double>(chosen.size()),
            6.0 * rows * shape.chosen * hidden * width});
  }
}

}  // namespace weft
