#include "runtime/generator/proof.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "absl/strings/str_format.h"

namespace weft {
namespace {

std::vector<int32_t> RandomText(int tokens, int vocabulary, unsigned seed) {
  std::minstd_rand random(seed);
  std::vector<int32_t> text(tokens);
  for (int32_t& token : text) token = static_cast<int32_t>(random() % vocabulary);
  return text;
}

// Of every table, and of a state.
int PagesOfText(const CacheLayout& layout, int tokens) {
  return CeilDiv(tokens, kPageTokens) * static_cast<int>(layout.tables.size()) + layout.state_pages;
}

// `pages` has the state's, and then an equal share for each table. A table names only the pages
// that its window reaches.
void AddPages(const CacheLayout& layout, int begin, int end, std::span<const int32_t> pages,
              Batch& batch) {
  if (layout.state_pages > 0) {
    const auto state = static_cast<int32_t>(batch.state_pages.size());
    batch.state_pages.insert(batch.state_pages.end(), pages.begin(),
                             pages.begin() + layout.state_pages);
    batch.states.push_back(
        {.from = begin == 0 ? kNone : state, .stores = {{{state, end - begin}}}});
  }
  batch.tables = static_cast<int>(layout.tables.size());
  auto table = pages.begin() + layout.state_pages;
  const auto share = (pages.end() - table) / batch.tables;
  for (const int window : layout.tables) {
    const int first = std::max(0, begin / kPageTokens - PagesBehind(window));
    batch.first_pages.push_back(first);
    batch.pages.insert(batch.pages.end(), table + first, table + CeilDiv(end, kPageTokens));
    batch.cu_pages.push_back(static_cast<int32_t>(batch.pages.size()));
    table += share;
  }
}

// Adds a sequence that has positions [begin, end) of `text`, each scoring the token after it.
void AddChunk(const CacheLayout& layout, std::span<const int32_t> text, int begin, int end,
              std::span<const int32_t> pages, Batch& batch) {
  for (int position = begin; position < end; ++position) {
    batch.samples.push_back({.row = static_cast<int32_t>(batch.tokens.size()),
                             .slot = kNone,
                             .scored_token = text[position + 1],
                             .top_logprobs = 1});
    batch.tokens.push_back(text[position]);
    batch.positions.push_back(position);
  }
  batch.cu_seqlens.push_back(static_cast<int32_t>(batch.tokens.size()));
  AddPages(layout, begin, end, pages, batch);
}

// Empty if the back end has failed.
std::span<const SampleResult> Run(Pipeline& pipeline, const Batch& batch) {
  pipeline.Submit(batch);
  return pipeline.Wait().value_or(std::span<const SampleResult>());
}

// A logprob depends on every logit of its row.
bool HaveSameBits(const SampleResult& a, const SampleResult& b) {
  if (!a.finite || !b.finite) return a.finite == b.finite;
  const auto bits = [](TokenLogprob entry) { return std::bit_cast<uint64_t>(entry); };
  return bits(a.chosen) == bits(b.chosen) && bits(a.top[0]) == bits(b.top[0]);
}

std::string Describe(const SampleResult& result) {
  if (!result.finite) return "logits that are not finite";
  return absl::StrFormat("the logprobs %.9g and %.9g", result.chosen.logprob,
                         result.top[0].logprob);
}

}  // namespace

int MostProofTokens(const CacheLayout& layout, int pages) {
  return (pages - layout.state_pages) / static_cast<int>(layout.tables.size()) * kPageTokens;
}

std::optional<std::string> FindMismatch(Pipeline& pipeline, const ProofShape& shape) {
  const CacheLayout& layout = shape.layout;
  const int tokens = shape.tokens;
  const std::vector<int32_t> text = RandomText(tokens + 1, shape.vocabulary, shape.seed);
  std::vector<int32_t> pages(PagesOfText(layout, tokens));

  std::iota(pages.begin(), pages.end(), 0);
  std::vector<SampleResult> prefilled;
  for (int begin = 0; begin < tokens; begin += shape.limits.tokens) {
    Batch batch;
    AddChunk(layout, text, begin, std::min(tokens, begin + shape.limits.tokens), pages, batch);
    const std::span<const SampleResult> results = Run(pipeline, batch);
    if (results.empty()) return std::nullopt;
    prefilled.insert(prefilled.end(), results.begin(), results.end());
  }

  // Kernels that do nothing, or that spoil everything, would otherwise agree with themselves.
  if (std::ranges::none_of(prefilled, &SampleResult::finite)) {
    return "no position of a prefill gave finite logits";
  }

  // From the pool's far end backwards, so that the keys above cannot stand in for a missing write.
  const int spare_pages = shape.pages - static_cast<int>(pages.size());
  std::iota(pages.rbegin(), pages.rend(), spare_pages);
  for (int begin = 0, end = 0; begin < tokens; begin = end) {
    end = begin + std::min(CeilDiv(tokens - begin, 2), shape.limits.tokens);
    Batch batch;
    AddChunk(layout, text, begin, end, pages, batch);
    if (end == tokens) {
      // The last step is a busy server's: other sequences start the same text beside this one.
      const int each = PagesOfText(layout, 1);
      const int others = std::min({tokens / 2, shape.limits.sequences - 1, spare_pages / each});
      std::vector<int32_t> own(each);
      for (int other = 0; other < others; ++other) {
        std::iota(own.begin(), own.end(), other * each);
        AddChunk(layout, text, 0, 1, own, batch);
      }
    }
    const std::span<const SampleResult> results = Run(pipeline, batch);
    for (size_t row = 0; row < results.size(); ++row) {
      const int position = batch.positions[row];
      if (HaveSameBits(results[row], prefilled[position])) continue;
      return absl::StrFormat(
          "position %d gave %s in a prefill of %d tokens, but %s in a step of %d", position,
          Describe(prefilled[position]), tokens, Describe(results[row]), results.size());
    }
  }
  return std::nullopt;
}

}  // namespace weft
