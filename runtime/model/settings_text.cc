#include "runtime/model/settings_text.h"

#include "absl/strings/str_format.h"

namespace weft {

std::string SettingsText(const Blueprint& blueprint, int context) {
  const Inventory& inventory = blueprint.inventory;
  const TablesSpec& tables = inventory.tables;
  std::string text = absl::StrFormat("%s %a %a %a", blueprint.config.architecture,
                                     tables.embedding_gain, tables.head_gain, tables.softcap);
  for (const ModelFact& fact : inventory.facts) text += "\n" + fact.value;
  for (const ProjectionSpec& spec : inventory.projections) {
    absl::StrAppendFormat(&text, "\n%d %a", spec.activation, spec.gain);
  }
  for (const LatentSpec& spec : inventory.latents) {
    absl::StrAppendFormat(&text, "\n%a %a", spec.epsilon, spec.scale);
  }
  for (const DeltaSpec& spec : inventory.deltas) {
    absl::StrAppendFormat(&text, "\n%a %d", spec.epsilon, spec.alternates_key_heads);
  }
  for (const NormSpec& spec : inventory.norms) {
    absl::StrAppendFormat(&text, "\n%d %d %a %a", spec.kind, spec.scale, spec.epsilon, spec.gain);
  }
  for (const ExpertsSpec& spec : inventory.experts) {
    const Routing& routing = spec.routing;
    absl::StrAppendFormat(&text, "\n%d %a %d %d %d %d %d", spec.activation, spec.cap, routing.score,
                          routing.chosen, routing.renormalizes, routing.groups,
                          routing.chosen_groups);
    for (const float gain : routing.gains) absl::StrAppendFormat(&text, " %a", gain);
  }
  for (const RotarySpec& rotary : inventory.rotaries) text += "\n" + ExactText(rotary, context);
  return text;
}

}  // namespace weft
