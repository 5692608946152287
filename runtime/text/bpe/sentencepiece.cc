#include "runtime/text/bpe/sentencepiece.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>

#include "absl/functional/function_ref.h"
#include "runtime/base/utf8.h"
#include "runtime/text/bpe/model.h"

namespace weft::bpe {
namespace {

constexpr size_t kMaxPieceBytes = 4096;
constexpr uint64_t kBpeModelType = 2;

// A field of a Protocol Buffers message. Scalars of every width arrive in `value`.
struct Field {
  uint64_t number = 0;
  uint64_t value = 0;
  std::string_view bytes;
};

std::optional<uint64_t> TakeVarint(std::string_view& input) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !input.empty(); shift += 7) {
    const uint8_t byte = input[0];
    input.remove_prefix(1);
    value |= uint64_t{byte & 0x7Fu} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

// False if the message is malformed.
bool ForEachField(std::string_view message, absl::FunctionRef<void(const Field&)> visit) {
  enum WireType { kVarint = 0, kFixed64 = 1, kLengthDelimited = 2, kFixed32 = 5 };
  while (!message.empty()) {
    const std::optional<uint64_t> tag = TakeVarint(message);
    if (!tag) return false;
    const uint64_t type = *tag & 7;
    Field field{.number = *tag >> 3};
    if (type == kFixed32 || type == kFixed64) {
      const size_t size = type == kFixed32 ? 4 : 8;
      if (message.size() < size) return false;
      for (size_t i = size; i-- > 0;) field.value = field.value << 8 | (message[i] & 0xFF);
      message.remove_prefix(size);
    } else {
      const std::optional<uint64_t> value = TakeVarint(message);
      if (!value) return false;
      if (type == kVarint) {
        field.value = *value;
      } else if (type == kLengthDelimited && *value <= message.size()) {
        field.bytes = message.substr(0, *value);
        message.remove_prefix(*value);
      } else {
        return false;
      }
    }
    visit(field);
  }
  return true;
}

// Field numbers, here and below, are those of sentencepiece_model.proto.
bool ReadPiece(std::string_view message, SentencePieceModel::Piece& piece) {
  const bool well_formed = ForEachField(message, [&](const Field& field) {
    if (field.number == 1) piece.text = field.bytes;
    if (field.number == 2) piece.score = std::bit_cast<float>(static_cast<uint32_t>(field.value));
    if (field.number == 3) piece.type = static_cast<SentencePieceModel::PieceType>(field.value);
  });
  return well_formed && !piece.text.empty() && piece.text.size() <= kMaxPieceBytes &&
         !FindInvalidUtf8(piece.text) && !std::isnan(piece.score);
}

bool ReadTrainerSpec(std::string_view message, SentencePieceModel& model, bool& is_bpe) {
  return ForEachField(message, [&](const Field& field) {
    if (field.number == 3) is_bpe = field.value == kBpeModelType;
    if (field.number == 35) model.byte_fallback = field.value != 0;
    if (field.number == 45) model.unknown_piece = field.bytes;
  });
}

bool ReadNormalizerSpec(std::string_view message, SentencePieceModel& model) {
  return ForEachField(message, [&](const Field& field) {
    if (field.number == 2) model.has_character_map = !field.bytes.empty();
    if (field.number == 3) model.add_dummy_prefix = field.value != 0;
    if (field.number == 4) model.remove_extra_whitespaces = field.value != 0;
    if (field.number == 5) model.escape_whitespaces = field.value != 0;
  });
}

}  // namespace

absl::StatusOr<SentencePieceModel> ParseSentencePiece(std::string_view bytes,
                                                      const std::string& source) {
  SentencePieceModel model;
  bool is_bpe = false;
  bool parts_ok = true;
  const bool whole_ok = ForEachField(bytes, [&](const Field& field) {
    if (field.number == 1)
      parts_ok = parts_ok && ReadPiece(field.bytes, model.pieces.emplace_back());
    if (field.number == 2) parts_ok = parts_ok && ReadTrainerSpec(field.bytes, model, is_bpe);
    if (field.number == 3) parts_ok = parts_ok && ReadNormalizerSpec(field.bytes, model);
  });
  if (!whole_ok || !parts_ok || model.pieces.empty() || model.pieces.size() > kMaxTokens) {
    return absl::InvalidArgumentError(
        source + ": not a whole SentencePiece model; download it again, or add tokenizer.json");
  }
  if (!is_bpe) {
    return absl::InvalidArgumentError(source + ": only BPE models are supported, and this is none");
  }
  return model;
}

absl::StatusOr<Merges> DeriveMerges(const SentencePieceModel& model, const Vocabulary& vocabulary,
                                    bool by_score_of_normal_pieces, const std::string& source) {
  // A piece of n bytes may have n merges of n bytes. Gemma's 262,144 pieces come to under 2^25.
  constexpr uint64_t kMostMergeBytes = 1 << 28;
  uint64_t merge_bytes = 0;
  for (const auto& piece : model.pieces) merge_bytes += piece.text.size() * piece.text.size();
  if (merge_bytes > kMostMergeBytes) {
    return absl::InvalidArgumentError(
        source + ": its tokens are too long; the squares of their lengths may add up to 2^28");
  }
  const auto takes_part = [&](const std::string& text) {
    const auto found = vocabulary.find(text);
    return found != vocabulary.end() &&
           (!by_score_of_normal_pieces ||
            model.pieces[found->second].type == SentencePieceModel::PieceType::kNormal);
  };
  std::vector<size_t> order(model.pieces.size());
  std::iota(order.begin(), order.end(), 0);
  if (by_score_of_normal_pieces) {
    std::ranges::stable_sort(order, {}, [&](size_t id) { return -model.pieces[id].score; });
  }
  Merges merges;
  for (const size_t id : order) {
    const std::string& text = model.pieces[id].text;
    if (takes_part(text)) AddMergesOf(text, takes_part, merges);
  }
  return merges;
}

}  // namespace weft::bpe
