#include "runtime/checkpoint/text_model.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_replace.h"

namespace weft {
namespace {

struct Renaming {
  std::string_view stored;
  std::string_view bare;
};

constexpr std::array kRenamings = {Renaming{"model.language_model.", "model."},
                                   Renaming{"language_model.model.", "model."},
                                   Renaming{"language_model.lm_head", "lm_head"}};

// GraniteMoE's releases have the first of each pair, and transformers the second.
constexpr std::array kInnerRenamings = {Renaming{"_moe.input_linear", "_moe.experts.gate_up_proj"},
                                        Renaming{"_moe.output_linear", "_moe.experts.down_proj"},
                                        Renaming{"_moe.router.layer", "_moe.router"}};

std::string Replaced(std::string_view name, std::string_view from, std::string_view to) {
  return absl::StrReplaceAll(std::string(name), {{std::string(from), std::string(to)}});
}

// Each may stand under "model.".
constexpr std::array kOtherParts = {
    "audio_tower.",           "embed_audio.",     "embed_vision.", "mtp.",
    "multi_modal_projector.", "vision_embedder.", "vision_tower.", "visual."};

std::string WithStart(std::string_view name, std::string_view old_start, std::string_view start) {
  return std::string(start).append(name.substr(old_start.size()));
}

}  // namespace

std::optional<std::string> NameInTextModel(std::string_view stored) {
  for (const Renaming& renaming : kRenamings) {
    if (stored.starts_with(renaming.stored))
      return WithStart(stored, renaming.stored, renaming.bare);
  }
  constexpr std::string_view kModel = "model.";
  const std::string_view inner = stored.substr(stored.starts_with(kModel) ? kModel.size() : 0);
  if (std::ranges::any_of(kOtherParts, [&](const char* part) { return inner.starts_with(part); })) {
    return std::nullopt;
  }
  for (const Renaming& renaming : kInnerRenamings) {
    if (stored.find(renaming.stored) != std::string_view::npos) {
      return Replaced(stored, renaming.stored, renaming.bare);
    }
  }
  return std::string(stored);
}

std::vector<std::string> StoredNamesOf(std::string_view module) {
  std::vector<std::string> names = {std::string(module)};
  for (const auto& [stored, bare] : kRenamings) {
    if (module.starts_with(bare)) names.push_back(WithStart(module, bare, stored));
  }
  for (const auto& [stored, bare] : kInnerRenamings) {
    if (module.ends_with(bare)) names.push_back(Replaced(module, bare, stored));
  }
  return names;
}

}  // namespace weft
