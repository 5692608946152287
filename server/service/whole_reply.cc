#include "server/service/whole_reply.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace weft {
namespace {

template <typename T>
void Append(std::vector<T>& to, std::vector<T>& from) {
  to.insert(to.end(), std::make_move_iterator(from.begin()), std::make_move_iterator(from.end()));
}

size_t AlternativesIn(const std::vector<Logprob>& logprobs) {
  size_t count = 0;
  for (const Logprob& entry : logprobs) count += entry.top.size();
  return count;
}

}  // namespace

absl::Status WholeReply::Add(Chunk chunk) {
  if (chunk.provenance) joined_.provenance = std::move(chunk.provenance);
  joined_.usage = chunk.usage;
  for (auto& [prompt, logprobs] : chunk.prompt_logprobs) {
    entries_ += logprobs.size() + AlternativesIn(logprobs);
    Append(joined_.prompt_logprobs[prompt], logprobs);
  }
  for (ChoiceDelta& delta : chunk.choices) {
    entries_ += delta.token_ids.size() + AlternativesIn(delta.logprobs);
    const auto choice =
        std::ranges::lower_bound(joined_.choices, delta.index, {}, &ChoiceDelta::index);
    if (choice == joined_.choices.end() || choice->index != delta.index) {
      joined_.choices.insert(choice, std::move(delta));
      continue;
    }
    choice->events.Add(delta.events);
    Append(choice->token_ids, delta.token_ids);
    Append(choice->logprobs, delta.logprobs);
    choice->finish_reason = delta.finish_reason;
    choice->awaits_tool_results = delta.awaits_tool_results;
    choice->stop_string = std::move(delta.stop_string);
  }
  if (entries_ <= kMostWholeReplyEntries) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the reply has passed ", kMostWholeReplyEntries,
                   " tokens and alternatives; stream it, send fewer prompts, or lower n, "
                   "max_tokens or top_logprobs"));
}

Chunk WholeReply::Take() { return std::exchange(joined_, {}); }

}  // namespace weft
