// Times the CUDA back end's kernels through its public interface, at the shapes of Llama-3-8B and
// GPT-J-6B, beside the device's copy bandwidth.
//
//   gpu_kernels_bench [--small] [CASES.jsonl]
//
// The back end first tunes itself for each shape, as it does for a model. A step then repeats an
// operation over buffers of four times the L2 cache, and is replayed as a graph unless it has
// prefill attention. --small shrinks everything to what the simulator runs in seconds. The file
// receives a line for each case, which compare_with_pytorch.py reads.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <memory>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/cuda/cuda.h"
#include "tests/support/random.h"
#include "tests/support/steps.h"

namespace weft {
namespace {

using std::to_string;

constexpr double kStepSeconds = 4e-3;  // Long enough to hide a step's own upload and launch.
constexpr int kTimedSteps = 7;
constexpr int kMostRowsAtOnce = 8192;

struct MatmulShape {
  std::string name;
  int inputs = 0;
  int outputs = 0;
  Activation activation = Activation::kNone;
  Combine combine = Combine::kStore;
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

struct Work {
  double bytes = 0;
  double flops = 0;
};

// Queues the operation on its `index`-th set of buffers.
using Operation = std::function<void(Step& step, int index)>;

[[noreturn]] void Fail(const std::string& reason) {
  std::fprintf(stderr, "gpu_kernels_bench: %s\n", reason.c_str());
  std::exit(1);
}

void Check(cudaError_t result) {
  if (result != cudaSuccess) Fail(cudaGetErrorString(result));
}

// The median time of `action`.
double Seconds(int repeats, const std::function<void()>& action) {
  std::vector<double> times;
  for (int i = 0; i < repeats; ++i) {
    const auto start = std::chrono::steady_clock::now();
    action();
    times.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[repeats / 2];
}

// Counts the bytes read and the bytes written.
double CopyBandwidth(size_t bytes) {
  constexpr int kCopies = 8;
  void* from = nullptr;
  void* to = nullptr;
  Check(cudaMalloc(&from, bytes));
  Check(cudaMalloc(&to, bytes));
  const double seconds = Seconds(kTimedSteps, [&] {
    for (int i = 0; i < kCopies; ++i) {
      Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, nullptr));
    }
    Check(cudaDeviceSynchronize());
  });
  Check(cudaFree(from));
  Check(cudaFree(to));
  return 2.0 * kCopies * static_cast<double>(bytes) / seconds;
}

// Sequences of `tokens` new tokens from `first_position`, each with pages for `context` tokens.
Batch UniformBatch(int first_sequence, int sequences, int first_position, int tokens, int context) {
  Batch batch;
  for (int sequence = first_sequence; sequence < first_sequence + sequences; ++sequence) {
    std::vector<int32_t> pages(CeilDiv(first_position + tokens, kPageTokens));
    std::iota(pages.begin(), pages.end(), sequence * CeilDiv(context, kPageTokens));
    AddSequence(batch, std::vector<int32_t>(tokens), first_position, pages);
  }
  return batch;
}

class Bench {
 public:
  Bench(bool small, const char* cases_path) : small_(small) {
    const auto warn = [](std::string_view line) { Fail(std::string(line)); };
    CudaOpening opening = OpenCudaBackend(0, DType::kF16, {.log_warning = warn});
    if (!opening.backend) Fail(opening.why_not);
    backend_ = std::move(opening.backend);
    if (cases_path != nullptr) {
      cases_.open(cases_path);
      if (!cases_) Fail(std::string("cannot write ") + cases_path);
    }
    cudaDeviceProp device{};
    Check(cudaGetDeviceProperties(&device, 0));
    cold_bytes_ = small ? 1 : 4.0 * device.l2CacheSize;
    copy_bandwidth_ = CopyBandwidth(size_t{1} << (small ? 16 : 30));
    std::printf("%s: copies %.0f GB/s\n%-52s %10s %7s %7s %8s\n", backend_->description().c_str(),
                copy_bandwidth_ / 1e9, "", "us", "GB/s", "of copy", "TFLOP/s");
  }

  // Each matmul alone and, if there are several, all in a row.
  void Matmuls(const std::string& model, int bits, const std::vector<MatmulShape>& shapes,
               const std::vector<int>& row_counts) {
    const int most_rows = std::min(std::ranges::max(row_counts), Most());
    std::vector<LoadedMatmul> matmuls;
    matmuls.reserve(shapes.size());
    for (const MatmulShape& shape : shapes) matmuls.push_back(Load(shape, bits, most_rows));
    backend_->Tune(RowsShape(most_rows).limits, [&](Step& step) {
      for (const LoadedMatmul& matmul : matmuls) matmul.QueueAll(step, most_rows);
    });
    const std::string title = model + (bits == 16 ? " f16 " : " int" + to_string(bits) + " ");
    for (const int rows : row_counts) {
      for (const LoadedMatmul& matmul : matmuls) {
        TimeMatmuls(title + matmul.shape.name, {&matmul, 1}, std::min(rows, most_rows));
      }
      if (matmuls.size() > 1) TimeMatmuls(title + "layer", matmuls, std::min(rows, most_rows));
    }
  }

  // Sequences that end at `context` tokens, of which the last `tokens` are new.
  void Attention(const std::string& model, AttentionShape shape, int sequences, int tokens,
                 int context) {
    const bool prefill = tokens > 1;
    if (small_) {
      shape = {shape.query_heads / 8, shape.kv_heads / 8, shape.head_size};
      sequences = std::min(sequences, 2);
      context = std::min(context, Most());
      tokens = std::min(tokens, context);
    }
    KvCacheShape cache_shape{1, sequences * CeilDiv(context, kPageTokens), shape.kv_heads,
                             shape.head_size};
    const double bytes = static_cast<double>(cache_shape.bytes_per_token()) * sequences * context;
    cache_shape.layers = CopiesOf(bytes);
    const auto cache = backend_->CreateKvCache(cache_shape);
    const auto rotary =
        backend_->Load(MakeRotaryTable(RotaryStyle::kHalves, shape.head_size / 2, context));
    const int most_rows = std::max(sequences * tokens, std::min(context, kMostRowsAtOnce));
    const int width = shape.query_heads * shape.head_size;
    const auto qkv = Noise(DType::kF16, most_rows, width + 2 * shape.kv_heads * shape.head_size);
    const auto out = backend_->Allocate(DType::kF16, most_rows, width);
    const auto attend = [&](Step& step, int layer, int window) {
      step.Attention({layer, 1 / std::sqrt(static_cast<float>(shape.head_size)), window}, *rotary,
                     *cache, qkv->tensor().Rows(0, step.tokens()),
                     out->tensor().Rows(0, step.tokens()));
    };

    if (prefill) {
      // A back end tunes itself only for a model that has some weights.
      const LoadedMatmul weights = Load({"", 4096, 4096}, 16, 1);
      backend_->Tune({most_rows, sequences, context}, [&](Step& step) {
        weights.QueueAll(step, 1);
        attend(step, 0, 0);
      });
    }

    // A narrow window makes filling the cache cheap.
    const auto filler = backend_->CreatePipeline(
        {{most_rows, 1, context}, {shape}, 1, {kPageTokens}}, [&](Step& step) {
          for (int layer = 0; layer < cache_shape.layers; ++layer) attend(step, layer, kPageTokens);
        });
    for (int sequence = 0; sequence < sequences; ++sequence) {
      for (int position = 0; position < context - tokens; position += most_rows) {
        const int count = std::min(most_rows, context - tokens - position);
        RunBatch(*filler, UniformBatch(sequence, 1, position, count, context));
      }
    }

    const double seconds =
        Time({{sequences * tokens, sequences, context}, {shape}, 1},
             UniformBatch(0, sequences, context - tokens, tokens, context), cache_shape.layers,
             [&](Step& s, int layer) { attend(s, layer, 0); });
    const double flops = 4.0 * width * sequences * tokens * (context - tokens / 2.0);
    Report(model + (prefill ? " prefill" : " decode") + " attention, " + to_string(sequences) +
               " x " + to_string(context),
           seconds, {bytes, flops},
           "\"attention\": " + JsonList({sequences, tokens, context, shape.query_heads,
                                         shape.kv_heads, shape.head_size}));
  }

  void Norm(int rows, int width) {
    rows = std::min(rows, Most());
    const auto layer = backend_->Load({NormKind::kRms, 1e-5f, random_.Floats(width, 0.5f, 1.5f)});
    const Work work{6.0 * rows * width};
    const auto in = Noise(DType::kF32, rows, width);
    const auto out = backend_->Allocate(DType::kF16, rows, width);
    const double seconds = Time(RowsShape(1), BatchOfRows(1), 1, [&](Step& step, int) {
      step.Norm(*layer, in->tensor(), out->tensor(), Combine::kStore);
    });
    Report("norm (warm), " + to_string(rows) + " rows", seconds, work);
  }

  void Sample(const std::string& name, int rows, int vocabulary, SampleRow row) {
    rows = small_ ? 1 : rows;
    vocabulary = Scaled(vocabulary, 64);
    const auto logits = Noise(DType::kF32, rows, vocabulary, 8);
    Batch batch = UniformBatch(0, rows, 0, 1, 1);
    for (; row.row < rows; row.slot = ++row.row) {
      row.draw = random_.Bits();
      batch.samples.push_back(row);
    }
    const double seconds = Time({{rows, rows, 1}, {}, vocabulary}, batch, 1,
                                [&](Step& step, int) { step.Sample(logits->tensor(), 0); });
    Report("sampling (warm), " + name + ", " + to_string(rows) + " rows", seconds,
           {4.0 * rows * vocabulary});
  }

 private:
  static PipelineShape RowsShape(int rows) { return {{rows, 1, rows}, {}, 1}; }

  static std::string JsonList(const std::vector<int>& values) {
    std::string list;
    for (const int value : values) list += (list.empty() ? "[" : ", ") + to_string(value);
    return list + "]";
  }

  int Most() const { return small_ ? 40 : 1 << 30; }
  int Scaled(int size, int divisor) const { return small_ ? RoundUp(size / divisor, 32) : size; }
  int CopiesOf(double bytes) const { return static_cast<int>(std::ceil(cold_bytes_ / bytes)); }

  // Random values, repeating every few hundred rows.
  std::unique_ptr<Buffer> Noise(DType dtype, int rows, int columns, float limit = 1) {
    constexpr int kPeriod = 256;
    auto buffer = backend_->Allocate(dtype, rows, columns);
    const Tensor all = buffer->tensor();
    const int first_rows = std::min(rows, kPeriod);
    backend_->Upload(random_.Floats(first_rows * columns, -limit, limit), all.Rows(0, first_rows));
    for (int row = kPeriod; row < rows; row += kPeriod) {
      Check(cudaMemcpy(all.Rows(row, 1).data, all.data,
                       SizeOf(dtype) * all.stride * std::min(kPeriod, rows - row),
                       cudaMemcpyDeviceToDevice));
    }
    Check(cudaDeviceSynchronize());
    return buffer;
  }

  LoadedMatmul Load(MatmulShape shape, int bits, int rows) {
    shape.inputs = Scaled(shape.inputs, 16);
    shape.outputs = Scaled(shape.outputs, 64);
    LinearWeights weights{.activation = shape.activation};
    if (bits == 16) {
      DenseMatrix matrix = random_.Dense(shape.inputs, kPageTokens, DType::kF16);
      const std::vector<std::byte> few = matrix.values;
      for (; matrix.outputs < shape.outputs; matrix.outputs += kPageTokens) {
        matrix.values.insert(matrix.values.end(), few.begin(), few.end());
      }
      weights.matrix = std::move(matrix);
    } else {
      weights.matrix = random_.Quantized({shape.inputs, shape.outputs, bits});
    }
    std::vector<std::unique_ptr<LinearLayer>> copies;
    do {
      copies.push_back(backend_->Load(weights));
      CheckBackend();
    } while (std::ssize(copies) < CopiesOf(static_cast<double>(copies[0]->bytes())));
    const int outputs = shape.outputs / (shape.activation == Activation::kSiluGate ? 2 : 1);
    return {shape, std::move(copies), Noise(DType::kF16, rows, shape.inputs),
            Noise(shape.combine == Combine::kAdd ? DType::kF32 : DType::kF16, rows, outputs)};
  }

  void TimeMatmuls(const std::string& name, std::span<const LoadedMatmul> matmuls, int rows) {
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
    Report(name + ", " + to_string(rows) + " rows", seconds, work,
           "\"matmul\": " + JsonList(sizes));
  }

  // The time of one operation. A first step over each set of buffers tells how many fit in a step.
  double Time(const PipelineShape& shape, const Batch& batch, int buffer_sets,
              const Operation& operation) {
    const auto time_step = [&](int operations, int steps) {
      const auto pipeline = backend_->CreatePipeline(shape, [&](Step& step) {
        for (int i = 0; i < operations; ++i) operation(step, i % buffer_sets);
      });
      pipeline->RecordSteps();
      // With a step always queued behind the running one, a wait lasts as long as a step does.
      pipeline->Submit(batch);
      pipeline->Wait();
      pipeline->Submit(batch);
      const double seconds = Seconds(steps, [&] {
        pipeline->Submit(batch);
        pipeline->Wait();
      });
      pipeline->Wait();
      CheckBackend();
      return seconds;
    };
    if (small_) return time_step(1, 1);
    const int rounds = static_cast<int>(std::ceil(kStepSeconds / time_step(buffer_sets, 3)));
    return time_step(rounds * buffer_sets, kTimedSteps) / (rounds * buffer_sets);
  }

  void CheckBackend() const {
    if (const auto failure = backend_->failure()) Fail(*failure);
  }

  void Report(const std::string& name, double seconds, Work work, const std::string& shape = "") {
    const double bandwidth = work.bytes / seconds;
    std::printf("%-52s %10.1f %7.0f %6.0f%% %8.1f\n", name.c_str(), seconds * 1e6, bandwidth / 1e9,
                100 * bandwidth / copy_bandwidth_, work.flops / seconds / 1e12);
    std::fflush(stdout);
    if (shape.empty()) return;
    cases_ << R"({"name": ")" << name << R"(", "seconds": )" << seconds << ", " << shape << "}\n";
  }

  bool small_;
  std::unique_ptr<Backend> backend_;
  std::ofstream cases_;
  Random random_{1};
  double cold_bytes_ = 0;
  double copy_bandwidth_ = 0;
};

// The cases that have aims come first, in case the time runs out.
void RunCases(Bench& bench) {
  constexpr int kVocabulary = 128256;
  const MatmulShape gate_up{"gate/up", 4096, 28672, Activation::kSiluGate};
  bench.Matmuls("llama", 4,
                {{"qkv", 4096, 6144},
                 {"o", 4096, 4096, Activation::kNone, Combine::kAdd},
                 gate_up,
                 {"down", 14336, 4096, Activation::kNone, Combine::kAdd}},
                {1, 8, 16, 32, 64, 256, 2048});
  constexpr AttentionShape kLlama{32, 8, 128};
  bench.Attention("llama", kLlama, 1, 16384, 16384);

  bench.Matmuls("gpt-j", 4,
                {{"qkv", 4096, 12288},
                 {"o", 4096, 4096, Activation::kNone, Combine::kAdd},
                 {"up", 4096, 16384, Activation::kGeluTanh},
                 {"down", 16384, 4096, Activation::kNone, Combine::kAdd}},
                {1, 16});
  bench.Matmuls("llama", 8, {gate_up}, {1, 16, 2048});
  bench.Matmuls("llama", 16, {gate_up}, {1, 16, 2048});
  bench.Matmuls("llama", 16, {{"head", 4096, kVocabulary}}, {1, 32, 256});

  constexpr AttentionShape kGptJ{16, 16, 256};
  for (const int sequences : {1, 32, 256}) {
    bench.Attention("llama", kLlama, sequences, 1, 65536 / sequences);
  }
  bench.Attention("llama", kLlama, 1, 1, 8192);
  bench.Attention("llama", kLlama, 1, 1, 512);
  bench.Attention("gpt-j", kGptJ, 16, 1, 1024);
  for (const int tokens : {512, 2048, 8192}) {
    bench.Attention("llama", kLlama, kMostRowsAtOnce / tokens, tokens, tokens);
  }
  bench.Attention("gpt-j", kGptJ, 4, 2048, 2048);

  bench.Norm(1, 4096);
  bench.Norm(2048, 4096);
  for (const int rows : {1, 256}) {
    bench.Sample("greedy", rows, kVocabulary, {});
    bench.Sample("top-k 40", rows, kVocabulary, {.sampling = {.temperature = 0.7f, .top_k = 40}});
    bench.Sample("top-p 0.9", rows, kVocabulary, {.sampling = {.temperature = 1, .top_p = 0.9f}});
    bench.Sample("5 logprobs", rows, kVocabulary, {.top_logprobs = 5});
  }
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  const bool small = argc > 1 && std::string_view(argv[1]) == "--small";
  const int path = small ? 2 : 1;
  if (argc > path + 1 || (argc > path && argv[path][0] == '-')) {
    weft::Fail("usage: gpu_kernels_bench [--small] [CASES.jsonl]");
  }
  weft::Bench bench(small, argv[path]);
  weft::RunCases(bench);
}
