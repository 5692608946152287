#include "runtime/text/bpe/tokenizer_json.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/base/utf8.h"

namespace weft::bpe {
namespace {

using Behavior = PreTokenizer::Split::Behavior;

constexpr size_t kMaxSteps = 32;
// Unicode's punctuation, and every ASCII character that is printed but is no letter or digit.
constexpr std::string_view kPunctuation = R"([\p{P}!-/:-@\[-`{-~])";

std::string Text(const JsonField& field) { return field.Required<std::string>(); }

void RefuseUnsupported(const JsonField& field) {
  field.RefuseValue("that is not supported; docs/text.md lists what is");
}

void RefuseUnlessOk(const JsonField& field, const absl::Status& status) {
  if (!status.ok()) field.Refuse(absl::StrCat("cannot be used: ", status.message()));
}

void AddSteps(const JsonField& step, std::string_view list_key, std::vector<JsonField>& steps) {
  if (Text(step["type"]) != "Sequence") return steps.push_back(step);
  for (const JsonField& inner : step[list_key].items()) AddSteps(inner, list_key, steps);
}

// The steps of one stage in order, with every Sequence opened.
std::vector<JsonField> Steps(const JsonField& stage, std::string_view list_key) {
  std::vector<JsonField> steps;
  if (stage.is_set()) AddSteps(stage, list_key, steps);
  if (steps.size() <= kMaxSteps) return steps;
  stage.Refuse(absl::StrCat("has more than ", kMaxSteps, " steps"));
  return {};
}

Regex ReadPattern(const JsonField& pattern) {
  const absl::StatusOr<Regex> regex = pattern["Regex"].is_set()
                                          ? Regex::Compile(Text(pattern["Regex"]))
                                          : Regex::Literal(Text(pattern["String"]));
  RefuseUnlessOk(pattern, regex.status());
  return regex.value_or(Regex());
}

Normalizer ReadNormalizer(const JsonField& stage) {
  Normalizer normalizer;
  for (const JsonField& step : Steps(stage, "normalizers")) {
    const std::string type = Text(step["type"]);
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      normalizer.steps.emplace_back(Normalizer::UnicodeForm{type.back() == 'C', type[2] == 'K'});
    } else if (type == "Prepend") {
      normalizer.steps.emplace_back(Normalizer::Prepend{Text(step["prepend"])});
    } else if (type == "Replace") {
      normalizer.steps.emplace_back(
          Normalizer::Replace{ReadPattern(step["pattern"]), Text(step["content"])});
    } else {
      RefuseUnsupported(step["type"]);
    }
  }
  return normalizer;
}

Behavior ReadBehavior(const JsonField& behavior) {
  const auto name = behavior.Or<std::string>("Isolated");
  if (name == "Removed") return Behavior::kRemoved;
  if (name == "MergedWithPrevious") return Behavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return Behavior::kMergedWithNext;
  if (name == "Contiguous") return Behavior::kContiguous;
  if (name != "Isolated") RefuseUnsupported(behavior);
  return Behavior::kIsolated;
}

PreTokenizer::Prepend ReadPrepend(const JsonField& metaspace) {
  if (!metaspace["add_prefix_space"].Or(true)) return PreTokenizer::Prepend::kNever;
  const auto scheme = metaspace["prepend_scheme"].Or<std::string>("always");
  if (scheme == "first") return PreTokenizer::Prepend::kFirst;
  if (scheme == "never") return PreTokenizer::Prepend::kNever;
  if (scheme != "always") RefuseUnsupported(metaspace["prepend_scheme"]);
  return PreTokenizer::Prepend::kAlways;
}

std::string ReadSpaceMark(const JsonField& metaspace) {
  std::string mark = Text(metaspace["replacement"]);
  if (mark.empty() || FirstChar(mark).size != mark.size()) {
    metaspace["replacement"].RefuseValue("it must be one character");
  }
  return mark;
}

absl::Status AddPreTokenizerStep(const JsonField& step, PreTokenizer& result) {
  const std::string type = Text(step["type"]);
  if (type == "ByteLevel") {
    return result.AddByteLevel(step["add_prefix_space"].Or(true), step["use_regex"].Or(true));
  }
  if (type == "Metaspace") {
    return result.AddMetaspace(ReadSpaceMark(step), ReadPrepend(step), step["split"].Or(true));
  }
  if (type == "Digits") {
    return result.AddSplit(step["individual_digits"].Or(false) ? R"(\p{N})" : R"(\p{N}+)");
  }
  if (type == "Punctuation") return result.AddSplit(kPunctuation, ReadBehavior(step["behavior"]));
  if (type == "Split") {
    result.steps.emplace_back(PreTokenizer::Split{
        ReadPattern(step["pattern"]), ReadBehavior(step["behavior"]), step["invert"].Or(false)});
  } else {
    RefuseUnsupported(step["type"]);
  }
  return absl::OkStatus();
}

PreTokenizer ReadPreTokenizer(const JsonField& stage) {
  PreTokenizer result;
  for (const JsonField& step : Steps(stage, "pretokenizers")) {
    RefuseUnlessOk(step, AddPreTokenizerStep(step, result));
  }
  return result;
}

Decoder ReadDecoder(const JsonField& stage) {
  const std::vector<JsonField> steps = Steps(stage, "decoders");
  if (steps.empty()) RefuseUnsupported(stage);
  Decoder decoder;
  bool fused = false;
  for (const JsonField& step : steps) {
    const std::string type = Text(step["type"]);
    const bool is_first = &step == &steps.front();
    if (type == "ByteLevel" && steps.size() == 1) {
      decoder.byte_level = true;
    } else if (type == "Metaspace" && is_first) {
      decoder.space_mark = ReadSpaceMark(step);
      decoder.strips_leading_space = ReadPrepend(step) != PreTokenizer::Prepend::kNever;
    } else if (type == "Replace" && is_first && Text(step["content"]) == " ") {
      decoder.space_mark = Text(step["pattern"]["String"]);
    } else if (type == "ByteFallback" && !fused) {
      decoder.byte_fallback = true;
    } else if (type == "Fuse") {
      fused = true;
    } else if (type == "Strip" && fused && &step == &steps.back() && Text(step["content"]) == " " &&
               step["stop"].Required<int32_t>() == 0) {
      decoder.strips_leading_space = step["start"].Integer(0, 1) == 1;
    } else {
      RefuseUnsupported(step["type"]);
    }
  }
  return decoder;
}

void ReadPostProcessor(const JsonField& stage, Spec& spec) {
  for (const JsonField& step : Steps(stage, "processors")) {
    const std::string type = Text(step["type"]);
    if (type == "ByteLevel") continue;  // It adjusts offsets only.
    if (type != "TemplateProcessing") RefuseUnsupported(step["type"]);
    std::vector<int32_t> before;
    int sequences = 0;
    for (const JsonField& item : step["single"].items()) {
      if (!item["SpecialToken"].is_set()) {
        ++sequences;
        continue;
      }
      const JsonField ids = step["special_tokens"][Text(item["SpecialToken"]["id"])]["ids"];
      if (!ids.is_set()) ids.Refuse("is required");
      for (const JsonField& id : ids.items()) {
        (sequences == 0 ? before : spec.suffix).push_back(ReadTokenId(id));
      }
    }
    if (sequences != 1) step["single"].Refuse("must hold the text exactly once");
    spec.prefix.insert(spec.prefix.begin(), before.begin(), before.end());
  }
}

// False unless `line` is two tokens with a space between them.
bool AddMerge(std::string_view line, Merges& merges) {
  const size_t space = line.find(' ');
  if (space == std::string_view::npos || space != line.rfind(' ')) return false;
  merges.emplace_back(line.substr(0, space), line.substr(space + 1));
  return true;
}

ModelSpec ReadModel(const JsonField& model) {
  if (model["type"].Or<std::string>("BPE") != "BPE") RefuseUnsupported(model["type"]);
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[key].is_empty()) RefuseUnsupported(model[key]);
  }
  if (model["dropout"].Or(0.0) != 0) RefuseUnsupported(model["dropout"]);
  for (const char* key : {"vocab", "merges"}) {
    if (!model[key].is_set()) model[key].Refuse("is required");
  }
  return {.vocabulary = ReadVocabulary(model["vocab"]),
          .merges = ReadMerges(model["merges"]),
          .byte_fallback = model["byte_fallback"].Or(false),
          .unknown_token = model["unk_token"].Or(std::optional<std::string>()),
          .fuse_unknown = model["fuse_unk"].Or(false),
          .ignore_merges = model["ignore_merges"].Or(false)};
}

}  // namespace

TokenizerJson ReadTokenizerJson(const JsonField& file, bool with_pipeline) {
  TokenizerJson result;
  Spec& spec = result.spec;
  spec.model = ReadModel(file["model"]);
  ReadPostProcessor(file["post_processor"], spec);
  for (const JsonField& entry : file["added_tokens"].items()) {
    spec.added_tokens.push_back(ReadAddedToken(entry, /*special=*/false));
    result.added_tokens_by_id[ReadTokenId(entry["id"])] = spec.added_tokens.back();
  }
  if (with_pipeline) {
    spec.normalizer = ReadNormalizer(file["normalizer"]);
    spec.pre_tokenizer = ReadPreTokenizer(file["pre_tokenizer"]);
    spec.decoder = ReadDecoder(file["decoder"]);
  }
  return result;
}

Vocabulary ReadVocabulary(const JsonField& ids_by_token) {
  const std::vector<JsonField> ids = ids_by_token.members();
  Vocabulary vocabulary;
  vocabulary.reserve(ids.size());
  for (const JsonField& id : ids) vocabulary.emplace(std::string(id.name()), ReadTokenId(id));
  return vocabulary;
}

Merges ReadMerges(const JsonField& list) {
  Merges merges;
  merges.reserve(list.size());
  for (size_t index = 0; index < list.size(); ++index) {
    const JsonField merge = list.item(index);
    if (merge.is_list()) {
      merges.emplace_back(Text(merge.item(0)), Text(merge.item(1)));
    } else if (!AddMerge(Text(merge), merges)) {
      merge.Refuse("is not a pair of tokens");
    }
  }
  return merges;
}

AddedToken ReadAddedToken(const JsonField& entry, bool special) {
  special = special || entry["special"].Or(false);
  return {.content = Text(entry["content"]),
          .single_word = entry["single_word"].Or(false),
          .lstrip = entry["lstrip"].Or(false),
          .rstrip = entry["rstrip"].Or(false),
          .normalized = entry["normalized"].Or(!special),
          .special = special};
}

int32_t ReadTokenId(const JsonField& id) {
  const auto value = id.Required<int64_t>();
  if (value >= 0 && value < kMaxTokens) return static_cast<int32_t>(value);
  id.RefuseValue(absl::StrCat("a token id must be from 0 to ", kMaxTokens - 1));
  return 0;
}

absl::StatusOr<Merges> ParseMergesTxt(std::string_view text, const std::string& source) {
  if (FindInvalidUtf8(text)) return absl::InvalidArgumentError(source + " is not valid UTF-8");
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  Merges merges;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (line.empty() || line.starts_with("#version") || AddMerge(line, merges)) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(source, ": merge ", merges.size() + 1, " is not a pair of tokens"));
  }
  return merges;
}

}  // namespace weft::bpe
