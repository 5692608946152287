// Shared by the readers of the tokenizer's JSON files. Inside Guarded() they report by exception,
// as the JSON library does.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "absl/status/status.h"
#include "nlohmann/json.hpp"
#include "runtime/text/bpe/added_tokens.h"
#include "runtime/text/bpe/model.h"

namespace weft::bpe {

using Json = nlohmann::json;

struct BadFile : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename Read>
absl::Status Guarded(const std::string& source, const Read& read) {
  try {
    read();
    return absl::OkStatus();
  } catch (const BadFile& error) {
    return absl::InvalidArgumentError(source + ": " + error.what());
  } catch (const Json::exception& error) {
    const std::string what = error.what();
    return absl::InvalidArgumentError(source + ": malformed:" + what.substr(what.find(']') + 1));
  }
}

// A null counts as absent.
inline const Json* Find(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

inline bool Flag(const Json& object, const char* key, bool otherwise) {
  const Json* value = Find(object, key);
  if (value == nullptr) return otherwise;
  if (!value->is_boolean()) throw BadFile(std::string(key) + " must be true or false");
  return value->get<bool>();
}

inline int32_t ReadId(const Json& json) {
  if (!json.is_number_unsigned() || json.get<uint64_t>() >= kMaxTokens) {
    throw BadFile("a token id must be a whole number below " + std::to_string(kMaxTokens));
  }
  return json.get<int32_t>();
}

// `special` holds whatever the entry says.
inline AddedToken ReadAddedToken(const Json& json, bool special) {
  special = special || Flag(json, "special", false);
  return {.content = json.at("content").get<std::string>(),
          .single_word = Flag(json, "single_word", false),
          .lstrip = Flag(json, "lstrip", false),
          .rstrip = Flag(json, "rstrip", false),
          .normalized = Flag(json, "normalized", !special),
          .special = special};
}

}  // namespace weft::bpe
