#include "runtime/text/bpe/tekken.h"

#include <array>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "runtime/text/bpe/byte_alphabet.h"

namespace weft::bpe {
namespace {

constexpr int kMaxSpecialTokens = 1 << 16;
constexpr size_t kMaxTokenBytes = 256;  // A token's merges grow with the square of its length.

// The special tokens of files that list none, which those up to version 7 need not.
constexpr std::array kUnlistedSpecialTokens = {"<unk>",
                                               "<s>",
                                               "</s>",
                                               "[INST]",
                                               "[/INST]",
                                               "[AVAILABLE_TOOLS]",
                                               "[/AVAILABLE_TOOLS]",
                                               "[TOOL_RESULTS]",
                                               "[/TOOL_RESULTS]",
                                               "[TOOL_CALLS]",
                                               "[IMG]",
                                               "<pad>",
                                               "[IMG_BREAK]",
                                               "[IMG_END]",
                                               "[PREFIX]",
                                               "[MIDDLE]",
                                               "[SUFFIX]",
                                               "[SYSTEM_PROMPT]",
                                               "[/SYSTEM_PROMPT]",
                                               "[TOOL_CONTENT]"};

void CheckRank(const JsonField& entry, size_t place) {
  if (std::cmp_equal(entry["rank"].Required<int64_t>(), place)) return;
  entry["rank"].RefuseValue("it must be the token's place in the list");
}

// In the byte-level alphabet.
std::string ReadSpelling(const JsonField& base64) {
  std::string bytes;
  if (!absl::Base64Unescape(base64.Required<std::string>(), &bytes) || bytes.empty() ||
      bytes.size() > kMaxTokenBytes) {
    base64.Refuse(absl::StrCat("must be from 1 to ", kMaxTokenBytes, " bytes in Base64"));
    return "";
  }
  std::string spelling;
  AppendSpelling(bytes, spelling);
  return spelling;
}

// The list may go on past the `count` tokens that the model was trained with.
ModelSpec ReadRankedTokens(const JsonField& list, int first_id, int count) {
  if (std::cmp_less(list.size(), count)) {
    list.Refuse(absl::StrCat("has ", list.size(), " tokens, but the config needs ", count));
  }
  ModelSpec model{.ignore_merges = true};
  std::vector<std::string> tokens;
  for (int rank = 0; rank < count && list.status().ok(); ++rank) {
    const JsonField entry = list.item(rank);
    CheckRank(entry, rank);
    tokens.push_back(ReadSpelling(entry["token_bytes"]));
    if (!model.vocabulary.emplace(tokens.back(), first_id + rank).second) {
      entry.Refuse("repeats an earlier token");
    }
  }
  const auto is_token = [&](const std::string& part) { return model.vocabulary.contains(part); };
  for (const std::string& token : tokens) AddMergesOf(token, is_token, model.merges);
  return model;
}

}  // namespace

std::vector<std::string> ReadTekkenSpecialTokens(const JsonField& file) {
  std::vector<std::string> tokens;
  for (const JsonField& entry : file["special_tokens"].items()) {
    CheckRank(entry, tokens.size());
    tokens.push_back(entry["token_str"].Required<std::string>());
  }
  if (tokens.empty()) tokens.assign(kUnlistedSpecialTokens.begin(), kUnlistedSpecialTokens.end());
  const JsonField count = file["config"]["default_num_special_tokens"];
  const size_t size = count.Size(kMaxSpecialTokens);
  if (size < tokens.size()) {
    count.RefuseValue(absl::StrCat("there are ", tokens.size(), " special tokens"));
  }
  while (tokens.size() < size) tokens.push_back(absl::StrCat("<SPECIAL_", tokens.size(), ">"));
  return tokens;
}

Spec ReadTekken(const JsonField& file) {
  const JsonField config = file["config"];
  const std::vector<std::string> specials = ReadTekkenSpecialTokens(file);
  const auto first_id = static_cast<int>(specials.size());
  const int ranked = config["default_vocab_size"].Size(kMaxTokens) - first_id;
  if (ranked < 256) config["default_vocab_size"].RefuseValue("each byte needs a token");

  Spec spec{.model = ReadRankedTokens(file["vocab"], first_id, ranked),
            .decoder = {.byte_level = true}};
  for (int id = 0; id < first_id; ++id) {
    spec.added_tokens.push_back({.content = specials[id], .special = true});
    if (specials[id].empty() || !spec.model.vocabulary.emplace(specials[id], id).second) {
      file["special_tokens"].Refuse(absl::StrCat("has an empty or repeated token at rank ", id));
    }
  }
  absl::Status words = spec.pre_tokenizer.AddSplit(config["pattern"].Required<std::string>());
  words.Update(spec.pre_tokenizer.AddByteLevel(/*add_prefix_space=*/false, /*use_regex=*/false));
  if (!words.ok()) config["pattern"].Refuse(absl::StrCat("cannot be used: ", words.message()));
  return spec;
}

}  // namespace weft::bpe
