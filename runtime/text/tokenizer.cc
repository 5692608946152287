#include "runtime/text/tokenizer.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "runtime/base/utf8.h"
#include "runtime/checkpoint/gguf/files.h"
#include "runtime/text/bpe/added_tokens.h"
#include "runtime/text/bpe/auto_tokenizer.h"
#include "runtime/text/bpe/decoder.h"
#include "runtime/text/bpe/gguf.h"
#include "runtime/text/bpe/model.h"
#include "runtime/text/bpe/spec.h"

namespace weft {

using bpe::AddedToken;
using bpe::AddedTokenFinder;

// Text goes through the first five in this order.
struct Tokenizer::Parts {
  AddedTokenFinder raw_tokens;
  bpe::Normalizer normalizer;
  AddedTokenFinder normalized_tokens;
  bpe::PreTokenizer pre_tokenizer;
  bpe::Model model;
  std::vector<int32_t> prefix;
  std::vector<int32_t> suffix;
  bool adds_prefix_to_chats = false;

  std::vector<std::string> bytes;  // By id.
  bpe::IdSet special;
  bpe::Vocabulary added_ids;
  bool strips_leading_space = false;
  std::optional<int32_t> eos_id;
  uint64_t digest = 0;
};

namespace {

// Far more than any context holds, and little enough for 32-bit offsets however the text expands.
constexpr size_t kMaxTextBytes = size_t{1} << 26;

// Added tokens that the vocabulary lacks get the ids after it, in order.
absl::Status AddTokens(const std::vector<AddedToken>& tokens, const bpe::Decoder& decoder,
                       Tokenizer::Parts& parts, bpe::Vocabulary& vocabulary) {
  auto next_id = static_cast<int32_t>(vocabulary.size());
  for (const AddedToken& token : tokens) {
    if (token.content.empty()) continue;
    const int32_t id = vocabulary.try_emplace(token.content, next_id).first->second;
    next_id = std::max(next_id, id + 1);
    MarkedText pattern(token.content, Trust::kTrusted);
    if (token.normalized) WEFT_RETURN_IF_ERROR(parts.normalizer.Apply(pattern));
    (token.normalized ? parts.normalized_tokens : parts.raw_tokens).Add(pattern.bytes(), token, id);
    if (id >= parts.bytes.size()) parts.bytes.resize(id + 1);
    parts.bytes[id] = decoder.Bytes(pattern.bytes());
    parts.special.Set(id, token.special);
    parts.added_ids[token.content] = id;
  }
  return absl::OkStatus();
}

absl::Status AppendIds(const Tokenizer::Parts& parts, const MarkedText& text,
                       const bpe::IdSet& guarded, std::vector<int32_t>& ids) {
  const std::string& bytes = text.bytes();
  if (bytes.size() > kMaxTextBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("the text has ", bytes.size(), " bytes; the limit is ", kMaxTextBytes));
  }
  if (const std::optional<size_t> offset = FindInvalidUtf8(bytes)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the text is not valid UTF-8 at byte ", *offset));
  }
  // A special token may also be in the vocabulary, where merges could reach it.
  bpe::Model::Scratch scratch;
  const auto encode_word = [&](std::string_view word) {
    parts.model.Encode(word, /*barred=*/guarded, scratch, ids);
  };

  for (const AddedTokenFinder::Segment& outer : parts.raw_tokens.Split(text, guarded)) {
    if (outer.id) {
      ids.push_back(*outer.id);
      continue;
    }
    MarkedText normalized = text.Part(outer.text);
    WEFT_RETURN_IF_ERROR(parts.normalizer.Apply(normalized));
    for (const AddedTokenFinder::Segment& inner :
         parts.normalized_tokens.Split(normalized, guarded)) {
      if (inner.id) {
        ids.push_back(*inner.id);
        continue;
      }
      const bool first =
          outer.text.data() == bytes.data() && inner.text.data() == normalized.bytes().data();
      WEFT_RETURN_IF_ERROR(parts.pre_tokenizer.ForEachWord(inner.text, first, encode_word));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::Load(const std::filesystem::path& path) {
  WEFT_ASSIGN_OR_RETURN(bpe::Spec spec,
                        gguf::IsFile(path) ? bpe::ReadGguf(path) : bpe::ReadFolder(path));
  const auto bad_file = [&](const absl::Status& cause) {
    return absl::InvalidArgumentError(absl::StrCat(spec.source, ": ", cause.message()));
  };
  auto parts = std::make_unique<Parts>();
  parts->digest = spec.digest;
  parts->normalizer = std::move(spec.normalizer);
  parts->pre_tokenizer = std::move(spec.pre_tokenizer);
  parts->strips_leading_space = spec.decoder.strips_leading_space;

  absl::StatusOr<bpe::Model> model = bpe::Model::Create(spec.model);
  if (!model.ok()) return bad_file(model.status());
  parts->model = *std::move(model);

  bpe::Vocabulary& vocabulary = spec.model.vocabulary;
  for (const auto& [token, id] : vocabulary) {
    if (id >= parts->bytes.size()) parts->bytes.resize(id + 1);
    parts->bytes[id] = spec.decoder.Bytes(token);
  }
  const absl::Status added = AddTokens(spec.added_tokens, spec.decoder, *parts, vocabulary);
  if (!added.ok()) return bad_file(added);

  const auto id_of = [&](const std::string& token) -> std::optional<int32_t> {
    const auto found = vocabulary.find(token);
    return found == vocabulary.end() ? std::nullopt : std::optional(found->second);
  };
  for (const auto* ids : {&spec.prefix, &spec.suffix}) {
    if (std::ranges::any_of(*ids, [&](int32_t id) { return id >= parts->bytes.size(); })) {
      return bad_file(absl::InvalidArgumentError("the post-processor adds an id that is no token"));
    }
  }
  parts->eos_id = id_of(spec.eos_token);
  parts->prefix = std::move(spec.prefix);
  parts->suffix = std::move(spec.suffix);
  if (const auto bos_id = id_of(spec.bos_token); bos_id && spec.add_bos) parts->prefix = {*bos_id};
  parts->adds_prefix_to_chats = spec.adds_prefix_to_chats;
  if (parts->eos_id && spec.add_eos) parts->suffix = {*parts->eos_id};
  return std::make_unique<Tokenizer>(std::move(parts));
}

Tokenizer::Tokenizer(std::unique_ptr<const Parts> parts) : parts_(std::move(parts)) {}

Tokenizer::~Tokenizer() = default;

absl::StatusOr<std::vector<int32_t>> Tokenizer::Encode(std::string_view text,
                                                       bool add_special_tokens) const {
  std::vector<int32_t> ids;
  if (add_special_tokens) ids = parts_->prefix;
  WEFT_RETURN_IF_ERROR(AppendIds(*parts_, MarkedText(text, Trust::kTrusted), /*guarded=*/{}, ids));
  if (add_special_tokens) ids.insert(ids.end(), parts_->suffix.begin(), parts_->suffix.end());
  return ids;
}

absl::StatusOr<std::vector<int32_t>> Tokenizer::EncodeMarked(
    const MarkedText& text, std::span<const std::string> markers) const {
  bpe::IdSet guarded = parts_->special;
  for (const std::string& marker : markers) {
    const auto added = parts_->added_ids.find(marker);
    if (added != parts_->added_ids.end()) guarded.Set(added->second, true);
  }
  std::vector<int32_t> ids;
  WEFT_RETURN_IF_ERROR(AppendIds(*parts_, text, guarded, ids));
  const std::vector<int32_t>& prefix = parts_->prefix;
  if (parts_->adds_prefix_to_chats && std::ranges::mismatch(prefix, ids).in1 != prefix.end()) {
    ids.insert(ids.begin(), prefix.begin(), prefix.end());
  }
  return ids;
}

std::string Tokenizer::Decode(std::span<const int32_t> ids, bool skip_special_tokens) const {
  std::string text;
  Utf8Assembler assembler;
  for (const int32_t id : ids) {
    if (!skip_special_tokens || !IsSpecial(id)) assembler.Append(TokenBytes(id), text);
  }
  assembler.Finish(text);
  if (strips_leading_space() && text.starts_with(' ')) text.erase(0, 1);
  return text;
}

std::string_view Tokenizer::TokenBytes(int32_t id) const {
  if (id < 0 || id >= size()) return "";
  return parts_->bytes[id];
}

bool Tokenizer::IsSpecial(int32_t id) const { return parts_->special.contains(id); }

bool Tokenizer::strips_leading_space() const { return parts_->strips_leading_space; }

int Tokenizer::size() const { return static_cast<int>(parts_->bytes.size()); }

std::optional<int32_t> Tokenizer::eos_id() const { return parts_->eos_id; }

uint64_t Tokenizer::digest() const { return parts_->digest; }

}  // namespace weft
