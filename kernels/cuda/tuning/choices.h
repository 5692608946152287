// Which kernel each operation takes. No choice changes a bit of any result.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/experts/experts.h"
#include "kernels/cuda/matmul/matmul.h"

namespace weft::cuda {

// All that the speed of a matmul depends on, but for its rows.
struct MatmulShape {
  int inputs = 0;
  int outputs = 0;
  Coding coding = Coding::kDense;
  int units = 0;
  int group_units = 0;
  Activation activation = Activation::kNone;
  bool gathers = false;
  bool follows_norm = false;  // Its inputs are those of a PendingNorm.

  auto operator<=>(const MatmulShape&) const = default;
};

struct ExpertsShape {
  MatmulShape up;
  MatmulShape down;
  int experts = 0;
  int chosen = 0;

  auto operator<=>(const ExpertsShape&) const = default;
};

using RankedShape = std::variant<MatmulShape, ExpertsShape>;

MatmulShape ShapeOf(const PackedLinear& layer, bool follows_norm);
ExpertsShape ShapeOf(const PackedExperts& layer);

// For experts, only the tile counts.
struct MatmulChoice {
  MatmulPlan plan;
  bool norms_inputs = false;  // If not, a norm before it has a launch of its own.

  bool operator==(const MatmulChoice&) const = default;
};

// With more rows, a launch costs next to nothing beside the work.
inline constexpr int kMostRowsNormedInMatmul = 512;

constexpr bool CanNormInputs(const MatmulShape& shape, int rows) {
  return shape.follows_norm && !shape.gathers && rows <= kMostRowsNormedInMatmul;
}

// The names by which candidates are logged, dropped and avoided.
inline constexpr std::string_view kNormInMatmul = "norm-in-matmul";
std::string NameOf(MatmulPlan plan);
std::string NameOf(attention::PrefillKernel kernel);
std::set<std::string> CandidateNames();

// It heeds the context's switches as they are at each question. Whatever has not been ranked takes
// its default, which uses mma.sync.
class Choices {
 public:
  explicit Choices(const Context& context)
      : context_(context),
        dropped_(context.tuning().avoided.begin(), context.tuning().avoided.end()) {}

  MatmulChoice For(const PackedLinear& layer, int rows, bool follows_norm) const;
  int TileFor(const PackedExperts& layer, int rows) const;
  attention::PrefillKernel For(const AttentionShape& shape) const;
  bool uses_sm90a() const;

  // Fastest first. A matmul's ranking also serves fewer rows, down to the ranking before it.
  void Rank(const RankedShape& shape, int rows, std::vector<MatmulChoice> ranking);
  void Rank(const AttentionShape& shape, std::vector<attention::PrefillKernel> ranking);

  // Takes a candidate out of the rankings so far.
  void Drop(const std::string& name);
  bool IsDropped(std::string_view name) const { return dropped_.contains(name); }

 private:
  // Null if there is none that the switches allow.
  const MatmulChoice* Ranked(const RankedShape& shape, int rows) const;
  MatmulPlan UnrankedPlan(const PackedMatrix& matrix, int rows) const;
  bool prefers_sm90a() const;
  // Null if the switches allow none.
  template <typename Choice>
  const Choice* FirstAllowed(const std::vector<Choice>& ranking) const;

  const Context& context_;
  std::map<RankedShape, std::map<int, std::vector<MatmulChoice>>> matmuls_;
  std::vector<std::pair<AttentionShape, std::vector<attention::PrefillKernel>>> attention_;
  std::set<std::string, std::less<>> dropped_;
};

bool IsSm90a(const MatmulChoice& choice);
bool IsSm90a(attention::PrefillKernel kernel);

}  // namespace weft::cuda
