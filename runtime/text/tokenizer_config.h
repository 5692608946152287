#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/text/bpe/added_tokens.h"
#include "runtime/text/folder_reader.h"

namespace weft {

// Which class transformers would choose. All but kGeneric take only the vocabulary, the merges and
// the post-processor from tokenizer.json, and replace the rest with a pipeline of their own.
enum class TokenizerClass { kGeneric, kLlama, kGpt2, kQwen2, kGemma, kQwen35 };

// Whether tekken.json is the only file with a vocabulary.
bool HasOnlyTekken(const FolderReader& files);

// What tokenizer_config.json and the small files beside it say. Any of them may be absent.
struct TokenizerConfig {
  static absl::StatusOr<TokenizerConfig> Read(FolderReader& files);
  // Only the named tokens and the templates are set.
  static absl::StatusOr<TokenizerConfig> ReadGguf(const std::filesystem::path& path);

  TokenizerClass tokenizer_class = TokenizerClass::kGeneric;
  std::optional<bool> add_prefix_space;
  std::optional<bool> legacy;
  bool add_bos_token = false;
  bool add_eos_token = false;
  bool fix_mistral_regex = false;  // Never for another family, though some of their files ask.

  // By id. Newer configurations list them all, and tokenizer.json then has no say.
  std::map<int64_t, bpe::AddedToken> added_tokens;
  bool lists_all_added_tokens = false;

  // "bos_token" and so on, in the order in which new ones are given ids.
  struct NamedToken {
    std::string name;
    bpe::AddedToken token;
  };
  std::vector<NamedToken> named_tokens;
  std::optional<std::vector<bpe::AddedToken>> extra_special_tokens;

  // By name. A lone template is called "default".
  std::map<std::string, std::string> chat_templates;
};

}  // namespace weft
