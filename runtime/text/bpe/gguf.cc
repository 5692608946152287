#include "runtime/text/bpe/gguf.h"

#include <xxhash.h>

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "runtime/base/utf8.h"
#include "runtime/checkpoint/gguf/files.h"
#include "runtime/text/bpe/sentencepiece.h"
#include "runtime/text/bpe/tokenizer_json.h"
#include "runtime/text/bpe/word_patterns.h"

namespace weft::bpe {
namespace {

using TokenType = SentencePieceModel::PieceType;

constexpr std::string_view kKeyPrefix = "tokenizer.ggml.";
constexpr size_t kLongestToken = 4096;

// A file only names the way in which its tokenizer cuts text into words.
struct WordRule {
  std::vector<std::string> names;
  std::vector<std::string_view> splits;
  bool ends_as_gpt2 = false;  // GPT-2's own expression comes after the splits.
  bool composes = false;      // The text is first put in Unicode's form NFC.
  bool takes_whole_words = false;
  bool usually_adds_bos = false;
};

std::vector<WordRule> WordRules() {
  return {
      // llama.cpp also cuts at digits for SmolLM2 and Granite 3 (refact). transformers does not.
      {.names = {"gpt-2", "phi-2", "granite-docling", "refact", "smollm"}, .ends_as_gpt2 = true},
      {.names = {"olmo", "mpt"}, .ends_as_gpt2 = true, .composes = true},
      {.names = {"starcoder"}, .splits = {R"(\p{N})"}, .ends_as_gpt2 = true},
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3"},
       .splits = {kLlama3Words},
       .takes_whole_words = true,
       .usually_adds_bos = true},
      {.names = {"dbrx", "chatglm-bpe"}, .splits = {kLlama3Words}},
      {.names = {"glm4", "glm5", "smaug-bpe"}, .splits = {kLlama3Words}, .takes_whole_words = true},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .splits = {kQwen2Words}, .composes = true},
      {.names = {"qwen35"}, .splits = {kQwen35Words}, .composes = true},
      {.names = {"tekken", "pixtral"},
       .splits = {kMistralWords},
       .takes_whole_words = true,
       .usually_adds_bos = true},
      {.names = {"gpt-4o"}, .splits = {kO200kWords}, .takes_whole_words = true},
      {.names = {"deepseek-v3"},
       .splits = {R"(\p{N}{1,3})", "[\u4E00-\u9FA5\u3040-\u30FF]+", kDeepseekV3Words}},
  };
}

JsonField KeyIn(const JsonField& metadata, const std::string& name) {
  return metadata[std::string(kKeyPrefix) + name];
}

std::string ReadTokenText(const JsonField& token) {
  auto text = token.Required<std::string>();
  if (text.size() <= kLongestToken && !FindInvalidUtf8(text)) return text;
  token.Refuse(absl::StrCat("must be valid UTF-8 of at most ", kLongestToken, " bytes"));
  return "";
}

// A converter fills the vocabulary up to the model's size with tokens that are marked as unused.
SentencePieceModel ReadTokens(const JsonField& metadata, Spec& spec) {
  const JsonField tokens = KeyIn(metadata, "tokens");
  const JsonField types = KeyIn(metadata, "token_type");
  const JsonField scores = KeyIn(metadata, "scores");
  if (tokens.is_empty()) tokens.Refuse("is required");
  for (const JsonField& list : {types, scores}) {
    if (list.is_set() && list.size() != tokens.size()) {
      list.Refuse(absl::StrCat("has ", list.size(), " entries for ", tokens.size(), " tokens"));
    }
  }
  SentencePieceModel model;
  for (int32_t id = 0; std::cmp_less(id, tokens.size()) && metadata.status().ok(); ++id) {
    const auto& [text, score, type] = model.pieces.emplace_back(SentencePieceModel::Piece{
        ReadTokenText(tokens.item(id)), scores.is_set() ? scores.item(id).Or(0.0f) : 0,
        static_cast<TokenType>(types.is_set() ? types.item(id).Integer(0, 6).value_or(1) : 1)});
    if (text.empty() || type == TokenType::kUnused) continue;
    spec.model.vocabulary.emplace(text, id);
    if (type == TokenType::kControl || type == TokenType::kUnknown ||
        type == TokenType::kUserDefined) {
      spec.added_tokens.push_back({.content = text, .special = type != TokenType::kUserDefined});
    }
  }
  return model;
}

absl::Status SetByteLevel(const JsonField& metadata, Spec& spec) {
  const JsonField name = KeyIn(metadata, "pre");
  const std::vector<WordRule> rules = WordRules();
  const auto rule =
      std::ranges::find_if(rules, [given = name.Or<std::string>("")](const WordRule& each) {
        return std::ranges::count(each.names, given) > 0;
      });
  if (rule == rules.end()) {
    name.RefuseValue(
        "Weft does not know how that tokenizer cuts text into words; use the model's safetensors");
    return absl::OkStatus();
  }
  if (KeyIn(metadata, "normalizer.nfc").Or(rule->composes)) {
    spec.normalizer.steps.emplace_back(Normalizer::UnicodeForm{.composed = true});
  }
  for (const std::string_view split : rule->splits)
    WEFT_RETURN_IF_ERROR(spec.pre_tokenizer.AddSplit(split));
  spec.model.merges = ReadMerges(KeyIn(metadata, "merges"));
  spec.model.ignore_merges = rule->takes_whole_words;
  spec.decoder = {.byte_level = true};
  spec.add_bos = rule->usually_adds_bos;
  return spec.pre_tokenizer.AddByteLevel(KeyIn(metadata, "add_space_prefix").Or(false),
                                         rule->ends_as_gpt2);
}

// Phi-3 marks a space before every stretch of text, and drops the white space after a role.
void SetPhi3Habits(Spec& spec) {
  spec.normalizer.steps.emplace_back(Normalizer::Prepend{kSpaceMark});
  for (AddedToken& token : spec.added_tokens) {
    token.rstrip =
        token.content != "<unk>" && token.content != "<s>" && token.content != "<|endoftext|>";
  }
}

absl::Status SetSpaceMarks(const JsonField& metadata, const SentencePieceModel& model,
                           bool has_merges, Spec& spec) {
  using Prepend = PreTokenizer::Prepend;
  const auto scheme = KeyIn(metadata, "metaspace.prepend_scheme").Or<std::string>("first");
  const bool adds_space = KeyIn(metadata, "add_space_prefix").Or(!has_merges && scheme != "never");
  if (has_merges) {
    spec.model.merges = ReadMerges(KeyIn(metadata, "merges"));
  } else {
    WEFT_ASSIGN_OR_RETURN(spec.model.merges,
                          DeriveMerges(model, spec.model.vocabulary,
                                       /*by_score_of_normal_pieces=*/true, spec.source));
  }
  spec.model.byte_fallback = spec.model.fuse_unknown = true;
  if (std::string unknown = NamedGgufToken(metadata, "unknown"); !unknown.empty()) {
    spec.model.unknown_token = std::move(unknown);
  }
  spec.decoder = {
      .space_mark = kSpaceMark, .byte_fallback = true, .strips_leading_space = adds_space};
  spec.add_bos = true;
  if (adds_space && metadata["general.architecture"].Or<std::string>("") == "phi3")
    SetPhi3Habits(spec);
  const Prepend prepend = !adds_space          ? Prepend::kNever
                          : scheme == "always" ? Prepend::kAlways
                                               : Prepend::kFirst;
  return spec.pre_tokenizer.AddMetaspace(kSpaceMark, prepend, /*split=*/false);
}

uint64_t DigestOf(const JsonField& metadata) {
  uint64_t digest = 0;
  for (const JsonField& key : metadata.members()) {
    if (!key.name().starts_with(kKeyPrefix) && key.name() != "general.architecture") continue;
    const std::string text = std::string(key.name()) + key.ToText();
    digest += XXH3_64bits(text.data(), text.size());
  }
  return digest;
}

}  // namespace

absl::StatusOr<Spec> ReadGguf(const std::filesystem::path& path) {
  WEFT_ASSIGN_OR_RETURN(const gguf::Files files, gguf::Files::Open(path));
  const JsonField& metadata = files.metadata;
  Spec spec{.source = files.source()};
  const SentencePieceModel tokens = ReadTokens(metadata, spec);
  WEFT_RETURN_IF_ERROR(metadata.status());

  const JsonField kind = KeyIn(metadata, "model");
  const auto name = kind.Required<std::string>();
  const bool is_gemma4 = name == "gemma4" || KeyIn(metadata, "pre").Or<std::string>("") == "gemma4";
  if (name == "llama" || is_gemma4) {
    WEFT_RETURN_IF_ERROR(SetSpaceMarks(metadata, tokens, /*has_merges=*/is_gemma4, spec));
  } else if (name == "gpt2") {
    WEFT_RETURN_IF_ERROR(SetByteLevel(metadata, spec));
  } else {
    kind.RefuseValue("Weft reads the tokenizers gpt2, llama and gemma4");
  }
  for (const char* key :
       {"remove_extra_whitespaces", "normalizer.lowercase", "normalizer.strip_accents"}) {
    if (KeyIn(metadata, key).Or(false))
      KeyIn(metadata, key).RefuseValue("Weft does not implement it");
  }
  KeyIn(metadata, "add_bos_token").Read(spec.add_bos);
  spec.add_bos |= is_gemma4;  // Its first files wrongly said otherwise.
  // llama.cpp does, so some exporters take BOS out of the template.
  spec.adds_prefix_to_chats = true;
  KeyIn(metadata, "add_eos_token").Read(spec.add_eos);
  spec.bos_token = NamedGgufToken(metadata, "bos");
  spec.eos_token = NamedGgufToken(metadata, "eos");
  WEFT_RETURN_IF_ERROR(metadata.status());
  spec.digest = DigestOf(metadata);
  return spec;
}

std::string NamedGgufToken(const JsonField& metadata, const std::string& kind) {
  // SentencePiece's own places for them.
  const bool has_usual = KeyIn(metadata, "model").Or<std::string>("") == "llama";
  const int64_t usual = !has_usual          ? -1
                        : kind == "unknown" ? 0
                        : kind == "bos"     ? 1
                        : kind == "eos"     ? 2
                                            : -1;
  const JsonField tokens = KeyIn(metadata, "tokens");
  const int64_t id = KeyIn(metadata, kind + "_token_id").Or(usual);
  return id >= 0 && std::cmp_less(id, tokens.size()) ? ReadTokenText(tokens.item(id)) : "";
}

}  // namespace weft::bpe
