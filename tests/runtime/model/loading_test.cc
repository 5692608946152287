// Opening, refusing and describing checkpoints. Each case starts from a good fixture.
#include <gtest/gtest.h>

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "runtime/model/inspect.h"
#include "tests/runtime/checkpoint/scratch_folder.h"
#include "tests/runtime/model/runner.h"
#include "tests/runtime/model/tampering_backend.h"
#include "tests/support/samples.h"

namespace weft {
namespace {

const std::string kFixtures = "tests/fixtures/models/";
const std::string kIndex = "model.safetensors.index.json";
const std::string kShard = "model-00002-of-00003.safetensors";
const std::string kQuery = "model.layers.0.self_attn.q_proj";

class LoadingTest : public testing::Test {
 protected:
  void StartFrom(const std::string& fixture) { folder_.CopyFrom(kFixtures + fixture); }

  void ExpectRefused(const std::string& file, const std::string& cause,
                     const WeightOptions& options = {}) {
    const std::string message(
        LoadModel(folder_.path(), backend_, OptionsFor(16, options)).status().message());
    EXPECT_NE(message.find(file), std::string::npos) << file << " in " << message;
    EXPECT_NE(message.find(cause), std::string::npos) << cause << " in " << message;
    EXPECT_EQ(message.find('\n'), std::string::npos) << message;
  }

  // Each case is a patch to `file`, and the cause that it must be refused for.
  void ExpectEachRefused(const std::string& file, const std::map<std::string, std::string>& cases) {
    const std::string original = folder_.Read(file);
    for (const auto& [patch, cause] : cases) {
      folder_.Patch(file, "{" + patch + "}");
      ExpectRefused(file, cause);
      folder_.Write(file, original);
    }
  }

  std::unique_ptr<Model> Load(const WeightOptions& options = {}, int threads = 2) {
    return Model::Load(ModelFiles::Open(folder_.path()).value(), backend_, options, {1, 1, 1},
                       threads)
        .value();
  }

  std::map<std::string, std::string> Facts(const std::filesystem::path& folder) {
    const std::vector<ModelFact> facts = Inspect(folder, {}).value();
    std::map<std::string, std::string> by_label;
    for (const ModelFact& fact : facts) by_label[fact.label] = fact.value;
    return by_label;
  }

  ScratchFolder folder_;
  TamperingBackend backend_;
};

TEST_F(LoadingTest, RefusesSettingsThatAreWrongOrNotImplemented) {
  StartFrom("llama-bf16");
  ExpectEachRefused(
      "config.json",
      {{R"("model_type": "mamba2")", R"(model_type is "mamba2", but Weft runs the architectures)"},
       {R"("model_type": null)", "model_type is missing"},
       {R"("architectures": ["LlamaForSequenceClassification"])", "only text generators"},
       {R"("model_type": "gpt2", "architectures": ["GPT2LMHeadModel"])", R"(model_type is "gpt2")"},
       {R"("model_type": "llava", "architectures": ["LlavaForConditionalGeneration"])",
        R"(model_type is "llava")"},
       {R"("is_causal": false)", "is_causal is false"},
       {R"("use_bidirectional_attention": true)", "use_bidirectional_attention is true"},
       {R"("per_layer_config": {"1": {"rms_norm_eps": 0.5}})", "per_layer_config is an object"},
       {R"("attention_chunk_size": 8)", "attention_chunk_size is 8"},
       {R"("num_kv_shared_layers": 1)", "num_kv_shared_layers is 1"},
       {R"("hidden_size": "a\nb")", R"(hidden_size is "a\nb"; it must be a whole number)"},
       {R"("hidden_size": null)", "hidden_size is required"},
       {R"("num_hidden_layers": -1)", "num_hidden_layers is -1"},
       {R"("num_hidden_layers": 1e18)", "from 1 to 1024"},
       {R"("num_attention_heads": 0)", "num_attention_heads is 0"},
       {R"("num_attention_heads": 1000, "head_dim": null)", "must divide the hidden size"},
       {R"("num_key_value_heads": 2)", "must divide num_attention_heads"},
       {R"("head_dim": 63)", "even head size"},
       {R"("vocab_size": [512])", "vocab_size is a list"},
       {R"("rms_norm_eps": -1)", "rms_norm_eps is -1"},
       {R"("tie_word_embeddings": "yes")", "true or false"},
       {R"("eos_token_id": "</s>")", "whole number"},
       {R"("hidden_act": "gelu")", "only silu"},
       {R"("partial_rotary_factor": 0.5)", "rotates whole heads"},
       {R"("rope_scaling": 2)", "must be an object"},
       {R"("rope_parameters": {"rope_type": "axial"})", R"(rope_type is "axial")"},
       {R"("rope_parameters": {"rope_type": "linear"})", "rope_parameters.factor is missing"},
       {R"("rope_scaling": {"type": "linear", "factor": 2})", "alone gives rope_theta"},
       {R"("rope_parameters": {"rope_type": "llama3", "factor": 8})", "low_freq_factor"},
       {R"("rope_parameters": {"full_attention": {"rope_theta": 5}})", "for all layers"},
       {R"("model_type": "mistral", "layer_types": ["linear_attention"])", "for each layer"},
       {R"("quantization_config": {"quant_method": "hqq"})", "does not read that"}});
}

TEST_F(LoadingTest, RefusesQuantizationSettingsThatDisagreeOrAreLost) {
  StartFrom("llama-gptq");
  ExpectRefused("--quantize", "already GPTQ 4-bit", {.quantize = Quantize::kInt8});
  ExpectEachRefused("quantize_config.json", {{R"("format": "gptq_v2")", R"(says "gptq")"}});
  folder_.Remove("quantize_config.json");
  folder_.Patch("config.json", R"({"quantization_config": {"format": "gptq_v2"}})");
  ExpectRefused("config.json", R"(checkpoint_format is "gptq", but format says "gptq_v2")");
  folder_.Patch("config.json", R"({"quantization_config": {"checkpoint_format": null}})");
  ExpectRefused("model.safetensors", "set format and checkpoint_format to gptq ");
  folder_.Patch("config.json", R"({"quantization_config": null})");
  ExpectRefused("model.safetensors", "no settings say how");
}

TEST_F(LoadingTest, SaysWhatAFolderIsInstead) {
  ExpectRefused(folder_.path(), "no config.json");
  folder_.Write("model.Q4_K_M.gguf", "GGUF");
  ExpectRefused(folder_.path(), "name one of them, such as \"model.Q4_K_M.gguf\"");
  folder_.Remove("model.Q4_K_M.gguf");
  folder_.Write("config.json", "{\"model_type\":");
  ExpectRefused("config.json", "not valid JSON");

  StartFrom("gptj-f16");
  folder_.Write("adapter_config.json", "{}");
  EXPECT_TRUE(ModelFiles::Open(folder_.path()).ok());
  folder_.Rename("model.safetensors", "adapter_model.safetensors");
  ExpectRefused("adapter_config.json", "--lora");
  folder_.Remove("adapter_config.json");
  folder_.Rename("adapter_model.safetensors", "a.safetensors");
  folder_.Write("b.safetensors", "");
  ExpectRefused("b.safetensors", "keep one");
  folder_.Remove("a.safetensors");
  folder_.Rename("b.safetensors", "pytorch_model.bin");
  ExpectRefused("pytorch_model.bin", "pickled");
  folder_.Remove("pytorch_model.bin");
  ExpectRefused(folder_.path(), "no .safetensors file");
  EXPECT_FALSE(ModelFiles::Open(folder_.path() / "absent").ok());
  EXPECT_FALSE(ModelFiles::Open(folder_.path() / "config.json").ok());
}

TEST_F(LoadingTest, RefusesBrokenShards) {
  StartFrom("llama-bf16");
  const std::string outside = std::filesystem::absolute(kFixtures + "llama-bf16/" + kShard);
  ExpectEachRefused(kIndex, {{R"("weight_map": {"x": "../model.safetensors"})", "same folder"},
                             {R"("weight_map": {"x": ")" + outside + "\"}", "same folder"},
                             {R"("weight_map": {"x": ".."})", "same folder"},
                             {R"("weight_map": {"x": "a\u0000b"})", "same folder"},
                             {R"("weight_map": {"x": 3})", "must be a string"},
                             {R"("weight_map": [])", "must be an object"},
                             {R"("weight_map": null)", "weight_map is missing"}});
  const std::string shard = folder_.Read(kShard);
  folder_.Write(kShard, shard.substr(0, shard.size() / 2));
  ExpectRefused(kShard, "truncated");
  folder_.Write(kShard, folder_.Read("model-00001-of-00003.safetensors"));
  ExpectRefused(kShard, "is also in");
  folder_.Write(kShard, "version https://git-lfs.github.com/spec/v1\n");
  ExpectRefused(kShard, "Git LFS pointer");
  folder_.Remove(kShard);
  ExpectRefused(kShard, "missing");
}

TEST_F(LoadingTest, RefusesTensorsThatDoNotFitTheConfig) {
  StartFrom("llama-gptq");
  const RawTensors original = folder_.ReadTensors();
  const auto expect_refused = [&](const std::string& name, const RawTensor& tensor,
                                  const std::string& cause) {
    RawTensors tensors = original;
    tensors[name] = tensor;
    if (tensor.type.empty()) tensors.erase(name);
    folder_.WriteTensors(tensors);
    ExpectRefused("model.safetensors: ", cause);
  };
  const std::string norm = "model.norm.weight";
  const std::string ones = BytesOf(std::vector<float>(256, 1));
  expect_refused(norm, {}, R"(no tensor "model.norm.weight")");
  expect_refused(norm, {"F32", {128, 2}, ones},
                 "has shape [128, 2], but config.json calls for [256]");
  expect_refused(norm, {"I32", {256}, ones}, "must be F16, BF16 or F32");
  expect_refused(norm, {"F8_E4M3", {256}, ones.substr(0, 256)}, R"(has type "F8_E4M3")");
  expect_refused(kQuery + ".qzeros", {}, "qzeros");
  expect_refused(kQuery + ".qweight", {"I32", {256}, ones}, "calls for [32, 256]");
  expect_refused(kQuery + ".scales", {"F32", {0, 256}, ""}, "but config.json calls for");
  expect_refused(kQuery + ".bias", {"F32", {256}, ones}, "is not zero");
  expect_refused("model.layers.0.self_attn.q_norm.weight", {"F32", {256}, ones}, "has no place");
}

TEST_F(LoadingTest, RefusesWhatTheDeviceCannotTakeBeforeReadingIt) {
  StartFrom("llama-bf16");
  backend_.on_linear = [](LinearWeights&) { ADD_FAILURE() << "a layer was loaded"; };
  backend_.pretended_memory = {.total = 8'000'000, .available = 1'000'000};
  ExpectRefused(kIndex, "need 1.6 MB, but ");
  backend_.pretended_memory->available = 1'600'000;
  ExpectRefused("--max-batch-tokens", "but the weights leave");
  backend_.pretended_memory->available = 8'000'000;
  const absl::Status no_pool =
      LoadModel(folder_.path(), backend_, {.kv_cache_tokens = 8192}).status();
  EXPECT_TRUE(absl::StartsWith(no_pool.message(), "--kv-cache-tokens 8192 needs")) << no_pool;
  backend_.pretended_refusal = "heads of 64";
  ExpectRefused(kIndex, "heads of 64");
}

TEST_F(LoadingTest, TakesTheOdditiesOfOlderFiles) {
  StartFrom("llama-gptq");
  const std::vector<int32_t> text = {1, 50, 700, 9, 1200};
  const auto last_logprob = [&] {
    Runner runner(LoadModel(folder_.path(), backend_, OptionsFor(16)).value(), OptionsFor(16));
    return runner.Score(text, 0).at(3).chosen.logprob;
  };
  const float plain = last_logprob();

  RawTensors tensors = folder_.ReadTensors();
  std::erase_if(tensors, [](const auto& entry) { return entry.first.ends_with(".g_idx"); });
  tensors[kQuery + ".bias"] = {"F16", {256}, std::string(512, 0)};
  tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = {"F32", {1}, "1234"};
  folder_.Remove("model.safetensors");
  folder_.WriteTensors(tensors, "llama-4bit-128g.no-act.order.safetensors");
  folder_.Write("._llama.safetensors", "");
  folder_.Write("quantize_config.json",
                "\xEF\xBB\xBF{\r\n\"bits\": 4, \"group_size\": 128.0,\r\n"
                "\"model_file_base_name\": \"../stale\"}\r\n");
  folder_.Patch("config.json", R"({"quantization_config": null, "rope_parameters": null,
                                   "head_dim": null, "architectures": ["LLaMAForCausalLM"]})");
  EXPECT_EQ(last_logprob(), plain);
}

TEST_F(LoadingTest, FusesProjectionsAndHoldsATiedTableOnce) {
  StartFrom("llama-gptq");
  int layers = 0;
  backend_.on_linear = [&](LinearWeights&) { ++layers; };
  const auto layers_loaded = [&](const RawTensors& tensors) {
    folder_.WriteTensors(tensors);
    layers = 0;
    Load();
    return layers;
  };
  constexpr int kBody = 3 * 4;
  RawTensors tensors = folder_.ReadTensors();
  EXPECT_EQ(layers_loaded(tensors), kBody + 1);
  tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"];
  EXPECT_EQ(layers_loaded(tensors), kBody + 1);
  tensors["lm_head.weight"].bytes.back() ^= 1;
  EXPECT_EQ(layers_loaded(tensors), kBody + 2);
  tensors.erase("model.embed_tokens.weight");
  EXPECT_EQ(layers_loaded(tensors), kBody + 1);
}

TEST_F(LoadingTest, SaysHowTheWeightsAreHeld) {
  StartFrom("llama-bf16");
  EXPECT_EQ(Load()->description(), "bf16, as stored; bf16 head");
  EXPECT_EQ(Load({Quantize::kInt8})->description(), "bf16, quantized to int8 at load; int8 head");
  EXPECT_EQ(Load({Quantize::kNone, HeadDType::kInt8})->description(), "bf16, as stored; int8 head");
  EXPECT_EQ(Load({Quantize::kInt4, HeadDType::kFloat})->description(),
            "bf16, quantized to int4 at load; bf16 head");

  constexpr double kBody = 2 * 192 * (2 * 192 + 2 * 64 + 3 * 352);
  constexpr double kTables = 2 * 2 * 512 * 192;
  for (const auto& [quantize, bits] :
       {std::pair(Quantize::kNone, 16.0), {Quantize::kInt8, 8.125}, {Quantize::kInt4, 4.5}}) {
    const double bytes = kBody * bits / 8 + kTables;
    EXPECT_NEAR(Load({quantize, HeadDType::kFloat})->weight_bytes(), bytes, 0.05 * bytes);
  }
}

TEST_F(LoadingTest, LeavesTheFloatHeadOfAQuantizedCheckpointAsItIs) {
  StartFrom("llama-gptq");
  EXPECT_EQ(Load()->description(), "GPTQ 4-bit, groups of 128, as stored; f16 tied head");
}

TEST_F(LoadingTest, DigestFollowsTheSettingsOfEachLayer) {
  folder_.CopyFrom("tests/fixtures/variants/qwen2-window");
  std::set<uint64_t> digests = {Load()->digest()};
  for (const std::string patch :
       {R"("layer_types": ["sliding_attention", "full_attention"])", R"("sliding_window": 25)",
        R"("hidden_act": "gelu_new")", R"("rms_norm_eps": 1e-5)",
        R"("rope_parameters": {"rope_theta": 10001})"}) {
    folder_.Patch("config.json", "{" + patch + "}");
    EXPECT_TRUE(digests.insert(Load()->digest()).second) << patch;
  }
}

TEST_F(LoadingTest, DigestFollowsEveryTensorAndNothingIncidental) {
  StartFrom("gptj-f16");
  const uint64_t digest = Load()->digest();
  EXPECT_EQ(LoadModel(kFixtures + "gptj-f16", backend_, OptionsFor(16)).value()->model->digest(),
            digest);
  EXPECT_NE(Load({Quantize::kInt8})->digest(), digest);

  RawTensors tensors = folder_.ReadTensors();
  for (auto& [name, tensor] : tensors) {
    char& low_byte = tensor.bytes[tensor.bytes.size() - 2];
    low_byte ^= 1;
    folder_.WriteTensors(tensors);
    EXPECT_NE(Load()->digest(), digest) << name;
    low_byte ^= 1;
  }
  folder_.WriteTensors(tensors);
  EXPECT_EQ(Load({}, 5)->digest(), digest);
  folder_.Patch("config.json", R"({"rotary_dim": 16})");
  EXPECT_NE(Load()->digest(), digest);
}

TEST_F(LoadingTest, ReadsGenerationDefaults) {
  StartFrom("llama-bf16");
  folder_.Remove("generation_config.json");
  EXPECT_EQ(ModelFiles::Open(folder_.path()).value().generation.temperature, std::nullopt);
  folder_.Write("generation_config.json", R"({"eos_token_id": [9, 512, -1, 5], "do_sample": true,
      "temperature": 0.5, "top_k": -1, "top_p": 0.75, "min_p": null, "repetition_penalty": 1.25})");
  const GenerationDefaults defaults = ModelFiles::Open(folder_.path()).value().generation;
  EXPECT_EQ(defaults.eos_token_ids, (std::vector<int32_t>{2, 5, 9}));
  EXPECT_EQ(defaults.do_sample, true);
  EXPECT_EQ(defaults.temperature, 0.5);
  EXPECT_EQ(defaults.top_k, 0);
  EXPECT_EQ(defaults.top_p, 0.75);
  EXPECT_EQ(defaults.min_p, std::nullopt);
  EXPECT_EQ(defaults.repetition_penalty, 1.25);
  ExpectEachRefused("generation_config.json", {{R"("top_p": 7)", "top_p is 7"}});
}

TEST_F(LoadingTest, LengthensTheContextByTheRotaryScaling) {
  const auto context_with = [&](const std::string& scaling) {
    StartFrom("llama-bf16");
    folder_.Patch("config.json", R"({"rope_parameters": {"factor": 4, )" + scaling + "}}");
    return ModelFiles::Open(folder_.path()).value().config.context;
  };
  EXPECT_EQ(context_with(R"("rope_type": "dynamic")"), 1024);
  EXPECT_EQ(context_with(R"("rope_type": "linear")"), 4096);
  EXPECT_EQ(context_with(R"("rope_type": "yarn", "original_max_position_embeddings": 512)"), 2048);
}

TEST_F(LoadingTest, InspectsWithOrWithoutTheWeights) {
  StartFrom("llama-gptq");
  std::map<std::string, std::string> facts = Facts(folder_.path());
  EXPECT_EQ(facts["architecture"], "llama");
  EXPECT_EQ(facts["quantization"], "GPTQ 4-bit, groups of 128");
  EXPECT_EQ(facts["KV cache"], "1536 bytes a token, 3.1 MB for one full context");
  EXPECT_TRUE(facts["weights on the CPU"].starts_with("about 2.0 MB"))
      << facts["weights on the CPU"];

  folder_.Write("model.safetensors", "damaged!");
  EXPECT_FALSE(Inspect(folder_.path(), {}).ok());
  folder_.Remove("model.safetensors");
  std::map<std::string, std::string> from_settings = Facts(folder_.path());
  EXPECT_TRUE(from_settings["checkpoint"].starts_with("absent"));
  from_settings["checkpoint"] = facts["checkpoint"];
  EXPECT_EQ(from_settings, facts);
}

TEST_F(LoadingTest, InspectsPublishedSettings) {
  if (!Samples()) GTEST_SKIP() << "WEFT_TEST_SAMPLES is not set";
  const std::filesystem::path samples = *Samples() / "checkpoints";
  std::map<std::string, std::string> facts = Facts(samples / "genz-70b-gptq");
  EXPECT_EQ(facts["parameters"], "68.98 billion");
  EXPECT_EQ(facts["quantization"], "GPTQ 3-bit, one group a column, act-order");
  facts = Facts(samples / "wizard-mega-13b-gptq");
  EXPECT_EQ(facts["attention"], "40 query and 40 KV heads of 128");
  EXPECT_EQ(facts["quantization"], "GPTQ 4-bit, groups of 128");
  EXPECT_NE(facts["checkpoint"].find("Git LFS pointer"), std::string::npos);
}

}  // namespace
}  // namespace weft
