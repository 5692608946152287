#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/engine/sequence_spec.h"
#include "runtime/generator/adapter_set.h"
#include "runtime/generator/request.h"

namespace weft {

// The engine's work for a valid request whose defaults have been applied.
struct SequenceSpecs {
  // Each prompt has one of `matchers`.
  static SequenceSpecs For(const GenerateRequest& request, std::span<const TokenIds> prompts,
                           std::span<const MatcherSource> matchers, uint64_t seed, int context);

  // Gives every spec the adapter, and pages of that version's own. Null is the base model.
  void Adapt(const std::shared_ptr<const ServedAdapter>& adapter);

  std::vector<SequenceSpec> specs;
  // The index of the choice that each of them computes. Other choices have nothing to compute.
  std::vector<int> choices;
};

// Requests share what is cached only if this is the same for them.
std::string CacheOwner(const GenerateRequest& request);

}  // namespace weft
