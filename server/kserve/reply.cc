#include "server/kserve/reply.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "server/json/writer.h"

namespace weft::kserve {
namespace {

template <typename T>
void AppendNumber(T number, std::string& raw) {
  raw.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void AppendText(const std::string& text, std::string& raw) {
  AppendNumber<uint32_t>(text.size(), raw);
  raw += text;
}

// Python's spelling, as the vLLM back end sends it.
const char* FinishText(FinishReason reason) {
  if (reason == FinishReason::kNotFinished) return "None";
  return reason == FinishReason::kStop ? "stop" : "length";
}

// For each position, by token id: the likeliest tokens and the chosen one.
Json ToJson(const std::vector<Logprob>& positions) {
  Json list = Json::List();
  for (const Logprob& chosen : positions) {
    Json tokens = Json::Object();
    const auto add = [&tokens](const Logprob& token, std::optional<int> rank) {
      tokens.Add(std::to_string(token.token_id), Json::Object()
                                                     .Add("logprob", token.logprob)
                                                     .Add("rank", rank)
                                                     .Add("decoded_token", token.bytes));
    };
    int rank = 0;
    for (const Logprob& token : chosen.top) add(token, ++rank);
    if (std::ranges::count(chosen.top, chosen.token_id, &Logprob::token_id) == 0) add(chosen, {});
    list.Add(tokens);
  }
  return list;
}

}  // namespace

ReplyFormatter::ReplyFormatter(ReplyOptions options, std::span<const TokenIds> prompts)
    : options_(std::move(options)), progress_(prompts.size() * options_.n) {
  for (const TokenIds& prompt : prompts) prompt_tokens_.push_back(prompt.size());
}

void ReplyFormatter::AddOutputs(const Chunk& chunk, inference::ModelInferResponse& response) {
  std::vector<ChoiceDelta> rows(progress_.size());
  for (int index = 0; index < std::ssize(rows); ++index) rows[index].index = index;
  for (const ChoiceDelta& delta : chunk.choices) rows[delta.index] = delta;
  AddRows(rows, response);
}

void ReplyFormatter::AddOutputs(const ChoiceDelta& delta, inference::ModelInferResponse& response) {
  AddRows({&delta, 1}, response);
}

void ReplyFormatter::AddRows(std::span<const ChoiceDelta> rows,
                             inference::ModelInferResponse& response) {
  for (const ChoiceDelta& delta : rows) {
    Progress& progress = progress_[delta.index];
    if (delta.finish_reason != FinishReason::kNotFinished)
      progress.finish_reason = delta.finish_reason;
    for (const Logprob& token : delta.logprobs) progress.logprob += token.logprob;
  }
  for (const TensorSpec& spec : kOutputs) AddOutput(spec, rows, response);
  for (const TensorSpec& spec : kIndexOutputs) AddOutput(spec, rows, response);
}

void ReplyFormatter::AddOutput(const TensorSpec& spec, std::span<const ChoiceDelta> rows,
                               inference::ModelInferResponse& response) const {
  const std::string name = spec.name;
  if (!options_.outputs.contains(name)) return;
  auto& tensor = *response.add_outputs();
  std::string& raw = *response.add_raw_output_contents();
  tensor.set_name(name);
  tensor.set_datatype(spec.datatype);
  if (name == "num_input_tokens") {  // Once for each prompt.
    const int first = rows.front().index / options_.n;
    const int last = rows.back().index / options_.n;
    tensor.add_shape(last - first + 1);
    for (int prompt = first; prompt <= last; ++prompt) {
      AppendNumber<uint32_t>(prompt_tokens_[prompt], raw);
    }
    return;
  }
  size_t width = 0;
  for (const ChoiceDelta& delta : rows) width = std::max(width, delta.token_ids.size());
  tensor.add_shape(std::ssize(rows));
  if (spec.rank == 2) tensor.add_shape(name == "token_ids" ? width : 1);
  for (const ChoiceDelta& delta : rows) Append(name, delta, width, raw);
}

void ReplyFormatter::Append(const std::string& output, const ChoiceDelta& delta, size_t width,
                            std::string& raw) const {
  const Progress& progress = progress_[delta.index];
  const int prompt = delta.index / options_.n;
  if (output == "text_output")
    return AppendText(options_.echoes[prompt] + delta.events.text(), raw);
  if (output == "batch_index") return AppendNumber<int32_t>(prompt, raw);
  if (output == "sequence_index") return AppendNumber<int32_t>(delta.index % options_.n, raw);
  if (output == "finish_reason") return AppendText(FinishText(progress.finish_reason), raw);
  if (output == "cumulative_logprob") return AppendNumber<float>(progress.logprob, raw);
  if (output == "num_output_tokens") return AppendNumber<uint32_t>(delta.token_ids.size(), raw);
  if (output == "logprobs") {
    return AppendText((options_.logprobs ? ToJson(delta.logprobs) : Json()).text(), raw);
  }
  for (size_t at = 0; at < width; ++at) {
    AppendNumber<int32_t>(at < delta.token_ids.size() ? delta.token_ids[at] : -1, raw);
  }
}

}  // namespace weft::kserve
