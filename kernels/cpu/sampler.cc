#include "kernels/cpu/sampler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>

namespace weft::cpu {
namespace {

constexpr float kFullWeight = 0x1p32f;
constexpr float kLowest = -std::numeric_limits<float>::infinity();
constexpr size_t kScratchRows = 4;

// Rises with the logit, and is the same for both zeros.
uint32_t RankOf(float logit) {
  const auto bits = std::bit_cast<uint32_t>(logit + 0.0f);
  return bits ^ (bits >> 31 != 0 ? 0xFFFFFFFFu : 0x80000000u);
}

// One row's logits, which hold no NaN, and a thread's scratch to search them with.
class Row {
 public:
  Row(const Kernels& kernels, int vocabulary, float* scratch)
      : kernels_(kernels),
        size_(vocabulary),
        logits_(scratch),
        weights_(logits_ + vocabulary),
        tokens_(reinterpret_cast<int32_t*>(weights_ + vocabulary)),
        undecided_(tokens_ + vocabulary) {}

  // `from` may be logits(), after a change to them.
  void Load(const float* from) { largest_ = kernels_.clean_logits(from, size_, logits_); }
  float* logits() const { return logits_; }
  float largest() const { return largest_; }

  double LogOfTotal() {
    // So large a full weight loses nothing to the floor.
    return std::log(kernels_.weigh(logits_, size_, largest_, 1, 0x1p80f, weights_) * 0x1p-80);
  }

  // Likeliest first; the lowest id among equals.
  std::span<const int32_t> Top(int count) {
    count = std::min(count, size_);
    if (count == 0) return {};
    Select(logits_, FloorOfTop(count));
    std::partial_sort(tokens_, tokens_ + count, tokens_ + kept_, [&](int32_t a, int32_t b) {
      return logits_[a] != logits_[b] ? logits_[a] > logits_[b] : a < b;
    });
    return {tokens_, tokens_ + count};
  }

  int32_t Draw(const Sampling& sampling, uint64_t draw) {
    if (sampling.temperature == 0) {
      Select(logits_, largest_);
      return tokens_[0];
    }
    const bool has_top_k = sampling.top_k > 0 && sampling.top_k < size_;
    if (has_top_k) {
      Select(logits_, FloorOfTop(sampling.top_k));
      KeepUntil(sampling.top_k, [](int32_t /*token*/) { return uint64_t{1}; });
    }
    double total =
        kernels_.weigh(logits_, size_, largest_, sampling.temperature, kFullWeight, weights_);
    const float least = std::clamp(sampling.min_p * kFullWeight, 1.0f, kFullWeight);
    if (has_top_k) {
      total = KeptWeight();
      KeepIf([&](int32_t token) { return weights_[token] >= least; });
    } else {
      // Lighter tokens than this weigh less, all together, than what top_p leaves out.
      Select(weights_, std::max<float>(least, (1 - sampling.top_p) * total / size_ / 2));
    }
    if (sampling.top_p < 1) {
      KeepUntil(static_cast<uint64_t>(std::max(1.0, std::ceil(sampling.top_p * total))),
                [&](int32_t token) { return WeightOf(token); });
    }

    const auto target = static_cast<uint64_t>(static_cast<__uint128_t>(draw) * KeptWeight() >> 64);
    const int32_t* token = tokens_;
    for (uint64_t running = WeightOf(*token); running <= target;) running += WeightOf(*++token);
    return *token;
  }

 private:
  uint64_t WeightOf(int32_t token) const { return static_cast<int64_t>(weights_[token]); }

  uint64_t KeptWeight() const {
    uint64_t total = 0;
    for (int i = 0; i < kept_; ++i) total += WeightOf(tokens_[i]);
    return total;
  }

  void Select(const float* values, float floor) {
    kept_ = kernels_.select(values, size_, floor, tokens_);
  }

  // With no branch, since about half may go.
  template <typename Keep>
  static int Filter(const int32_t* from, int count, int32_t* to, Keep keep) {
    int kept = 0;
    for (int i = 0; i < count; ++i) {
      const int32_t token = from[i];
      to[kept] = token;
      kept += keep(token);
    }
    return kept;
  }

  template <typename Keep>
  void KeepIf(Keep keep) {
    kept_ = Filter(tokens_, kept_, tokens_, keep);
  }

  // A value that at least `count` logits reach, and seldom many more: of the maxima of some
  // stretches of the row, the count-th largest. Overwrites the weights.
  float FloorOfTop(int count) {
    const int length = static_cast<int>(size_ / (int64_t{4} * count)) & -kernels_.lanes;
    if (length == 0) return kLowest;
    const int stretches = size_ / length;
    for (int64_t i = 0; i < stretches; ++i) {
      weights_[i] = kernels_.largest(logits_ + i * length, length);
    }
    std::nth_element(weights_, weights_ + count - 1, weights_ + stretches, std::greater());
    return weights_[count - 1];
  }

  // Keeps a token if the amounts of those with larger logits sum to less than `limit`. In place of
  // a sort, each round bins the undecided tokens and goes on with the bin where the limit falls.
  template <typename Amount>
  void KeepUntil(uint64_t limit, Amount amount) {
    constexpr int kBinBits = 10;
    const auto rank = [&](int32_t token) { return RankOf(logits_[token]); };
    const int32_t* tokens = tokens_;
    int count = kept_;
    uint32_t low = 0;
    uint32_t high = RankOf(largest_);
    while (low < high) {
      const int shift = std::max(0, static_cast<int>(std::bit_width(high - low)) - kBinBits);
      const auto bin_of = [&](int32_t token) { return (high - rank(token)) >> shift; };
      std::array<uint64_t, 1 << kBinBits> bins{};
      for (int i = 0; i < count; ++i) bins[bin_of(tokens[i])] += amount(tokens[i]);
      uint32_t bin = 0;
      while (bin < bins.size() && bins[bin] < limit) limit -= bins[bin++];
      if (bin == bins.size()) return;
      count = Filter(tokens, count, undecided_, [&](int32_t t) { return bin_of(t) == bin; });
      tokens = undecided_;
      low = high = rank(tokens[0]);
      for (int i = 1; i < count; ++i) {
        low = std::min(low, rank(tokens[i]));
        high = std::max(high, rank(tokens[i]));
      }
    }
    KeepIf([&](int32_t token) { return rank(token) >= low; });
  }

  const Kernels& kernels_;
  int size_;
  float* logits_;
  float* weights_;
  int32_t* tokens_;  // The kept ones, by rising id.
  int32_t* undecided_;
  int kept_ = 0;
  float largest_ = 0;
};

float Penalized(float logit, uint32_t mark, const Sampling& sampling) {
  logit = logit > 0 ? logit / sampling.repetition_penalty : logit * sampling.repetition_penalty;
  const auto count = static_cast<float>(mark >> 1);
  return count > 0 ? logit - (count * sampling.frequency_penalty + sampling.presence_penalty)
                   : logit;
}

void ApplyMask(std::span<const uint32_t> mask, std::span<float> logits) {
  for (size_t word = 0; word < mask.size(); ++word) {
    const auto part = logits.subspan(32 * word, std::min<size_t>(32, logits.size() - 32 * word));
    if (mask[word] == 0) {
      std::ranges::fill(part, kLowest);
      continue;
    }
    for (uint32_t banned = ~mask[word]; banned != 0; banned &= banned - 1) {
      if (const size_t bit = std::countr_zero(banned); bit < part.size()) part[bit] = kLowest;
    }
  }
}

}  // namespace

Sampler::Sampler(Machine& machine, const PipelineShape& shape)
    : machine_(machine), vocabulary_(shape.vocabulary), last_sampled_(shape.limits.slots()) {
  const size_t row_bytes = vocabulary_ * sizeof(float);
  scratch_ =
      machine.allocator.Sparse(kScratchRows * row_bytes * machine.pool.threads(), "sampling");
  history_memory_ = machine.allocator.Sparse(2 * row_bytes * shape.limits.sequences, "penalties");
  if (machine.failed()) return;
  for (size_t slot = 0; slot < shape.limits.sequences; ++slot) {
    histories_.push_back({history_memory_.as<uint32_t>() + 2 * slot * vocabulary_,
                          history_memory_.as<int32_t>() + (2 * slot + 1) * vocabulary_, 0});
  }
}

int32_t Sampler::last_sampled(int32_t slot) const {
  WEFT_CHECK(slot >= 0 && slot < std::ssize(last_sampled_));
  return last_sampled_[slot];
}

Sampler::History& Sampler::HistoryOf(int32_t slot) {
  WEFT_CHECK(slot >= 0 && slot < std::ssize(histories_));
  return histories_[slot];
}

void Sampler::Mark(History& history, int32_t token, bool is_output) const {
  WEFT_CHECK(token >= 0 && token < vocabulary_);
  uint32_t& mark = history.marks[token];
  if (mark == 0) history.marked[history.marked_count++] = token;
  mark = is_output ? mark + 2 : mark | 1;
}

void Sampler::ReplaceHistories(const Batch& batch) {
  for (const SlotHistory& sent : batch.slot_histories) {
    const int count = sent.prompt_tokens + sent.output_tokens;
    WEFT_CHECK(sent.first_token + count <= std::ssize(batch.history));
    History& history = HistoryOf(sent.slot);
    while (history.marked_count > 0) history.marks[history.marked[--history.marked_count]] = 0;
    for (int i = 0; i < count; ++i) {
      Mark(history, batch.history[sent.first_token + i], i >= sent.prompt_tokens);
    }
  }
}

void Sampler::Sample(const Batch& batch, Tensor logits, int first_sample,
                     std::span<SampleResult> results) {
  WEFT_CHECK(logits.columns == vocabulary_);
  WEFT_CHECK(first_sample >= 0 && first_sample + logits.rows <= std::ssize(batch.samples));
  machine_.pool.ForEach(logits.rows, [&](int i, int thread) {
    SampleOne(batch, batch.samples[first_sample + i], RowOf(logits, i), thread,
              results[first_sample + i]);
  });
}

void Sampler::SampleOne(const Batch& batch, const SampleRow& request, const float* raw, int thread,
                        SampleResult& result) {
  WEFT_CHECK(request.scored_token < vocabulary_ && request.top_logprobs <= kMaxTopLogprobs);
  const Sampling& sampling = request.sampling;
  const bool scores = request.scored_token != kNone;
  WEFT_CHECK(scores || (request.slot >= kNone && request.slot < std::ssize(last_sampled_)));
  int32_t unkept = 0;
  int32_t& sampled = scores || request.slot == kNone ? unkept : last_sampled_[request.slot];
  if (!machine_.kernels.are_finite(raw, vocabulary_)) {
    result = {.chosen = {.token = scores ? request.scored_token : 0}, .finite = false};
    sampled = 0;
    return;
  }
  Row row(machine_.kernels, vocabulary_,
          scratch_.as<float>() + kScratchRows * vocabulary_ * thread);
  row.Load(raw);

  const bool wants_logprobs = request.top_logprobs != kNone;
  const float largest = row.largest();
  const double log_total = wants_logprobs ? row.LogOfTotal() : 0;
  const auto describe = [&](int32_t token) {
    const double below = double{raw[token]} - largest;
    return TokenLogprob{token, wants_logprobs ? static_cast<float>(below - log_total) : 0};
  };
  result = {};
  if (wants_logprobs) {
    std::ranges::transform(row.Top(request.top_logprobs), result.top.begin(), describe);
  }
  const auto choose = [&](int32_t token) {
    result.chosen = describe(token);
    if (wants_logprobs) result.rank = machine_.kernels.rank(raw, vocabulary_, token);
  };
  if (scores) return choose(request.scored_token);

  float* logits = row.logits();
  for (const LogitBias& bias :
       std::span(batch.biases).subspan(request.first_bias, request.bias_count)) {
    WEFT_CHECK(bias.token >= 0 && bias.token < vocabulary_);
    logits[bias.token] += bias.bias;
  }
  const bool masked = request.mask != kNone;
  if (masked) {
    WEFT_CHECK(request.mask + MaskWords(vocabulary_) <= std::ssize(batch.masks));
    ApplyMask(std::span(batch.masks).subspan(request.mask, MaskWords(vocabulary_)),
              std::span(logits, vocabulary_));
  }
  if (sampling.has_penalties()) {
    const History& history = HistoryOf(request.slot);
    for (const int32_t token : std::span(history.marked, history.marked_count)) {
      logits[token] = Penalized(logits[token], history.marks[token], sampling);
    }
  }
  if (request.bias_count > 0 || masked || sampling.has_penalties()) row.Load(logits);

  sampled = row.Draw(sampling, request.draw);
  if (sampling.has_penalties()) Mark(HistoryOf(request.slot), sampled, true);
  choose(sampled);
}

}  // namespace weft::cpu
