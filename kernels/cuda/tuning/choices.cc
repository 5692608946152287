#include "kernels/cuda/tuning/choices.h"

#include <algorithm>

namespace weft::cuda {

using attention::PrefillKernel;

MatmulShape ShapeOf(const PackedLinear& layer, bool follows_norm) {
  const PackedMatrix& matrix = layer.matrix();
  return {
      layer.inputs(),     layer.outputs(),          matrix.coding, matrix.units, matrix.group_units,
      layer.activation(), layer.ordered_rows() > 0, follows_norm};
}

ExpertsShape ShapeOf(const PackedExperts& layer) {
  return {ShapeOf(layer.up(), /*follows_norm=*/false),
          ShapeOf(layer.down(), /*follows_norm=*/false), layer.routing().experts,
          layer.routing().chosen};
}

bool IsSm90a(const MatmulChoice& choice) { return TileOf(choice.plan).kind == TileKind::kWgmma; }
bool IsSm90a(PrefillKernel kernel) { return kernel == PrefillKernel::kWgmma; }

// A wgmma tile's plans share a name, so that one fault drops them all. An mma.sync tile's do not,
// since one of them may be a default.
std::string NameOf(MatmulPlan plan) {
  const Tile& tile = TileOf(plan);
  const std::string size = std::to_string(tile.tokens) + "x" + std::to_string(tile.columns());
  if (tile.kind == TileKind::kWgmma) return "wgmma-" + size;
  return "mma-" + size + (plan.split ? "-split" : "") + (plan.padded ? "" : "-unpadded");
}

std::string NameOf(PrefillKernel kernel) {
  return IsSm90a(kernel) ? "wgmma-attention" : "mma-attention";
}

std::set<std::string> CandidateNames() {
  std::set<std::string> names = {std::string(kNormInMatmul), NameOf(PrefillKernel::kWgmma)};
  for (int tile = 0; tile < kTileCount; ++tile) {
    names.insert(NameOf(MatmulPlan{tile}));
    if (!kTiles[tile].narrow()) continue;
    for (const MatmulPlan plan :
         {MatmulPlan{tile, true}, {tile, false, false}, {tile, true, false}}) {
      names.insert(NameOf(plan));
    }
  }
  return names;
}

template <typename Choice>
const Choice* Choices::FirstAllowed(const std::vector<Choice>& ranking) const {
  const CudaSwitches& switches = context_.switches();
  for (const Choice& choice : ranking) {
    if (switches.tuning && (switches.sm90a || !IsSm90a(choice))) return &choice;
  }
  return nullptr;
}

bool Choices::prefers_sm90a() const {
  return context_.tuning().prefers_sm90a && context_.switches().tuning && context_.switches().sm90a;
}

const MatmulChoice* Choices::Ranked(const RankedShape& shape, int rows) const {
  const auto rankings = matmuls_.find(shape);
  if (rankings == matmuls_.end()) return nullptr;
  const auto found = rankings->second.lower_bound(rows);
  return found == rankings->second.end() ? nullptr : FirstAllowed(found->second);
}

MatmulPlan Choices::UnrankedPlan(const PackedMatrix& matrix, int rows) const {
  MatmulPlan chosen = PlanMatmul(context_.device(), matrix, rows);
  if (!prefers_sm90a()) return chosen;
  // The smallest tile that holds all the rows, or else the largest.
  for (const MatmulPlan plan : MatmulCandidates(context_.device(), matrix, rows)) {
    if (!IsSm90a(MatmulChoice{plan}) || IsDropped(NameOf(plan))) continue;
    chosen = plan;
    if (TileOf(plan).tokens >= rows) break;
  }
  return chosen;
}

MatmulChoice Choices::For(const PackedLinear& layer, int rows, bool follows_norm) const {
  const MatmulShape shape = ShapeOf(layer, follows_norm);
  if (const MatmulChoice* choice = Ranked(shape, rows)) return *choice;
  return {UnrankedPlan(layer.matrix(), rows),
          context_.switches().tuning && CanNormInputs(shape, rows) && !IsDropped(kNormInMatmul)};
}

int Choices::TileFor(const PackedExperts& layer, int rows) const {
  if (const MatmulChoice* choice = Ranked(ShapeOf(layer), rows)) return choice->plan.tile;
  const std::vector<int> tiles = ExpertTiles(context_.device(), layer, rows);
  const auto preferred = std::ranges::find_if(tiles, [this](int tile) {
    const MatmulPlan plan{tile};
    return prefers_sm90a() && IsSm90a(MatmulChoice{plan}) && !IsDropped(NameOf(plan));
  });
  return preferred != tiles.end() ? *preferred : tiles.front();
}

PrefillKernel Choices::For(const AttentionShape& shape) const {
  for (const auto& [ranked, ranking] : attention_) {
    const PrefillKernel* kernel = FirstAllowed(ranking);
    if (ranked == shape && kernel != nullptr) return *kernel;
  }
  const PrefillKernel last = attention::PrefillCandidates(context_.device(), shape).back();
  return prefers_sm90a() && !IsDropped(NameOf(last)) ? last : PrefillKernel::kMma;
}

bool Choices::uses_sm90a() const {
  if (prefers_sm90a() && context_.device().capability == 90) return true;
  const auto takes_sm90a = [this](const auto& entry) {
    const auto* choice = FirstAllowed(entry.second);
    return choice != nullptr && IsSm90a(*choice);
  };
  for (const auto& [shape, rankings] : matmuls_) {
    if (std::ranges::any_of(rankings, takes_sm90a)) return true;
  }
  return std::ranges::any_of(attention_, takes_sm90a);
}

void Choices::Rank(const RankedShape& shape, int rows, std::vector<MatmulChoice> ranking) {
  matmuls_[shape][rows] = std::move(ranking);
}

void Choices::Rank(const AttentionShape& shape, std::vector<PrefillKernel> ranking) {
  attention_.emplace_back(shape, std::move(ranking));
}

void Choices::Drop(const std::string& name) {
  dropped_.insert(name);
  for (auto& [shape, rankings] : matmuls_) {
    for (auto& [rows, ranking] : rankings) {
      std::erase_if(ranking, [&](const MatmulChoice& choice) {
        return NameOf(choice.plan) == name || (choice.norms_inputs && name == kNormInMatmul);
      });
    }
  }
  for (auto& [shape, ranking] : attention_) {
    std::erase_if(ranking, [&](PrefillKernel kernel) { return NameOf(kernel) == name; });
  }
}

}  // namespace weft::cuda
