// Cuts a problem into tasks for the CPU's threads.
#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "kernels/attention/cpu/cache.h"
#include "kernels/attention/cpu/indices.h"
#include "kernels/attention/cpu/kernels.h"
#include "kernels/attention/cpu/workers.h"
#include "kernels/attention/devices.h"
#include "kernels/tensor.h"

namespace weft::attn {
namespace {

// Tasks, the heaviest of which start first.
class Plan {
 public:
  explicit Plan(const Problem& p) : p_(p) {}

  // Roughly the number of scores.
  double Cost(const Task& task) const {
    double cost = 0;
    for (int row = task.first_row; row < task.end_row; row += kBlockRows) {
      const int rows = std::min(task.end_row - row, kBlockRows);
      const int middle = (row + rows / 2) / p_.group;
      const int keys = std::min(p_.EndKey(task.sequence, middle), task.end_key) -
                       std::max(p_.FirstKey(task.sequence, middle), task.first_key);
      cost += static_cast<double>(rows) * std::max(keys, 1);
    }
    return cost;
  }

  // Adds it for every key/value head.
  void Add(const Task& task) {
    tasks_.push_back({Cost(task), task});
    if (task.key_gradients) keys_ = std::max(keys_, task.end_key - task.first_key);
  }

  void AddEachBlock(const Task& whole) {
    for (Task task = whole; task.first_row < whole.end_row; task.first_row += kBlockRows) {
      task.end_row = std::min(task.first_row + kBlockRows, whole.end_row);
      Add(task);
    }
  }

  template <typename Body>
  void Run(const Workers& workers, Body body) {
    std::ranges::stable_sort(tasks_, std::greater(), &Entry::cost);
    const auto count = static_cast<int64_t>(tasks_.size()) * p_.kv_heads;
    workers.ForEach(count, workers.kernels().scratch_floats(p_, keys_),
                    [&](int64_t index, float* scratch) {
                      Task task = tasks_[index / p_.kv_heads].task;
                      task.kv_head = static_cast<int>(index % p_.kv_heads);
                      body(task, scratch);
                    });
  }

 private:
  struct Entry {
    double cost;
    Task task;
  };

  const Problem& p_;
  std::vector<Entry> tasks_;
  int keys_ = 0;
};

Task WholeSequence(const Problem& p, int b) {
  const Sequence s = p.Locate(b);
  return {.sequence = s, .end_row = s.queries * p.group, .end_key = s.keys};
}

// By the shapes alone, so that the number of threads changes no bit.
int ChooseSplits(const Problem& p) {
  constexpr int64_t kEnoughTasks = 64;
  constexpr int kFewestKeysInSplit = 1024;
  const int64_t blocks = CeilDiv(std::max(p.query_tokens, 1) * p.group, kBlockRows);
  const int keys = std::min(p.key_tokens, p.window_left + p.query_tokens);
  return static_cast<int>(std::clamp<int64_t>(kEnoughTasks / (blocks * p.batch * p.kv_heads), 1,
                                              std::max(keys / kFewestKeysInSplit, 1)));
}

void ClearProbabilities(const Problem& p, const Workers& workers) {
  if (p.max_keys == 0) return;
  workers.ForEach(int64_t{p.batch} * p.heads, 0, [&](int64_t task, float* /*scratch*/) {
    for (int query = 0; query < p.max_queries; ++query) {
      std::memset(p.probabilities.At(static_cast<int>(task / p.heads), query,
                                     static_cast<int>(task % p.heads)),
                  0, static_cast<size_t>(p.max_keys) * BytesOf(p.dtype));
    }
  });
}

// The gradients of a few tiles of keys, from the blocks that see them.
void AddEachRunOfKeys(const Problem& p, const Task& whole, Plan& plan) {
  constexpr int kRunKeys = 2 * kTileKeys;
  for (Task task = whole; task.first_key < whole.end_key; task.first_key += kRunKeys) {
    task.end_key = std::min(task.first_key + kRunKeys, whole.end_key);
    const int first_row = p.FirstQuery(task.sequence, task.first_key) * p.group;
    task.first_row = first_row - first_row % kBlockRows;
    task.end_row = p.EndQuery(task.sequence, task.end_key - 1) * p.group;
    plan.Add(task);
  }
}

}  // namespace

void RunForward(const Problem& problem, const Cpu& cpu) {
  const Workers workers(cpu);
  CheckIndices(problem);
  Problem p = problem;
  if (p.splits == 0) p.splits = ChooseSplits(p);

  const int64_t rotated_row = p.append.pairs > 0 ? p.head_size : 0;
  const int64_t partials_row = p.splits > 1 ? p.splits * (p.head_size + 1) : 0;
  const auto floats =
      std::make_unique_for_overwrite<float[]>(p.rows() * (rotated_row + partials_row));
  const auto rows = [&](int64_t first, int64_t row_floats) {
    return p.DenseRows(reinterpret_cast<char*>(floats.get() + first), 4 * row_floats);
  };
  const Rows rotated = rows(0, rotated_row);
  const Rows partials = rows(p.rows() * rotated_row, partials_row);

  Plan plan(p);
  for (int b = 0; b < p.sequences(); ++b) {
    for (int split = 0; split < p.splits; ++split) {
      Task task = WholeSequence(p, b);
      task.split = split;
      task.first_key = p.FirstKey(task.sequence, 0);
      TakeSplit(split, p.splits, kTileKeys, task.first_key, task.end_key);
      plan.AddEachBlock(task);
    }
  }

  AppendToCache(p, rotated, workers);
  if (p.append.pairs > 0) p.q = rotated;
  const Kernels& kernels = workers.kernels();
  plan.Run(workers,
           [&](const Task& task, float* scratch) { kernels.forward(p, task, partials, scratch); });
  if (p.splits > 1) MergePartials(p, partials, workers);
  if (p.probabilities.data == nullptr) return;
  ClearProbabilities(p, workers);
  plan.Run(workers,
           [&](const Task& task, float* scratch) { kernels.probabilities(p, task, scratch); });
}

// One task for a whole sequence and head takes five products. If that would leave threads idle, its
// queries' and its keys' gradients get small tasks of their own, which take seven for the same
// bits.
void RunBackward(const Problem& p, const Cpu& cpu) {
  const Workers workers(cpu);
  CheckIndices(p);
  Plan plan(p);
  double total = 0;
  for (int b = 0; b < p.sequences(); ++b) total += plan.Cost(WholeSequence(p, b)) * p.kv_heads;
  for (int b = 0; b < p.sequences(); ++b) {
    Task task = WholeSequence(p, b);
    const bool whole = 5 * plan.Cost(task) <= 7 * total / workers.threads();
    task.query_gradients = true;
    task.key_gradients = whole;
    if (whole) {
      plan.Add(task);
      continue;
    }
    plan.AddEachBlock(task);
    std::swap(task.query_gradients, task.key_gradients);
    AddEachRunOfKeys(p, task, plan);
  }
  plan.Run(workers,
           [&](const Task& task, float* scratch) { workers.kernels().backward(p, task, scratch); });
}

}  // namespace weft::attn
