#include "runtime/generator/sizing.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>

#include "absl/strings/str_format.h"
#include "kernels/cpu/cpu.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/peft.h"

namespace weft {
namespace {

// Far above any use, and low enough that no size derived from it overflows.
constexpr int kMostBatchTokens = 1 << 16;
constexpr int64_t kMostPages = std::numeric_limits<int>::max() / kPageTokens;

std::string Mebibytes(double bytes) { return absl::StrFormat("%.1f MiB", bytes / (1 << 20)); }

// Room for so many tokens in every layer, even in sequences too short to fill a window, and for the
// state of one sequence with its snapshots.
int64_t RoomyPages(const CacheLayout& layout, int tokens, int snapshots) {
  return CeilDiv<int64_t>(tokens, kPageTokens) * std::ssize(layout.tables) +
         int64_t{1 + snapshots} * layout.state_pages;
}

}  // namespace

int ThreadCount(const GeneratorOptions& options) {
  return options.threads ? *options.threads : AvailableThreads();
}

absl::StatusOr<size_t> SetAsideForAdapters(const AdapterOptions& options, DeviceMemory& memory) {
  constexpr size_t kMostUnaskedRoom = size_t{4} << 30;
  size_t room = options.folder ? std::min(memory.available / 4, kMostUnaskedRoom) : 0;
  if (options.folder && options.room_mebibytes) room = size_t{1} * *options.room_mebibytes << 20;
  size_t bytes = room;
  for (const AdapterSource& source : options.initial) {
    WEFT_ASSIGN_OR_RETURN(const PeftAdapter adapter, PeftAdapter::Open(PeftFiles(source.folder)));
    bytes += adapter.values() * SizeOf(adapter.dtype);
  }
  if (bytes > memory.available) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "adapters need %s, and %s of memory is left after the weights; see --lora and "
        "--lora-memory",
        Mebibytes(bytes), Mebibytes(memory.available)));
  }
  memory.available -= bytes;
  return room;
}

absl::StatusOr<BatchLimits> PlanBatches(const GeneratorOptions& options, const ModelConfig& config,
                                        const Traits& traits) {
  const int context = options.max_context.value_or(config.context);
  if (context > config.context) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--max-context %d is more than the model's %d tokens", context, config.context));
  }
  const int pool = options.kv_cache_tokens.value_or(context);
  if (options.max_context && context > pool) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--max-context %d is more than --kv-cache-tokens %d", context, pool));
  }

  const int tokens = options.max_batch_tokens.value_or(
      std::max(traits.batch_tokens, options.max_running.value_or(0)));
  const int sequences = options.max_running.value_or(std::min(traits.batch_sequences, tokens));
  if (std::max(tokens, sequences) > kMostBatchTokens) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s is %d; the limit is %d",
                        sequences > kMostBatchTokens ? "--max-running" : "--max-batch-tokens",
                        sequences > kMostBatchTokens ? sequences : tokens, kMostBatchTokens));
  }
  if (sequences > tokens) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--max-running %d is more than --max-batch-tokens %d, and each running "
                        "request needs a token in every batch",
                        sequences, tokens));
  }
  return BatchLimits{.tokens = tokens, .sequences = sequences, .context = std::min(context, pool)};
}

absl::StatusOr<int> PlanPages(const GeneratorOptions& options, const BatchLimits& limits,
                              const CachePlan& cache, const Traits& traits, DeviceMemory memory) {
  const auto page_bytes = static_cast<double>(cache.page_bytes);
  const double available = memory.available - std::min(memory.available, traits.reserved_bytes);
  const double left_alone = (1 - options.gpu_memory_fraction) * static_cast<double>(memory.total);
  const double budget = traits.shares_memory
                            ? available / 4
                            : std::clamp(memory.available - left_alone, 0.0, available);

  if (options.kv_cache_tokens) {
    const int64_t pages =
        std::min(RoomyPages(cache.layout, *options.kv_cache_tokens, 1), kMostPages);
    if (pages * page_bytes <= available) return static_cast<int>(pages);
    return absl::ResourceExhaustedError(absl::StrFormat(
        "--kv-cache-tokens %d needs %s, and %s of memory is left after the weights",
        *options.kv_cache_tokens, Mebibytes(pages * page_bytes), Mebibytes(available)));
  }

  // At the ends of a prompt and of its reply, and one on the way.
  constexpr int kSnapshots = 3;
  const int64_t usable = std::min(
      std::min(RoomyPages(cache.layout, limits.context, kSnapshots), kMostPages) * limits.sequences,
      kMostPages);
  const int64_t pages = std::min(static_cast<int64_t>(budget / page_bytes), usable);
  const int64_t needed = cache.layout.LeastPagesFor(options.max_context ? limits.context : 1);
  if (pages >= needed) return static_cast<int>(pages);
  return absl::ResourceExhaustedError(absl::StrFormat(
      "%s needs %s of KV cache, and its share of the %s left after the weights is %s; see %s",
      options.max_context ? absl::StrFormat("--max-context %d", limits.context) : "one sequence",
      Mebibytes(needed * page_bytes), Mebibytes(available), Mebibytes(budget),
      traits.shares_memory ? "--kv-cache-tokens" : "--gpu-memory-fraction"));
}

int TokensHeld(const CacheLayout& layout, int pages, int context) {
  const int64_t tokens = pages * RoundUp<int64_t>(context, kPageTokens) / layout.PagesAt(context);
  return static_cast<int>(std::min<int64_t>(tokens, std::numeric_limits<int>::max()));
}

}  // namespace weft
