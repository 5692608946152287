#include "runtime/text/bpe/model.h"

#include <algorithm>
#include <functional>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "runtime/base/utf8.h"

namespace weft::bpe {
namespace {

uint64_t Pack(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

std::optional<int32_t> IdOf(const Vocabulary& vocabulary, std::string_view token) {
  const auto found = vocabulary.find(absl::string_view(token.data(), token.size()));
  return found == vocabulary.end() ? std::nullopt : std::optional(found->second);
}

std::string ByteToken(int byte) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  return {'<', '0', 'x', kDigits[byte / 16], kDigits[byte % 16], '>'};
}

}  // namespace

void AddMergesOf(const std::string& token, absl::FunctionRef<bool(const std::string&)> is_part,
                 Merges& merges) {
  for (size_t cut = 1; cut < token.size(); ++cut) {
    if (is_part(token.substr(0, cut)) && is_part(token.substr(cut))) {
      merges.emplace_back(token.substr(0, cut), token.substr(cut));
    }
  }
}

absl::StatusOr<Model> Model::Create(const ModelSpec& spec) {
  const Vocabulary& vocabulary = spec.vocabulary;
  if (vocabulary.empty()) return absl::InvalidArgumentError("the vocabulary is empty");
  Model model;
  for (const auto& [token, id] : vocabulary) {
    if (token.empty()) continue;
    const Utf8Char first = FirstChar(token);
    if (first.size == token.size()) model.characters_[first.code] = id;
  }

  model.merges_.reserve(spec.merges.size());
  uint32_t rank = 0;
  for (const auto& [left, right] : spec.merges) {
    const std::optional<int32_t> left_id = IdOf(vocabulary, left);
    const std::optional<int32_t> right_id = IdOf(vocabulary, right);
    const std::optional<int32_t> id = IdOf(vocabulary, left + right);
    if (!left_id || !right_id || !id) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the merge of \"", absl::Utf8SafeCEscape(left), "\" and \"", absl::Utf8SafeCEscape(right),
          "\" needs a token that the vocabulary lacks; take both from the same checkpoint"));
    }
    model.merges_[Pack(*left_id, *right_id)] = {rank++, *id};
  }

  if (spec.ignore_merges) model.whole_words_ = vocabulary;
  for (int byte = 0; byte < 256 && spec.byte_fallback; ++byte) {
    model.byte_ids_[byte] = IdOf(vocabulary, ByteToken(byte));
  }
  if (spec.unknown_token) model.unknown_id_ = IdOf(vocabulary, *spec.unknown_token);
  model.fuse_unknown_ = spec.fuse_unknown;
  return model;
}

void Model::AppendCharacters(std::string_view word, std::vector<int32_t>& ids) const {
  bool in_unknown_run = false;
  while (!word.empty()) {
    const Utf8Char first = FirstChar(word);
    const std::string_view bytes = word.substr(0, first.size);
    word.remove_prefix(first.size);
    const bool continues_run = std::exchange(in_unknown_run, false);
    if (const auto found = characters_.find(first.code); found != characters_.end()) {
      ids.push_back(found->second);
    } else if (std::ranges::all_of(bytes, [&](uint8_t b) { return byte_ids_[b].has_value(); })) {
      for (const uint8_t byte : bytes) ids.push_back(*byte_ids_[byte]);
    } else if (unknown_id_) {
      if (!continues_run) ids.push_back(*unknown_id_);
      in_unknown_run = fuse_unknown_;
    }
  }
}

const Model::Merge* Model::FindMerge(const Scratch& scratch, int32_t left) const {
  if (left < 0) return nullptr;
  const Scratch::Symbol& symbol = scratch.symbols_[left];
  if (symbol.id < 0 || symbol.next < 0) return nullptr;
  const auto found = merges_.find(Pack(symbol.id, scratch.symbols_[symbol.next].id));
  return found == merges_.end() ? nullptr : &found->second;
}

void Model::Encode(std::string_view word, const IdSet& barred, Scratch& scratch,
                   std::vector<int32_t>& ids) const {
  if (!whole_words_.empty()) {
    const std::optional<int32_t> id = IdOf(whole_words_, word);
    if (id && !barred.contains(*id)) return ids.push_back(*id);
  }
  const size_t start = ids.size();
  AppendCharacters(word, ids);
  const auto count = static_cast<int32_t>(ids.size() - start);
  if (count < 2) return;

  auto& symbols = scratch.symbols_;
  auto& queue = scratch.queue_;
  symbols.resize(count);
  for (int32_t i = 0; i < count; ++i) symbols[i] = {ids[start + i], i - 1, i + 1};
  symbols.back().next = -1;
  const auto offer = [&](int32_t left) {
    const Merge* merge = FindMerge(scratch, left);
    if (merge != nullptr && !barred.contains(merge->id)) {
      queue.push_back(Pack(merge->rank, left));
      std::push_heap(queue.begin(), queue.end(), std::greater());
    }
  };
  for (int32_t i = 0; i < count; ++i) offer(i);

  while (!queue.empty()) {
    std::pop_heap(queue.begin(), queue.end(), std::greater());
    const uint64_t best = queue.back();
    queue.pop_back();
    const auto left = static_cast<int32_t>(best);
    const Merge* merge = FindMerge(scratch, left);
    if (merge == nullptr || merge->rank != best >> 32) continue;  // The pair has changed since.
    Scratch::Symbol& symbol = symbols[left];
    Scratch::Symbol& absorbed = symbols[symbol.next];
    symbol.id = merge->id;
    symbol.next = absorbed.next;
    absorbed.id = -1;
    if (symbol.next >= 0) symbols[symbol.next].previous = left;
    offer(symbol.previous);
    offer(left);
  }

  ids.resize(start);
  for (int32_t i = 0; i >= 0; i = symbols[i].next) ids.push_back(symbols[i].id);
}

}  // namespace weft::bpe
