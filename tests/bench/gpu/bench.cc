#include "tests/bench/gpu/bench.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "kernels/cuda/cuda.h"

namespace weft {
namespace {

constexpr double kStepSeconds = 4e-3;  // Long enough to hide a step's own upload and launch.
constexpr int kTimedSteps = 7;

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

}  // namespace

void Fail(const std::string& reason) {
  std::fprintf(stderr, "gpu_kernels_bench: %s\n", reason.c_str());
  std::exit(1);
}

Bench::Bench(bool small, const char* cases_path) : small_(small) {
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

std::string Bench::JsonList(const std::vector<int>& values) {
  std::string list;
  for (const int value : values) list += (list.empty() ? "[" : ", ") + std::to_string(value);
  return list + "]";
}

std::unique_ptr<Buffer> Bench::Noise(DType dtype, int rows, int columns, float limit) {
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

double Bench::Time(const PipelineShape& shape, const Batch& batch, int buffer_sets,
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

void Bench::CheckBackend() const {
  if (const auto failure = backend_->failure()) Fail(*failure);
}

void Bench::Report(const std::string& name, double seconds, Work work, const std::string& shape) {
  const double bandwidth = work.bytes / seconds;
  std::printf("%-52s %10.1f %7.0f %6.0f%% %8.1f\n", name.c_str(), seconds * 1e6, bandwidth / 1e9,
              100 * bandwidth / copy_bandwidth_, work.flops / seconds / 1e12);
  std::fflush(stdout);
  if (shape.empty()) return;
  cases_ << R"({"name": ")" << name << R"(", "seconds": )" << seconds << ", " << shape << "}\n";
}

}  // namespace weft
