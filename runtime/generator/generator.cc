#include "runtime/generator/generator.h"

#include <algorithm>
#include <chrono>
#include <random>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "runtime/base/field_error.h"
#include "runtime/base/log.h"
#include "runtime/base/status.h"
#include "runtime/chat/chat_template.h"
#include "runtime/chat/reply_plan.h"
#include "runtime/constraint/compiler.h"
#include "runtime/engine/engine.h"
#include "runtime/generator/constraints.h"
#include "runtime/generator/defaults.h"
#include "runtime/generator/device.h"
#include "runtime/generator/device_model.h"
#include "runtime/generator/fingerprint.h"
#include "runtime/generator/sequence_specs.h"
#include "runtime/generator/sizing.h"
#include "runtime/generator/text_generation.h"
#include "runtime/generator/validate.h"
#include "runtime/text/tokenizer.h"

namespace weft {
namespace {

// Below 2^53, so that it survives a trip through JSON.
uint64_t RandomSeed() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>(0, (uint64_t{1} << 53) - 1)(device);
}

int64_t UnixTime() {
  return std::chrono::system_clock::to_time_t(std::chrono::system_clock::now());
}

absl::StatusOr<GenerationDefaults> WithEveryEos(const ModelFiles& files,
                                                const Tokenizer& tokenizer) {
  GenerationDefaults defaults = files.generation;
  TokenIds& ids = defaults.eos_token_ids;
  const std::optional<int32_t> eos = tokenizer.eos_id();
  if (eos && *eos < files.config.vocabulary && std::ranges::find(ids, *eos) == ids.end()) {
    ids.push_back(*eos);
  }
  // min_tokens bans them all at once, beside the request's own stop tokens and biases.
  constexpr int kMaxEosTokens = kMaxBiasesPerRow - kMaxStopTokens - kMaxLogitBiases;
  if (ids.size() > kMaxEosTokens) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the model names ", ids.size(), " end-of-sequence tokens; the limit is ", kMaxEosTokens));
  }
  return defaults;
}

absl::Status CheckFingerprint(const std::string& expected, const std::string& actual) {
  if (expected.empty() || expected == actual) return absl::OkStatus();
  return FieldError{.field = "expected_fingerprint",
                    .problem = absl::StrCat("is ", Quoted(expected), "; this server's is ", actual),
                    .code = absl::StatusCode::kFailedPrecondition}
      .ToStatus();
}

class LoadedGenerator final : public Generator {
 public:
  LoadedGenerator(const GeneratorOptions& options, std::unique_ptr<Tokenizer> tokenizer,
                  std::unique_ptr<ChatTemplate> chat_template, GenerationDefaults defaults,
                  std::unique_ptr<DeviceModel> device)
      : tokenizer_(std::move(tokenizer)),
        chat_template_(std::move(chat_template)),
        defaults_(std::move(defaults)),
        device_(std::move(device)),
        compiler_(*tokenizer_, device_->model->config().vocabulary),
        info_{
            .name = options.served_name,
            .architecture = device_->model->config().architecture,
            .weights = device_->model->description(),
            .device = device_->backend->description(),
            .fingerprint = Fingerprint(*device_, options, *tokenizer_, *chat_template_, defaults_),
            .context_limit = device_->limits.context,
            .vocabulary_size = device_->model->config().vocabulary,
            .kv_cache_tokens =
                TokensHeld(device_->cache.layout, device_->pages, device_->limits.context),
            .weight_bytes = device_->model->weight_bytes(),
            .kv_cache_bytes = device_->model->cache_bytes(),
            .has_chat_template = chat_template_->status().ok(),
            .max_batch_tokens = device_->limits.tokens,
            .max_running = device_->limits.sequences,
            .device_bytes = device_->backend->memory().total,
            .free_device_bytes = device_->backend->memory().available,
            .pages = device_->pages,
            .page_bytes = device_->cache.page_bytes,
            .cache_layout = device_->cache.layout},
        adapters_(*device_, {info_.name, info_.fingerprint}, options.adapters.folder),
        engine_(*device_->pipeline,
                {device_->scheduling(options), options.max_queue, options.max_queue_tokens,
                 std::chrono::duration<double>(options.stall_seconds)},
                [this] { return device_->backend->failure().value_or("cause unknown"); }) {}

  const ModelInfo& info() const override { return info_; }
  const Tokenizer& tokenizer() const override { return *tokenizer_; }

  AdapterSet& adapters() const override { return adapters_; }

  absl::StatusOr<ModelInfo> Describe(const std::string& model) const override {
    WEFT_ASSIGN_OR_RETURN(const auto adapter, adapters_.Find(model));
    ModelInfo info = info_;
    if (adapter) {
      info.name = adapter->info.name;
      info.fingerprint = adapter->info.fingerprint;
    }
    return info;
  }

  absl::StatusOr<TokenIds> Tokenize(const Input& input,
                                    std::optional<int64_t> template_time) const override {
    WEFT_RETURN_IF_ERROR(ValidateTemplateTime(template_time));
    return Encode(FieldOf(input), input, template_time.value_or(UnixTime()));
  }

  absl::StatusOr<std::string> Detokenize(const TokenIds& ids,
                                         bool skip_special_tokens) const override {
    WEFT_RETURN_IF_ERROR(ValidateTokenIds("token_ids", ids, info_.vocabulary_size));
    return tokenizer_->Decode(ids, skip_special_tokens);
  }

  absl::StatusOr<std::unique_ptr<Generation>> Start(GenerateRequest request,
                                                    const Reader& reader) override {
    const auto arrived = Outbox::Clock::now();
    WEFT_ASSIGN_OR_RETURN(const auto adapter, adapters_.Find(request.model));
    const std::string& fingerprint = adapter ? adapter->info.fingerprint : info_.fingerprint;
    WEFT_RETURN_IF_ERROR(CheckFingerprint(request.expected_fingerprint, fingerprint));
    WEFT_RETURN_IF_ERROR(ValidateSettings(request, info_.vocabulary_size));
    ApplyDefaults(defaults_, request);
    const Provenance provenance{request.sampling.seed ? *request.sampling.seed : RandomSeed(),
                                fingerprint, request.template_time.value_or(UnixTime()),
                                adapter ? adapter->info.name : info_.name};
    WEFT_ASSIGN_OR_RETURN(auto prompts, MakePrompts(request, provenance.template_time));
    WEFT_ASSIGN_OR_RETURN(const auto plans, MakePlans(request, prompts));
    WEFT_ASSIGN_OR_RETURN(const auto matchers, MatchersFor(request, plans, compiler_));

    auto work =
        SequenceSpecs::For(request, prompts, matchers, provenance.seed, info_.context_limit);
    work.Adapt(adapter);
    auto generation =
        std::make_unique<TextGeneration>(TextGeneration::Shared{engine_, *tokenizer_, totals_},
                                         request, std::move(prompts), plans, provenance, arrived);
    WEFT_RETURN_IF_ERROR(generation->Submit(std::move(work), reader));
    return generation;
  }

  GeneratorStats stats() const override {
    return {engine_.stats(), totals_.prompt, totals_.cached, totals_.generated,
            engine_.step_tallies()};
  }
  absl::Status health() const override { return engine_.health(Outbox::Clock::now()); }
  void Shutdown() override { engine_.Shutdown(); }

 private:
  absl::StatusOr<std::vector<TokenIds>> MakePrompts(const GenerateRequest& request,
                                                    int64_t template_time) const {
    std::vector<TokenIds> prompts;
    for (const Input& input : request.inputs) {
      const std::string field = request.inputs.size() == 1
                                    ? FieldOf(input)
                                    : absl::StrCat("inputs[", prompts.size(), "]");
      WEFT_ASSIGN_OR_RETURN(TokenIds ids, Encode(field, input, template_time));
      // An empty text may still have become a BOS token.
      const auto* text = std::get_if<std::string>(&input);
      const size_t length = text != nullptr && text->empty() ? 0 : ids.size();
      WEFT_RETURN_IF_ERROR(ValidatePromptLength(request, field, length, info_.context_limit));
      prompts.push_back(std::move(ids));
    }
    return prompts;
  }

  absl::StatusOr<std::vector<std::shared_ptr<const ReplyPlan>>> MakePlans(
      const GenerateRequest& request, const std::vector<TokenIds>& prompts) const {
    std::vector plans(prompts.size(), std::make_shared<const ReplyPlan>());
    const bool is_constrained = request.constraint.kind != Constraint::Kind::kNone;
    for (size_t index = 0; index < prompts.size(); ++index) {
      const auto* chat = std::get_if<Chat>(&request.inputs[index]);
      if (chat == nullptr) continue;
      WEFT_ASSIGN_OR_RETURN(ReplyPlan plan,
                            ReplyPlan::For(*chat, chat_template_->HabitsFor(*chat),
                                           {tokenizer_.get(), prompts[index], is_constrained}));
      plans[index] = std::make_shared<const ReplyPlan>(std::move(plan));
    }
    return plans;
  }

  // Errors call the input `field`.
  absl::StatusOr<TokenIds> Encode(const std::string& field, const Input& input,
                                  int64_t template_time) const {
    WEFT_RETURN_IF_ERROR(ValidateInput(field, input, info_.vocabulary_size));
    if (const auto* given = std::get_if<TokenIds>(&input)) return *given;
    const auto* chat = std::get_if<Chat>(&input);
    WEFT_ASSIGN_OR_RETURN(
        TokenIds ids,
        chat ? chat_template_->Encode(*chat, template_time, *tokenizer_)
             : tokenizer_->Encode(std::get<std::string>(input), /*add_special_tokens=*/true));
    // A tokenizer may know tokens that the model does not.
    for (const int32_t id : ids) {
      if (id < info_.vocabulary_size) continue;
      return InvalidField(field, absl::StrCat("has the token ", id, ", outside the vocabulary of ",
                                              info_.vocabulary_size, " that the model has"));
    }
    return ids;
  }

  const std::unique_ptr<Tokenizer> tokenizer_;
  const std::unique_ptr<ChatTemplate> chat_template_;
  const GenerationDefaults defaults_;
  const std::unique_ptr<DeviceModel> device_;
  const ConstraintCompiler compiler_;
  const ModelInfo info_;
  mutable AdapterSet adapters_;
  TokenTotals totals_;
  Engine engine_;  // Last, so that its thread stops before the device goes.
};

void LogWhatIsLoaded(const ModelInfo& info) {
  LogInfo(absl::StrFormat("loaded %s on %s; weights: %s (%d MiB)", info.architecture, info.device,
                          info.weights, info.weight_bytes >> 20));
  LogInfo(absl::StrFormat("context limit %d tokens; KV cache %d tokens (%d MiB); fingerprint %s",
                          info.context_limit, info.kv_cache_tokens, info.kv_cache_bytes >> 20,
                          info.fingerprint));
  const CacheLayout& layout = info.cache_layout;
  if (!layout.has_windows() && layout.state_pages == 0) return;
  LogInfo(absl::StrFormat(
      "the cache has %d pages of %d bytes; a sequence holds %d at its start, and %d at the limit",
      info.pages, info.page_bytes, layout.PagesAt(1), layout.PagesAt(info.context_limit)));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Generator>> Generator::Load(const GeneratorOptions& options) {
  // Whatever can fail quickly comes before the weights.
  WEFT_ASSIGN_OR_RETURN(const ModelFiles files, ModelFiles::Open(options.model));
  WEFT_ASSIGN_OR_RETURN(auto tokenizer, Tokenizer::Load(options.model));
  WEFT_ASSIGN_OR_RETURN(auto chat_template,
                        ChatTemplate::Load(options.model, options.chat_template));
  WEFT_ASSIGN_OR_RETURN(GenerationDefaults defaults, WithEveryEos(files, *tokenizer));
  WEFT_RETURN_IF_ERROR(
      CheckAdapterOptions(options.adapters, options.served_name, files.blueprint->inventory));
  WEFT_ASSIGN_OR_RETURN(auto backend, OpenDevice(options, *files.blueprint));
  WEFT_ASSIGN_OR_RETURN(auto device, DeviceModel::Load(std::move(backend), files, options));
  LogInfo(absl::StrCat("the device gave the same bits for ", device->proof_tokens,
                       " tokens in one prefill, in chunks and in decoding"));

  if (!chat_template->status().ok()) LogWarning(std::string(chat_template->status().message()));
  auto generator =
      std::make_unique<LoadedGenerator>(options, std::move(tokenizer), std::move(chat_template),
                                        std::move(defaults), std::move(device));
  LogWhatIsLoaded(generator->info());
  WEFT_RETURN_IF_ERROR(generator->adapters().LoadInitial(options.adapters.initial));
  return generator;
}

}  // namespace weft
