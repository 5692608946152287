// Text in, text out: all that a wire protocol needs from the runtime.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/engine/stats.h"
#include "runtime/engine/unread_events.h"
#include "runtime/generator/adapter_set.h"
#include "runtime/generator/options.h"
#include "runtime/generator/request.h"
#include "runtime/kv/cache_layout.h"

namespace weft {

class Tokenizer;

struct ModelInfo {
  std::string name;
  std::string architecture;  // "llama", "gptj"
  std::string weights;       // How they are held, in words.
  std::string device;
  std::string fingerprint;
  int context_limit = 0;
  int vocabulary_size = 0;
  int kv_cache_tokens = 0;  // In sequences of the context limit.
  size_t weight_bytes = 0;
  size_t kv_cache_bytes = 0;
  bool has_chat_template = false;
  int max_batch_tokens = 0;
  int max_running = 0;
  size_t device_bytes = 0;
  size_t free_device_bytes = 0;  // At the end of start-up.
  int pages = 0;
  size_t page_bytes = 0;
  CacheLayout cache_layout;
};

struct GeneratorStats : EngineStats {
  // Totals of what requests were told in `usage`, counted as their tokens are read.
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t generated_tokens = 0;  // Not those that were resumed.
  StepTallies step_tallies;
};

// Whoever will poll a request.
struct Reader {
  // Called from the engine's thread when Poll may have news: perhaps before Start returns, never
  // after the Generation's destructor, which waits for it, has returned. It must only hand the work
  // to another thread.
  std::function<void()> wake;
  // Requests that share this are paused together.
  std::shared_ptr<UnreadEvents> unread = std::make_shared<UnreadEvents>();
};

// One request under way. One thread at a time may use it. Destroying it cancels what is left, which
// frees its pages within a step.
class Generation {
 public:
  virtual ~Generation() = default;

  // The tokens of each input.
  virtual std::span<const TokenIds> prompts() const = 0;

  // All that is new, as one chunk, or nothing yet. This detokenizes and finds stop strings, so call
  // it after each wake-up, and not from the wake-up itself. A chunk with `usage`, or an error, is
  // the end. A request that is left unpolled pauses, and gives up its slot and pages.
  virtual absl::StatusOr<std::optional<Chunk>> Poll() = 0;

  virtual RequestSummary summary() const = 0;
};

// Thread-safe. It outlives its Generations.
class Generator {
 public:
  // Opens the device, loads the model, checks them together and starts the engine's thread.
  static absl::StatusOr<std::unique_ptr<Generator>> Load(const GeneratorOptions& options);

  virtual ~Generator() = default;

  virtual const ModelInfo& info() const = 0;
  virtual const Tokenizer& tokenizer() const = 0;

  virtual AdapterSet& adapters() const = 0;

  // Like info(), but an adapter has its own name and fingerprint. NOT_FOUND unless `model` is
  // empty, the served name or an adapter's.
  virtual absl::StatusOr<ModelInfo> Describe(const std::string& model) const = 0;
  absl::Status CheckModelName(const std::string& model) const { return Describe(model).status(); }

  // Exactly the tokens that generation would be fed.
  virtual absl::StatusOr<TokenIds> Tokenize(const Input& input,
                                            std::optional<int64_t> template_time) const = 0;
  virtual absl::StatusOr<std::string> Detokenize(const TokenIds& ids,
                                                 bool skip_special_tokens) const = 0;

  // Validates, tokenizes and queues, on the caller's thread.
  virtual absl::StatusOr<std::unique_ptr<Generation>> Start(GenerateRequest request,
                                                            const Reader& reader) = 0;

  // Never waits for a step.
  virtual GeneratorStats stats() const = 0;

  // Not OK once the device has failed, which is for good, and while a step is stalled.
  virtual absl::Status health() const = 0;

  // Ends every request with UNAVAILABLE, now and from now on, and stops the engine's thread.
  virtual void Shutdown() = 0;
};

}  // namespace weft
