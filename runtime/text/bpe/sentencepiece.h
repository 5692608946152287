// Reads tokenizer.model. The sentencepiece library is not used: Debian's exports an old Protobuf
// that clashes with gRPC's, and transformers does not follow its algorithm either.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/text/bpe/model.h"

namespace weft::bpe {

struct SentencePieceModel {
  enum class PieceType { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };
  struct Piece {
    std::string text;  // Valid UTF-8, and not empty.
    float score = 0;
    PieceType type = PieceType::kNormal;
  };

  std::vector<Piece> pieces;  // By id.
  bool byte_fallback = false;
  std::string unknown_piece = "<unk>";
  bool has_character_map = false;
  bool add_dummy_prefix = true;
  bool remove_extra_whitespaces = true;
  bool escape_whitespaces = true;
};

// Refuses any model but BPE. Errors start with `source`.
absl::StatusOr<SentencePieceModel> ParseSentencePiece(std::string_view bytes,
                                                      const std::string& source);

// Each way to make a piece of two others is a merge. They go by the pieces' ids, and take in pieces
// of every type, unless `by_score_of_normal_pieces`.
absl::StatusOr<Merges> DeriveMerges(const SentencePieceModel& model, const Vocabulary& vocabulary,
                                    bool by_score_of_normal_pieces, const std::string& source);

}  // namespace weft::bpe
