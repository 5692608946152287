#include "server/service/backlog.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

namespace weft {
namespace {

template <typename T>
void Append(std::vector<T>& to, std::vector<T>& from) {
  to.insert(to.end(), std::make_move_iterator(from.begin()), std::make_move_iterator(from.end()));
}

void Merge(Chunk& earlier, Chunk later) {
  Append(earlier.prompt_logprobs, later.prompt_logprobs);
  for (ChoiceDelta& delta : later.choices) {
    const auto choice =
        std::ranges::lower_bound(earlier.choices, delta.index, {}, &ChoiceDelta::index);
    if (choice == earlier.choices.end() || choice->index != delta.index) {
      earlier.choices.insert(choice, std::move(delta));
      continue;
    }
    choice->text += delta.text;
    Append(choice->token_ids, delta.token_ids);
    Append(choice->logprobs, delta.logprobs);
    choice->finish_reason = delta.finish_reason;
  }
  earlier.usage = later.usage;
}

size_t TokensIn(const Chunk& chunk) {
  size_t tokens = chunk.prompt_logprobs.size();
  for (const ChoiceDelta& choice : chunk.choices) tokens += choice.token_ids.size();
  return tokens;
}

}  // namespace

void Backlog::Push(Chunk chunk) {
  entries_ += TokensIn(chunk);
  for (const Logprob& entry : chunk.prompt_logprobs) entries_ += entry.top.size();
  for (const ChoiceDelta& choice : chunk.choices) {
    for (const Logprob& entry : choice.logprobs) entries_ += entry.top.size();
  }
  if (merged_) {
    Merge(*merged_, std::move(chunk));
  } else {
    merged_ = std::move(chunk);
  }
}

Chunk Backlog::Pop() {
  entries_ = 0;
  return std::exchange(merged_, std::nullopt).value_or(Chunk());
}

bool Backlog::full() const { return merged_ && TokensIn(*merged_) >= full_at_tokens_; }

}  // namespace weft
