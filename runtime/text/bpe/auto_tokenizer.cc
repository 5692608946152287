#include "runtime/text/bpe/auto_tokenizer.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "runtime/base/files.h"
#include "runtime/base/status.h"
#include "runtime/base/utf8.h"
#include "runtime/text/bpe/sentencepiece.h"
#include "runtime/text/bpe/tokenizer_json.h"
#include "runtime/text/tokenizer_config.h"

namespace weft::bpe {
namespace {

namespace fs = std::filesystem;
using PieceType = SentencePieceModel::PieceType;
using Prepend = PreTokenizer::Prepend;

constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";

absl::StatusOr<std::string> ReadContents(const fs::path& path) {
  absl::StatusOr<std::string> bytes = ReadFile(path);
  if (bytes.ok() && bytes->starts_with("version https://git-lfs")) {
    return absl::InvalidArgumentError(
        path.string() + ": a Git LFS pointer, not the file itself; run `git lfs pull` there");
  }
  return bytes;
}

// SentencePiece stores no merges. Each way to cut a piece into two others counts as one.
Merges DeriveMerges(const SentencePieceModel& model, const Vocabulary& vocabulary,
                    bool by_score_of_normal_pieces) {
  const auto takes_part = [&](const std::string& text) {
    const auto found = vocabulary.find(text);
    return found != vocabulary.end() &&
           (!by_score_of_normal_pieces || model.pieces[found->second].type == PieceType::kNormal);
  };
  std::vector<size_t> order(model.pieces.size());
  std::iota(order.begin(), order.end(), 0);
  if (by_score_of_normal_pieces) {
    std::ranges::stable_sort(order, {}, [&](size_t id) { return -model.pieces[id].score; });
  }
  Merges merges;
  for (const size_t id : order) {
    const std::string& text = model.pieces[id].text;
    if (!takes_part(text)) continue;
    for (size_t cut = 1; cut < text.size(); ++cut) {
      if (takes_part(text.substr(0, cut)) && takes_part(text.substr(cut))) {
        merges.emplace_back(text.substr(0, cut), text.substr(cut));
      }
    }
  }
  return merges;
}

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

absl::StatusOr<Spec> ReadSentencePiece(const fs::path& path, TokenizerConfig& config) {
  Spec spec{.source = path.string()};
  WEFT_ASSIGN_OR_RETURN(const std::string bytes, ReadContents(path));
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
  spec.model.merges = DeriveMerges(model, spec.model.vocabulary, generic);
  return spec;
}

absl::StatusOr<Spec> ReadVocabAndMerges(const fs::path& folder, const TokenizerConfig& config) {
  Spec spec{.source = (folder / "vocab.json").string()};
  if (config.tokenizer_class == TokenizerClass::kGeneric) {
    return absl::InvalidArgumentError(
        spec.source + ": nothing says how to split text for it; add tokenizer.json, or set " +
        "tokenizer_class in tokenizer_config.json to GPT2Tokenizer or Qwen2Tokenizer");
  }
  WEFT_ASSIGN_OR_RETURN(const std::string vocab, ReadContents(folder / "vocab.json"));
  WEFT_ASSIGN_OR_RETURN(spec.model.vocabulary, ParseVocabJson(vocab, spec.source));
  const fs::path merges_path = folder / "merges.txt";
  WEFT_ASSIGN_OR_RETURN(const std::string merges, ReadContents(merges_path));
  WEFT_ASSIGN_OR_RETURN(spec.model.merges, ParseMergesTxt(merges, merges_path.string()));
  return spec;
}

// Reads whichever files there are, and moves what they say about added tokens into `config`.
absl::StatusOr<Spec> ReadVocabularyFiles(const fs::path& folder, TokenizerConfig& config) {
  std::error_code ignored;
  if (const fs::path path = folder / "tokenizer.json"; fs::exists(path, ignored)) {
    const bool generic = config.tokenizer_class == TokenizerClass::kGeneric;
    WEFT_ASSIGN_OR_RETURN(const std::string text, ReadContents(path));
    WEFT_ASSIGN_OR_RETURN(TokenizerJson file, ParseTokenizerJson(text, path.string(), generic));
    if (!config.lists_all_added_tokens) {
      for (const auto& [id, token] : file.added_tokens_by_id) config.added_tokens[id] = token;
    }
    if (!generic) file.spec.added_tokens.clear();
    config.add_bos_token = config.add_eos_token = false;  // The file's post-processor decides.
    return std::move(file.spec);
  }
  if (const fs::path path = folder / "tokenizer.model"; fs::exists(path, ignored)) {
    return ReadSentencePiece(path, config);
  }
  if (fs::exists(folder / "vocab.json", ignored)) return ReadVocabAndMerges(folder, config);
  return absl::NotFoundError(folder.string() +
                             ": no tokenizer.json, tokenizer.model or vocab.json; copy the " +
                             "tokenizer's files from the model that this one was made from");
}

absl::Status SetClassPipeline(const TokenizerConfig& config, Spec& spec) {
  if (config.tokenizer_class == TokenizerClass::kGeneric) return absl::OkStatus();
  spec.model = {.vocabulary = std::move(spec.model.vocabulary),
                .merges = std::move(spec.model.merges)};
  if (config.tokenizer_class == TokenizerClass::kLlama) {
    const bool add_space = config.add_prefix_space.value_or(true);
    const Prepend prepend = config.legacy.value_or(false) ? Prepend::kAlways : Prepend::kFirst;
    spec.model.byte_fallback = true;
    spec.decoder = {
        .space_mark = kSpaceMark, .byte_fallback = true, .strips_leading_space = add_space};
    return spec.pre_tokenizer.AddMetaspace(kSpaceMark, add_space ? prepend : Prepend::kNever,
                                           /*split=*/false);
  }
  const bool qwen2 = config.tokenizer_class == TokenizerClass::kQwen2;
  if (qwen2) {
    spec.normalizer.steps.emplace_back(Normalizer::UnicodeForm{.composed = true});
    WEFT_RETURN_IF_ERROR(spec.pre_tokenizer.AddSplit(kQwen2Words));
  }
  spec.decoder = {.byte_level = true};
  return spec.pre_tokenizer.AddByteLevel(config.add_prefix_space.value_or(false),
                                         /*use_regex=*/!qwen2);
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

absl::StatusOr<Spec> ReadFolder(const fs::path& folder) {
  WEFT_ASSIGN_OR_RETURN(TokenizerConfig config, TokenizerConfig::Read(folder));
  WEFT_ASSIGN_OR_RETURN(Spec spec, ReadVocabularyFiles(folder, config));
  WEFT_RETURN_IF_ERROR(SetClassPipeline(config, spec));
  SetAddedTokens(config, spec);
  spec.add_bos = config.add_bos_token;
  spec.add_eos = config.add_eos_token;
  return spec;
}

}  // namespace weft::bpe
