#include "runtime/text/bpe/tokenizer_json.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "runtime/base/files.h"
#include "runtime/base/status.h"
#include "runtime/base/utf8.h"
#include "runtime/text/bpe/json_reading.h"

namespace weft::bpe {
namespace {

using Behavior = PreTokenizer::Split::Behavior;

constexpr size_t kMaxSteps = 32;

const std::string& Text(const Json& object, const char* key) {
  return object.at(key).get_ref<const std::string&>();
}

[[noreturn]] void Unsupported(const std::string& part, const std::string& name) {
  throw BadFile("the " + part + " \"" + absl::Utf8SafeCEscape(name) +
                "\" is not supported; docs/text.md lists what is");
}

void Check(const absl::Status& status) {
  if (!status.ok()) throw BadFile(std::string(status.message()));
}

// The steps of one stage in order, with every Sequence opened.
std::vector<const Json*> Steps(const Json& file, const char* stage, const char* list_key) {
  std::vector<const Json*> steps;
  std::vector<const Json*> stack;
  if (const Json* root = Find(file, stage)) stack.push_back(root);
  while (!stack.empty()) {
    const Json* step = stack.back();
    stack.pop_back();
    if (Text(*step, "type") != "Sequence") {
      steps.push_back(step);
      continue;
    }
    const auto& list = step->at(list_key).get_ref<const Json::array_t&>();
    for (auto item = list.rbegin(); item != list.rend(); ++item) stack.push_back(&*item);
  }
  if (steps.size() > kMaxSteps) {
    throw BadFile(std::string(stage) + " has more than " + std::to_string(kMaxSteps) + " steps");
  }
  return steps;
}

Regex ReadPattern(const Json& step) {
  const Json& pattern = step.at("pattern");
  absl::StatusOr<Regex> regex = Find(pattern, "Regex") != nullptr
                                    ? Regex::Compile(Text(pattern, "Regex"))
                                    : Regex::Literal(Text(pattern, "String"));
  Check(regex.status());
  return *std::move(regex);
}

Normalizer ReadNormalizer(const Json& file) {
  Normalizer normalizer;
  for (const Json* step : Steps(file, "normalizer", "normalizers")) {
    const std::string& type = Text(*step, "type");
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      normalizer.steps.emplace_back(Normalizer::UnicodeForm{type.back() == 'C', type[2] == 'K'});
    } else if (type == "Prepend") {
      normalizer.steps.emplace_back(Normalizer::Prepend{Text(*step, "prepend")});
    } else if (type == "Replace") {
      normalizer.steps.emplace_back(
          Normalizer::Replace{ReadPattern(*step), Text(*step, "content")});
    } else {
      Unsupported("normalizer", type);
    }
  }
  return normalizer;
}

Behavior ReadBehavior(const std::string& name) {
  if (name == "Isolated") return Behavior::kIsolated;
  if (name == "Removed") return Behavior::kRemoved;
  if (name == "MergedWithPrevious") return Behavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return Behavior::kMergedWithNext;
  if (name == "Contiguous") return Behavior::kContiguous;
  Unsupported("split behavior", name);
}

PreTokenizer::Prepend ReadPrepend(const Json& metaspace) {
  if (!Flag(metaspace, "add_prefix_space", true)) return PreTokenizer::Prepend::kNever;
  if (Find(metaspace, "prepend_scheme") == nullptr) return PreTokenizer::Prepend::kAlways;
  const std::string& scheme = Text(metaspace, "prepend_scheme");
  if (scheme == "always") return PreTokenizer::Prepend::kAlways;
  if (scheme == "first") return PreTokenizer::Prepend::kFirst;
  if (scheme == "never") return PreTokenizer::Prepend::kNever;
  Unsupported("prepend scheme", scheme);
}

const std::string& ReadSpaceMark(const Json& metaspace) {
  const std::string& mark = Text(metaspace, "replacement");
  if (mark.empty() || FirstChar(mark).size != mark.size()) Unsupported("replacement", mark);
  return mark;
}

PreTokenizer ReadPreTokenizer(const Json& file) {
  PreTokenizer result;
  for (const Json* step : Steps(file, "pre_tokenizer", "pretokenizers")) {
    const std::string& type = Text(*step, "type");
    if (type == "ByteLevel") {
      Check(result.AddByteLevel(Flag(*step, "add_prefix_space", true),
                                Flag(*step, "use_regex", true)));
    } else if (type == "Metaspace") {
      Check(result.AddMetaspace(ReadSpaceMark(*step), ReadPrepend(*step),
                                Flag(*step, "split", true)));
    } else if (type == "Digits") {
      Check(result.AddSplit(Flag(*step, "individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)"));
    } else if (type == "Split") {
      result.steps.emplace_back(PreTokenizer::Split{
          ReadPattern(*step), ReadBehavior(Text(*step, "behavior")), Flag(*step, "invert", false)});
    } else {
      Unsupported("pre-tokenizer", type);
    }
  }
  return result;
}

Decoder ReadDecoder(const Json& file) {
  const std::vector<const Json*> steps = Steps(file, "decoder", "decoders");
  if (steps.empty()) Unsupported("decoder", "null");
  Decoder decoder;
  bool fused = false;
  for (const Json* step : steps) {
    const std::string& type = Text(*step, "type");
    if (type == "ByteLevel" && steps.size() == 1) {
      decoder.byte_level = true;
    } else if (type == "Metaspace" && step == steps.front()) {
      decoder.space_mark = ReadSpaceMark(*step);
      decoder.strips_leading_space = ReadPrepend(*step) != PreTokenizer::Prepend::kNever;
    } else if (type == "Replace" && step == steps.front() && Text(*step, "content") == " ") {
      decoder.space_mark = Text(step->at("pattern"), "String");
    } else if (type == "ByteFallback" && !fused) {
      decoder.byte_fallback = true;
    } else if (type == "Fuse") {
      fused = true;
    } else if (type == "Strip" && fused && step == steps.back() && Text(*step, "content") == " " &&
               ReadId(step->at("start")) <= 1 && ReadId(step->at("stop")) == 0) {
      decoder.strips_leading_space = ReadId(step->at("start")) == 1;
    } else {
      Unsupported("decoder", type);
    }
  }
  return decoder;
}

void ReadPostProcessor(const Json& file, Spec& spec) {
  for (const Json* step : Steps(file, "post_processor", "processors")) {
    const std::string& type = Text(*step, "type");
    if (type == "ByteLevel") continue;  // It adjusts offsets only.
    if (type != "TemplateProcessing") Unsupported("post-processor", type);
    std::vector<int32_t> before;
    int sequences = 0;
    for (const Json& item : step->at("single")) {
      if (const Json* token = Find(item, "SpecialToken")) {
        for (const Json& id : step->at("special_tokens").at(Text(*token, "id")).at("ids")) {
          (sequences == 0 ? before : spec.suffix).push_back(ReadId(id));
        }
      } else {
        ++sequences;
      }
    }
    if (sequences != 1) throw BadFile("the post-processor must hold the text exactly once");
    spec.prefix.insert(spec.prefix.begin(), before.begin(), before.end());
  }
}

Vocabulary ReadVocabulary(const Json& json) {
  Vocabulary vocabulary;
  vocabulary.reserve(json.size());
  for (const auto& [token, id] : json.get_ref<const Json::object_t&>()) {
    vocabulary.emplace(token, ReadId(id));
  }
  return vocabulary;
}

void AddMerge(std::string_view line, Merges& merges) {
  const size_t space = line.find(' ');
  if (space == std::string_view::npos || space != line.rfind(' ')) {
    throw BadFile("merge " + std::to_string(merges.size() + 1) + " is not a pair of tokens");
  }
  merges.emplace_back(line.substr(0, space), line.substr(space + 1));
}

ModelSpec ReadModel(const Json& json) {
  if (Find(json, "type") != nullptr && Text(json, "type") != "BPE") {
    Unsupported("model", Text(json, "type"));
  }
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (Find(json, key) != nullptr && !Text(json, key).empty()) Unsupported("setting", key);
  }
  if (const Json* dropout = Find(json, "dropout"); dropout && dropout->get<double>() != 0) {
    Unsupported("setting", "dropout");
  }
  ModelSpec model{.vocabulary = ReadVocabulary(json.at("vocab")),
                  .byte_fallback = Flag(json, "byte_fallback", false),
                  .fuse_unknown = Flag(json, "fuse_unk", false),
                  .ignore_merges = Flag(json, "ignore_merges", false)};
  if (Find(json, "unk_token") != nullptr) model.unknown_token = Text(json, "unk_token");
  for (const Json& merge : json.at("merges")) {
    if (merge.is_string()) {
      AddMerge(merge.get_ref<const std::string&>(), model.merges);
    } else {
      model.merges.emplace_back(merge.at(0).get<std::string>(), merge.at(1).get<std::string>());
    }
  }
  return model;
}

}  // namespace

absl::StatusOr<TokenizerJson> ParseTokenizerJson(std::string_view text, const std::string& source,
                                                 bool with_pipeline) {
  WEFT_ASSIGN_OR_RETURN(const Json file, ParseJsonObject(text, source));
  TokenizerJson result;
  Spec& spec = result.spec;
  spec.source = source;
  WEFT_RETURN_IF_ERROR(Guarded(source, [&] {
    spec.model = ReadModel(file.at("model"));
    ReadPostProcessor(file, spec);
    if (const Json* tokens = Find(file, "added_tokens")) {
      for (const Json& token : *tokens) {
        spec.added_tokens.push_back(ReadAddedToken(token, /*special=*/false));
        result.added_tokens_by_id[ReadId(token.at("id"))] = spec.added_tokens.back();
      }
    }
    if (with_pipeline) {
      spec.normalizer = ReadNormalizer(file);
      spec.pre_tokenizer = ReadPreTokenizer(file);
      spec.decoder = ReadDecoder(file);
    }
  }));
  return result;
}

absl::StatusOr<Vocabulary> ParseVocabJson(std::string_view text, const std::string& source) {
  WEFT_ASSIGN_OR_RETURN(const Json file, ParseJsonObject(text, source));
  Vocabulary vocabulary;
  WEFT_RETURN_IF_ERROR(Guarded(source, [&] { vocabulary = ReadVocabulary(file); }));
  return vocabulary;
}

absl::StatusOr<Merges> ParseMergesTxt(std::string_view text, const std::string& source) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  Merges merges;
  WEFT_RETURN_IF_ERROR(Guarded(source, [&] {
    while (!text.empty()) {
      std::string_view line = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(line.size() + 1, text.size()));
      if (line.ends_with('\r')) line.remove_suffix(1);
      if (!line.empty() && !line.starts_with("#version")) AddMerge(line, merges);
    }
  }));
  return merges;
}

}  // namespace weft::bpe
