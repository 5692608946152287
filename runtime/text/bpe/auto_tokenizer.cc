#include "runtime/text/bpe/auto_tokenizer.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "runtime/base/status.h"
#include "runtime/base/utf8.h"
#include "runtime/text/bpe/sentencepiece.h"
#include "runtime/text/bpe/tekken.h"
#include "runtime/text/bpe/tokenizer_json.h"
#include "runtime/text/bpe/word_patterns.h"
#include "runtime/text/folder_reader.h"
#include "runtime/text/tokenizer_config.h"

namespace weft::bpe {
namespace {

using PieceType = SentencePieceModel::PieceType;
using Prepend = PreTokenizer::Prepend;

std::string AnyOf(std::vector<std::string> texts) {
  std::ranges::stable_sort(texts, std::greater(), &std::string::size);
  std::string pattern;
  for (const std::string& text : texts) {
    if (!pattern.empty()) pattern += '|';
    for (const char byte : text) {
      if (std::string_view(R"(\^$.|?*+()[]{})").find(byte) != std::string_view::npos) {
        pattern += '\\';
      }
      pattern += byte;
    }
  }
  return pattern;
}

// With no class to say otherwise, the pipeline follows the model's own settings.
absl::Status SetSentencePiecePipeline(const SentencePieceModel& model, bool legacy, Spec& spec) {
  if (model.has_character_map || model.remove_extra_whitespaces || !model.escape_whitespaces) {
    return absl::InvalidArgumentError(
        spec.source + ": its normalization rules are not supported; add the tokenizer.json");
  }
  // Under `legacy` the mark goes before every stretch, even one that opens with a space.
  if (model.add_dummy_prefix && legacy) {
    spec.normalizer.steps.emplace_back(Normalizer::Prepend{kSpaceMark});
  }
  const Prepend prepend = legacy ? Prepend::kAlways : Prepend::kFirst;
  WEFT_RETURN_IF_ERROR(spec.pre_tokenizer.AddMetaspace(
      kSpaceMark, model.add_dummy_prefix ? prepend : Prepend::kNever, /*split=*/false));
  std::vector<std::string> user_defined;
  for (const SentencePieceModel::Piece& piece : model.pieces) {
    if (piece.type == PieceType::kUserDefined) user_defined.push_back(piece.text);
  }
  if (!user_defined.empty()) WEFT_RETURN_IF_ERROR(spec.pre_tokenizer.AddSplit(AnyOf(user_defined)));
  spec.model.byte_fallback = model.byte_fallback;
  spec.model.unknown_token = model.unknown_piece;
  spec.model.fuse_unknown = true;
  spec.model.ignore_merges = !user_defined.empty();
  spec.decoder = {.space_mark = kSpaceMark,
                  .byte_fallback = model.byte_fallback,
                  .strips_leading_space = model.add_dummy_prefix};
  return absl::OkStatus();
}

absl::StatusOr<Spec> ReadSentencePiece(FolderReader& files, TokenizerConfig& config) {
  Spec spec{.source = files.PathOf("tokenizer.model")};
  WEFT_ASSIGN_OR_RETURN(const std::string_view bytes, files.Read("tokenizer.model"));
  WEFT_ASSIGN_OR_RETURN(SentencePieceModel model, ParseSentencePiece(bytes, spec.source));
  const bool generic = config.tokenizer_class == TokenizerClass::kGeneric;
  if (generic) {
    // The configuration may rename spare pieces.
    for (auto& [id, token] : config.added_tokens) {
      if (id >= 0 && id < model.pieces.size()) model.pieces[id].text = token.content;
      if (model.add_dummy_prefix) token.normalized = false;
    }
    WEFT_RETURN_IF_ERROR(SetSentencePiecePipeline(model, config.legacy.value_or(true), spec));
  }
  std::vector<AddedToken> marked;
  int32_t id = 0;
  for (const SentencePieceModel::Piece& piece : model.pieces) {
    spec.model.vocabulary[piece.text] = id++;
    if (piece.type == PieceType::kControl || (piece.type == PieceType::kUserDefined && !generic)) {
      marked.push_back({.content = piece.text, .special = piece.type == PieceType::kControl});
    }
  }
  if (!config.extra_special_tokens) config.extra_special_tokens = std::move(marked);
  WEFT_ASSIGN_OR_RETURN(spec.model.merges,
                        DeriveMerges(model, spec.model.vocabulary, generic, spec.source));
  return spec;
}

absl::StatusOr<Spec> ReadVocabAndMerges(FolderReader& files, const TokenizerConfig& config) {
  Spec spec{.source = files.PathOf("vocab.json")};
  if (config.tokenizer_class == TokenizerClass::kGeneric) {
    return absl::InvalidArgumentError(
        spec.source + ": nothing says how to split text for it; add tokenizer.json, or set " +
        "tokenizer_class in tokenizer_config.json to GPT2Tokenizer or Qwen2Tokenizer");
  }
  WEFT_ASSIGN_OR_RETURN(const JsonField vocab, files.ReadJson("vocab.json"));
  spec.model.vocabulary = ReadVocabulary(vocab);
  WEFT_RETURN_IF_ERROR(vocab.status());
  WEFT_ASSIGN_OR_RETURN(const std::string_view merges, files.Read("merges.txt"));
  WEFT_ASSIGN_OR_RETURN(spec.model.merges, ParseMergesTxt(merges, files.PathOf("merges.txt")));
  return spec;
}

absl::StatusOr<Spec> ReadTekkenFile(FolderReader& files, TokenizerConfig& config) {
  WEFT_ASSIGN_OR_RETURN(const JsonField json, files.ReadJson("tekken.json"));
  Spec spec = ReadTekken(json);
  WEFT_RETURN_IF_ERROR(json.status());
  spec.source = files.PathOf("tekken.json");
  config.add_bos_token = true;
  config.add_eos_token = false;
  return spec;
}

// Reads whichever files there are, and moves what they say about added tokens into `config`.
absl::StatusOr<Spec> ReadVocabularyFiles(FolderReader& files, TokenizerConfig& config) {
  if (files.Has("tokenizer.json")) {
    const bool generic = config.tokenizer_class == TokenizerClass::kGeneric;
    WEFT_ASSIGN_OR_RETURN(const JsonField json, files.ReadJson("tokenizer.json"));
    TokenizerJson file = ReadTokenizerJson(json, /*with_pipeline=*/generic);
    WEFT_RETURN_IF_ERROR(json.status());
    file.spec.source = files.PathOf("tokenizer.json");
    if (!config.lists_all_added_tokens) {
      for (const auto& [id, token] : file.added_tokens_by_id) config.added_tokens[id] = token;
    }
    if (!generic) file.spec.added_tokens.clear();
    config.add_bos_token = config.add_eos_token = false;  // The file's post-processor decides.
    return std::move(file.spec);
  }
  if (files.Has("tokenizer.model")) return ReadSentencePiece(files, config);
  if (files.Has("vocab.json")) return ReadVocabAndMerges(files, config);
  if (files.Has("tekken.json")) return ReadTekkenFile(files, config);
  return absl::NotFoundError(
      files.folder().string() +
      ": no tokenizer.json, tokenizer.model, vocab.json or tekken.json; " +
      "copy the tokenizer's files from the model that this one was made from");
}

// Some of Mistral's tokenizer.json files were converted with another model's pattern.
absl::Status FixMistralPattern(PreTokenizer& pre_tokenizer) {
  auto& steps = pre_tokenizer.steps;
  if (!steps.empty() && std::holds_alternative<PreTokenizer::Split>(steps[0])) {
    WEFT_ASSIGN_OR_RETURN(Regex pattern, Regex::Compile(kMistralWords));
    steps[0] = PreTokenizer::Split{std::move(pattern)};
  }
  return absl::OkStatus();
}

absl::Status SetGemmaPipeline(const TokenizerConfig& config, Spec& spec) {
  WEFT_ASSIGN_OR_RETURN(Regex space, Regex::Literal(" "));
  spec.normalizer.steps.emplace_back(Normalizer::Replace{std::move(space), kSpaceMark});
  spec.model.byte_fallback = true;
  spec.model.fuse_unknown = true;
  for (const auto& [name, token] : config.named_tokens) {
    if (name == "unk_token") spec.model.unknown_token = token.content;
  }
  spec.decoder = {.space_mark = kSpaceMark, .byte_fallback = true};
  return absl::OkStatus();
}

absl::Status SetClassPipeline(const TokenizerConfig& config, Spec& spec) {
  if (config.tokenizer_class == TokenizerClass::kGeneric) return absl::OkStatus();
  spec.model = {.vocabulary = std::move(spec.model.vocabulary),
                .merges = std::move(spec.model.merges)};
  if (config.tokenizer_class == TokenizerClass::kGemma) return SetGemmaPipeline(config, spec);
  if (config.tokenizer_class == TokenizerClass::kLlama) {
    const bool add_space = config.add_prefix_space.value_or(true);
    const Prepend prepend = config.legacy.value_or(false) ? Prepend::kAlways : Prepend::kFirst;
    spec.model.byte_fallback = true;
    spec.decoder = {
        .space_mark = kSpaceMark, .byte_fallback = true, .strips_leading_space = add_space};
    return spec.pre_tokenizer.AddMetaspace(kSpaceMark, add_space ? prepend : Prepend::kNever,
                                           /*split=*/false);
  }
  const bool gpt2 = config.tokenizer_class == TokenizerClass::kGpt2;
  if (!gpt2) {
    const bool qwen2 = config.tokenizer_class == TokenizerClass::kQwen2;
    spec.normalizer.steps.emplace_back(Normalizer::UnicodeForm{.composed = true});
    WEFT_RETURN_IF_ERROR(spec.pre_tokenizer.AddSplit(qwen2 ? kQwen2Words : kQwen35Words));
  }
  spec.decoder = {.byte_level = true};
  return spec.pre_tokenizer.AddByteLevel(config.add_prefix_space.value_or(false),
                                         /*use_regex=*/gpt2);
}

// The configuration's list overrides the tokenizer's. Special tokens that neither has come last.
void SetAddedTokens(const TokenizerConfig& config, Spec& spec) {
  std::vector<AddedToken> specials;
  std::set<std::string> named;
  for (const auto& [name, token] : config.named_tokens) {
    if (name == "bos_token") spec.bos_token = token.content;
    if (name == "eos_token") spec.eos_token = token.content;
    named.insert(token.content);
    specials.push_back(token);
  }
  if (const auto& extra = config.extra_special_tokens) {
    specials.insert(specials.end(), extra->begin(), extra->end());
  }

  std::vector<AddedToken> tokens;
  std::map<std::string, size_t> places;
  const auto slot = [&](const AddedToken& token) -> AddedToken& {
    const auto [place, is_new] = places.try_emplace(token.content, tokens.size());
    return is_new ? tokens.emplace_back() : tokens[place->second];
  };
  for (const AddedToken& token : spec.added_tokens) slot(token) = token;
  for (const auto& [id, token] : config.added_tokens) {
    AddedToken& known = slot(token);
    if (known == token) continue;
    const bool special = known.special || token.special || named.contains(token.content);
    known = token;
    known.special = special;
  }
  for (const AddedToken& token : specials) {
    if (config.tokenizer_class == TokenizerClass::kQwen2) {
      slot(token) = {.content = token.content, .special = true};
    } else if (!places.contains(token.content)) {
      slot(token) = token;
    }
  }
  spec.added_tokens = std::move(tokens);
}

}  // namespace

absl::StatusOr<Spec> ReadFolder(const std::filesystem::path& folder) {
  FolderReader files(folder);
  WEFT_ASSIGN_OR_RETURN(TokenizerConfig config, TokenizerConfig::Read(files));
  WEFT_ASSIGN_OR_RETURN(Spec spec, ReadVocabularyFiles(files, config));
  WEFT_RETURN_IF_ERROR(SetClassPipeline(config, spec));
  if (config.fix_mistral_regex) WEFT_RETURN_IF_ERROR(FixMistralPattern(spec.pre_tokenizer));
  SetAddedTokens(config, spec);
  spec.add_bos = config.add_bos_token;
  spec.add_eos = config.add_eos_token;
  spec.digest =
      files.digest(static_cast<uint64_t>(config.tokenizer_class) << 1 | config.fix_mistral_regex);
  return spec;
}

}  // namespace weft::bpe
