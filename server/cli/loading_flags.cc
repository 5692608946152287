#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "kernels/cuda/cuda.h"
#include "server/cli/loading.h"
#include "server/cli/models.h"

namespace weft {
namespace {

constexpr int kMaxThreads = 1024;

absl::Status SetDevice(const std::string& text, GeneratorOptions& options) {
  const std::string numbered = "cuda:";
  const absl::StatusOr<int> number =
      ParseInteger(text.starts_with(numbered) ? text.substr(numbered.size()) : "", 0, 1023);
  options.cuda_device = number.value_or(0);
  if (text == "auto") {
    options.device = std::nullopt;
  } else if (text == "cpu") {
    options.device = DeviceKind::kCpu;
  } else if (text == "cuda" || number.ok()) {
    options.device = DeviceKind::kCuda;
  } else {
    return absl::InvalidArgumentError("one of auto|cpu|cuda|cuda:N");
  }
  return absl::OkStatus();
}

Flag DTypeFlag(const char* name, const char* help, std::optional<DType>& target) {
  return OneOf(name, help, target,
               {{"auto", std::nullopt}, {"f16", DType::kF16}, {"bf16", DType::kBF16}},
               {{"float16", "f16"}, {"half", "f16"}, {"bfloat16", "bf16"}});
}

Flag KvCacheDTypeFlag(GeneratorOptions& options) {
  Flag flag =
      DTypeFlag("--kv-cache-dtype", "Keys and values in the cache [auto]", options.kv_cache_dtype);
  flag.value_name += "|int8";
  flag.set = [&options, set_dtype = flag.set, words = flag.value_name](const std::string& text) {
    options.int8_kv_cache = absl::AsciiStrToLower(text) == "int8";
    if (set_dtype(options.int8_kv_cache ? "auto" : text).ok()) return absl::OkStatus();
    return absl::InvalidArgumentError("one of " + words);
  };
  return flag;
}

absl::StatusOr<std::vector<std::string>> ParseKernelNames(const std::string& text) {
  const std::set<std::string> known = CudaCandidateNames();
  std::vector<std::string> names = absl::StrSplit(text, ',');
  for (const std::string& name : names) {
    if (known.contains(name)) continue;
    return absl::InvalidArgumentError(known.empty() ? "left out, since this build has no CUDA"
                                                    : "a list of " + absl::StrJoin(known, ", "));
  }
  return names;
}

absl::StatusOr<AdapterSource> ParseAdapter(const std::string& text) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(text, absl::MaxSplits('=', 1));
  if (parts.first.empty() || parts.second.empty()) return absl::InvalidArgumentError("NAME=PATH");
  return AdapterSource{parts.first, parts.second};
}

}  // namespace

std::vector<Flag> ModelFlags(LoadingOptions& options) {
  GeneratorOptions& generator = options.generator;
  return {
      ModelArgument(options.model),
      {"--served-name", "NAME", "The name that clients see [the model's]",
       Store(generator.served_name, ParseText)},
      {"--chat-template", "FILE", "A Jinja template to use [the checkpoint's]",
       Store(generator.chat_template, ParseText)},
      {"--max-context", "N", "Most tokens in a prompt and its reply [the model's limit]",
       Integer(generator.max_context, 1)},
      {"--lora", "NAME=PATH", "A LoRA adapter's folder or hub name; may be repeated",
       Store([&](const AdapterSource& one) { generator.adapters.initial.push_back(one); },
             ParseAdapter),
       Occurs::kAnyNumber},
  };
}

std::vector<Flag> DeviceFlags(GeneratorOptions& generator) {
  return {
      {"--device", "auto|cpu|cuda[:N]", "Where to run [auto: a GPU if there is a usable one]",
       [&generator](const std::string& text) {
         return SetDevice(absl::AsciiStrToLower(text), generator);
       }},
      {"--threads", "N", "CPU threads for the model [one a core]",
       Integer(generator.threads, 1, kMaxThreads)},
      DTypeFlag("--dtype", "Activations on a GPU [auto]", generator.dtype),
      QuantizeFlag(generator.weights),
      HeadDTypeFlag(generator.weights),

      {"--proof-tokens", "N",
       "Tokens that must give the same bits in any batch at start-up [by device]",
       Integer(generator.proof_tokens, 1)},
      OnOffFlag("--cuda-graphs", "Replay small steps from recordings [on]", generator.cuda.graphs),
      OnOffFlag("--cuda-dependent-launch", "Start a kernel while the one before it ends [on]",
                generator.cuda.dependent_launch),
      OnOffFlag("--cuda-tuning", "Time the kernels at start-up, and keep the fastest [on]",
                generator.cuda.tuning),
      OnOffFlag("--cuda-sm90a", "Let tuning choose the kernels that only Hopper has [on]",
                generator.cuda.sm90a),
      {"--cuda-avoid", "LIST", "Kernels that tuning must not try, as the log names them [none]",
       Store(AppendTo(generator.cuda_tuning.avoided), ParseKernelNames), Occurs::kAnyNumber},

      {"--kv-cache-tokens", "N", "Size of the KV cache [from the free memory]",
       Integer(generator.kv_cache_tokens, 1)},
      KvCacheDTypeFlag(generator),
      {"--gpu-memory-fraction", "X", "Share of the GPU's memory to use [0.9]",
       Number(generator.gpu_memory_fraction, 0.01, 1)},
      {"--max-batch-tokens", "N", "Most tokens in one step [by device]",
       Integer(generator.max_batch_tokens, 1)},
      {"--max-running", "N", "Most choices computed at once [by device]",
       Integer(generator.max_running, 1)},
      {"--max-draft-tokens", "N", "Most tokens guessed ahead from the context; 0 for none [8]",
       Integer(generator.max_draft_tokens, 0)},
  };
}

Flag LogLevelFlag(std::string help, LogLevel& level) {
  return OneOf("--log-level", std::move(help), level,
               {{"debug", LogLevel::kDebug},
                {"info", LogLevel::kInfo},
                {"warning", LogLevel::kWarning},
                {"error", LogLevel::kError}},
               {{"warn", "warning"}, {"critical", "error"}});
}

}  // namespace weft
