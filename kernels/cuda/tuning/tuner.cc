#include "kernels/cuda/tuning/tuner.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <map>
#include <numeric>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "kernels/cuda/tuning/referee.h"
#include "kernels/cuda/tuning/survey.h"

namespace weft::cuda {
namespace {

// A short matmul is timed over several layers in a row, as in a step.
constexpr int kMostLayersInRun = 8;
constexpr int kRowsInRun = 512;

constexpr int kMostPromptChunk = 2048;
// Well above what two candidates' scratch and a layer's cache take for two such chunks.
constexpr size_t kAttentionBytes = size_t{384} << 20;

std::string Whole(double number) { return std::to_string(std::lround(number)); }

// Such as "mma-8x128+norm-in-matmul (41 us, by default 44)".
std::string Verdict(const Race& race, const std::vector<Finisher>& finishers) {
  const Finisher& winner = finishers.front();
  std::string text;
  for (const std::string& name : race.candidates[winner.candidate].names) {
    text += (text.empty() ? "" : "+") + name;
  }
  text += " (" + Whole(winner.microseconds) + " us";
  const auto plain = std::ranges::find(finishers, size_t{0}, &Finisher::candidate);
  if (plain != finishers.begin() && plain != finishers.end()) {
    text += ", by default " + Whole(plain->microseconds);
  }
  return text + ")";
}

template <typename Choice>
std::vector<Choice> InOrderOf(const std::vector<Finisher>& finishers,
                              const std::vector<Choice>& entrants) {
  std::vector<Choice> ranking;
  ranking.reserve(finishers.size());
  for (const Finisher& finisher : finishers) ranking.push_back(entrants[finisher.candidate]);
  return ranking;
}

std::string Describe(const MatmulShape& shape) {
  return "the " + std::string(NameOf(shape.coding)) + " " + std::string(NameOf(shape.activation)) +
         " matmul of " + std::to_string(shape.inputs) + " x " + std::to_string(shape.outputs);
}

std::string Describe(const ExpertsShape& shape) {
  return "the " + std::to_string(shape.experts) + " " + std::string(NameOf(shape.up.coding)) +
         " experts of " + std::to_string(shape.up.inputs) + " x " +
         std::to_string(shape.up.outputs);
}

std::string Rows(int rows) { return std::to_string(rows) + (rows == 1 ? " row" : " rows"); }

// Positions [first, first + count) of one sequence, whose pages are in order.
Batch ChunkOf(int first, int count) {
  Batch batch{.tokens = std::vector<int32_t>(count),
              .positions = std::vector<int32_t>(count),
              .cu_seqlens = {0, count},
              .pages = std::vector<int32_t>(CeilDiv(first + count, kPageTokens))};
  std::iota(batch.positions.begin(), batch.positions.end(), first);
  std::iota(batch.pages.begin(), batch.pages.end(), 0);
  batch.cu_pages.push_back(static_cast<int32_t>(batch.pages.size()));
  return batch;
}

class Tuner {
 public:
  Tuner(Context& context, const MatmulScratchSize& scratch, const ExpertScratchSize& expert_scratch,
        Choices& choices)
      : context_(context),
        choices_(choices),
        referee_(context, choices),
        matmul_(context, scratch),
        experts_(context, expert_scratch) {}

  // The cheap races come first, so a slow GPU spends its budget on decoding.
  void Run(const Survey& survey, const BatchLimits& limits) {
    for (const AttentionCall& call : survey.attention) RaceAttention(call, limits);
    for (int fewer = 0, rows = 1; fewer < limits.tokens;
         fewer = rows, rows = std::max(8, 2 * rows)) {
      for (const MatmulCall& call : survey.matmuls) {
        if (fewer < call.in.rows) RaceMatmuls(call, std::min(rows, call.in.rows));
      }
      for (const ExpertsCall& call : survey.experts) {
        const int most_rows = call.operands.in.rows;
        if (fewer < most_rows) RaceExperts(call, std::min(rows, most_rows));
      }
    }
    for (const auto& [shape, verdicts] : verdicts_) {
      const auto describe = [](const auto& one) { return Describe(one); };
      context_.LogInfo("tuned " + std::visit(describe, shape) + verdicts);
    }
    if (!context_.ok()) return;
    context_.LogInfo(
        "tuning took " + Whole(1000 * referee_.seconds()) + " ms" +
        (referee_.can_go_on() ? "" : ", its whole budget; the rest keeps its defaults"));
  }

 private:
  template <typename Choice>
  bool IsSwitchedOff(const Choice& choice) const {
    return IsSm90a(choice) && !context_.switches().sm90a;
  }

  // Each plan runs alone before it runs with the norm inside, so that the right one is blamed.
  std::vector<MatmulChoice> EntrantsFor(const MatmulCall& call, int rows) const {
    const PackedMatrix& matrix = call.layers.front()->matrix();
    std::vector<MatmulChoice> entrants = {{PlanMatmul(context_.device(), matrix, rows)}};
    for (const MatmulPlan plan : MatmulCandidates(context_.device(), matrix, rows)) {
      const MatmulChoice choice{plan};
      if (choice != entrants.front() && !IsSwitchedOff(choice)) entrants.push_back(choice);
    }
    if (!CanNormInputs(call.shape, rows)) return entrants;
    for (size_t i = 0, plans = entrants.size(); i < plans; ++i) {
      entrants.push_back({entrants[i].plan, /*norms_inputs=*/true});
    }
    return entrants;
  }

  void Queue(const MatmulCall& call, int rows, MatmulChoice choice) {
    const int most_layers = std::clamp(kRowsInRun / rows, 1, kMostLayersInRun);
    for (int i = 0; i < std::min<int>(most_layers, call.layers.size()); ++i) {
      std::optional<PendingNorm> norm;
      if (call.norm) norm = call.norm->FirstRows(rows);
      if (norm && !choice.norms_inputs) std::exchange(norm, std::nullopt)->Run(context_);
      matmul_.Run(choice.plan, *call.layers[i], call.in.Rows(0, rows), call.out.Rows(0, rows),
                  call.combine, norm);
    }
  }

  void Rank(const RankedShape& shape, int rows, const Race& race,
            const std::vector<MatmulChoice>& entrants) {
    const std::vector<Finisher> finishers =
        entrants.size() > 1 ? referee_.Run(race) : std::vector<Finisher>();
    // Even an empty ranking keeps that for more rows from serving these.
    choices_.Rank(shape, rows, InOrderOf(finishers, entrants));
    if (!finishers.empty()) verdicts_[shape] += "; " + Rows(rows) + ": " + Verdict(race, finishers);
  }

  void RaceMatmuls(const MatmulCall& call, int rows) {
    const std::vector<MatmulChoice> entrants = EntrantsFor(call, rows);
    Race race{.subject = Describe(call.shape) + " for " + Rows(rows),
              .operands = {call.in.Rows(0, rows)},
              .result = call.out.Rows(0, rows),
              // A wrong kernel may have left them in any state.
              .prepare = [this] { matmul_.ClearCounts(); }};
    if (call.norm) race.operands.push_back(call.norm->in.Rows(0, rows));
    for (const MatmulChoice choice : entrants) {
      race.candidates.push_back(
          {{NameOf(choice.plan)}, [&, choice] { Queue(call, rows, choice); }});
      if (choice.norms_inputs) race.candidates.back().names.emplace_back(kNormInMatmul);
    }
    Rank(call.shape, rows, race, entrants);
  }

  // Scrambled logits spread the rows evenly over the experts.
  void RaceExperts(const ExpertsCall& call, int rows) {
    const PackedExperts& layer = *call.layers.front();
    const ExpertOperands operands = call.operands.FirstRows(rows);
    Race race{.subject = Describe(call.shape) + " for " + Rows(rows),
              .operands = {operands.logits, operands.in},
              .result = operands.out,
              .prepare = [this] { experts_.ClearCounts(); }};
    std::vector<MatmulChoice> entrants;
    for (const int tile : ExpertTiles(context_.device(), layer, rows)) {
      const MatmulChoice choice{{tile}};
      if (IsSwitchedOff(choice)) continue;
      entrants.push_back(choice);
      race.candidates.push_back(
          {{NameOf(choice.plan)}, [&, tile] { experts_.Run(tile, layer, operands); }});
    }
    Rank(call.shape, rows, race, entrants);
  }

  // The work is a prompt in two chunks, with a cache of its own.
  void RaceAttention(const AttentionCall& call, const BatchLimits& limits) {
    std::vector<attention::PrefillKernel> entrants =
        attention::PrefillCandidates(context_.device(), call.shape);
    std::erase_if(entrants, [this](auto kernel) { return IsSwitchedOff(kernel); });
    const int chunk = std::min({limits.tokens, limits.context / 2, kMostPromptChunk});
    if (entrants.size() < 2 || chunk == 0 || !referee_.can_go_on()) return;

    KvCacheShape pages = call.cache;
    pages.layers = 1;
    pages.placement = {};
    pages.pages = CeilDiv(2 * chunk, kPageTokens);
    const attention::DeviceKvCache cache(context_, pages);
    AttentionOptions options = call.options;
    options.layer = 0;
    const Tensor qkv = call.qkv.Rows(0, chunk);
    Race race{.subject = "attention over heads of " + std::to_string(call.shape.head_size),
              .operands = {qkv},
              .result = call.out.Rows(0, chunk)};

    struct Entrant {
      attention::Attention attention;
      std::vector<attention::UploadedPlan> plans;
    };
    std::deque<Entrant> all;
    for (const attention::PrefillKernel kernel : entrants) {
      all.push_back({{context_, call.shape, options.window, {chunk, 1, 2 * chunk}, kernel}});
      Entrant& entrant = all.back();
      for (const int first : {0, chunk}) {
        entrant.plans.emplace_back(context_,
                                   entrant.attention.planner().Make(ChunkOf(first, chunk)));
      }
      race.candidates.push_back({{NameOf(kernel)}, [&] {
                                   for (const attention::UploadedPlan& plan : entrant.plans) {
                                     entrant.attention.Run(plan.view(), options, *call.rotary,
                                                           cache, qkv, race.result);
                                   }
                                 }});
    }
    const std::vector<Finisher> finishers = referee_.Run(race);
    if (finishers.empty()) return;
    choices_.Rank(call.shape, InOrderOf(finishers, entrants));
    context_.LogInfo("tuned " + race.subject + ": " + Verdict(race, finishers));
  }

  Context& context_;
  Choices& choices_;
  Referee referee_;
  Matmul matmul_;
  Experts experts_;
  std::map<RankedShape, std::string> verdicts_;  // For the log.
};

}  // namespace

void Tune(Context& context, const BatchLimits& limits, const ForwardPass& pass, Choices& choices) {
  if (!context.ok() || !context.switches().tuning) return;
  const DeviceInfo& device = context.device();
  const Survey survey = TakeSurvey(pass, limits.tokens);
  size_t weight_bytes = 0;
  MatmulScratchSize scratch;
  for (const MatmulCall& call : survey.matmuls) {
    weight_bytes += call.layers.size() * call.layers.front()->bytes();
    scratch.Include(device, *call.layers.front(), call.in.rows);
  }
  ExpertScratchSize expert_scratch;
  for (const ExpertsCall& call : survey.experts) {
    weight_bytes += call.layers.size() * call.layers.front()->bytes();
    expert_scratch.Include(device, *call.layers.front(), call.operands.in.rows);
  }
  // So small a model spends its time on launches, whatever the kernels.
  if (weight_bytes < device.l2_bytes / 4) return;

  size_t available = 0;
  size_t total = 0;
  if (!context.Check(cudaMemGetInfo(&available, &total), "measuring memory")) return;
  const size_t needed =
      scratch.bytes() + expert_scratch.bytes() + RefereeBytes(device) + kAttentionBytes;
  if (available < needed) {
    context.LogWarning("the kernels are not tuned, which needs " + std::to_string(needed >> 20) +
                       " MiB beside the model, and " + std::to_string(available >> 20) +
                       " MiB are free");
    return;
  }
  Tuner(context, scratch, expert_scratch, choices).Run(survey, limits);
}

}  // namespace weft::cuda
