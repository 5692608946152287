// Times the CUDA back end's operations through its public interface, and prints a line for each.
//
// The back end first tunes itself for each shape, as it does for a model. A step then repeats an
// operation over buffers of four times the L2 cache, and is replayed as a graph unless it has
// prefill attention.
#pragma once

#include <cmath>
#include <fstream>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "tests/support/random.h"

namespace weft {

inline constexpr int kMostRowsAtOnce = 8192;

enum class WeightFormat { kInt4, kInt8, kF16, kFp8, kMxFp4, kNvFp4 };

struct MatmulShape {
  std::string name;
  int inputs = 0;
  int outputs = 0;
  Activation activation = Activation::kNone;
  Combine combine = Combine::kStore;
};

struct ExpertsShape {
  int hidden = 0;
  int width = 0;
  int experts = 0;
  int chosen = 0;
  Activation activation = Activation::kSiluGate;
};

struct LoadedMatmul {
  MatmulShape shape;
  std::vector<std::unique_ptr<LinearLayer>> copies;
  std::unique_ptr<Buffer> in;
  std::unique_ptr<Buffer> out;

  void Queue(Step& step, size_t copy, int rows) const {
    step.Linear(*copies[copy], in->tensor().Rows(0, rows), out->tensor().Rows(0, rows),
                shape.combine);
  }
  void QueueAll(Step& step, int rows) const {
    for (size_t copy = 0; copy < copies.size(); ++copy) Queue(step, copy, rows);
  }
};

[[noreturn]] void Fail(const std::string& reason);

class Bench {
 public:
  // `small` shrinks everything to what the simulator runs in seconds.
  Bench(bool small, const char* cases_path);

  // Each matmul alone and, if there are several, all in a row.
  void Matmuls(const std::string& model, WeightFormat format,
               const std::vector<MatmulShape>& shapes, const std::vector<int>& row_counts);
  // From the routing to the weighted sum, with every expert as likely as any other.
  void Experts(const std::string& model, WeightFormat format, ExpertsShape shape,
               const std::vector<int>& row_counts);
  // Sequences that end at `context` tokens, of which the last `tokens` are new.
  void Attention(const std::string& model, AttentionShape shape, int sequences, int tokens,
                 int context);
  // The same, from the queries to the values, with both expansions.
  void LatentAttention(const std::string& model, LatentShape shape, int sequences, int tokens,
                       int context);
  // Sequences that each take `tokens` rows through a state, and store it.
  void Delta(const std::string& model, DeltaShape shape, int sequences, int tokens);
  void Norm(int rows, int width);
  void Sample(const std::string& name, int rows, int vocabulary, SampleRow row);

 private:
  struct Work {
    double bytes = 0;
    double flops = 0;
  };

  // Queues the operation on its `index`-th set of buffers.
  using Operation = std::function<void(Step& step, int index)>;

  static PipelineShape RowsShape(int rows) { return {{rows, 1, rows}, {}, 1}; }

  static std::string JsonList(const std::vector<int>& values);

  int Most() const { return small_ ? 40 : 1 << 30; }
  int Scaled(int size, int divisor) const { return small_ ? RoundUp(size / divisor, 32) : size; }
  int CopiesOf(double bytes) const { return static_cast<int>(std::ceil(cold_bytes_ / bytes)); }

  // Random values, repeating every few hundred rows.
  std::unique_ptr<Buffer> Noise(DType dtype, int rows, int columns, float limit = 1);
  LoadedMatmul Load(MatmulShape shape, WeightFormat format, int rows);
  void TimeMatmuls(const std::string& name, std::span<const LoadedMatmul> matmuls, int rows);
  // The time of one operation. A first step over each set of buffers tells how many fit in a step.
  double Time(const PipelineShape& shape, const Batch& batch, int buffer_sets,
              const Operation& operation);
  void CheckBackend() const;
  void Report(const std::string& name, double seconds, Work work, const std::string& shape = "");

  bool small_;
  std::unique_ptr<Backend> backend_;
  std::ofstream cases_;
  Random random_{1};
  double cold_bytes_ = 0;
  double copy_bandwidth_ = 0;
};

}  // namespace weft
