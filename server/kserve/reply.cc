#include "server/kserve/reply.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "server/json/writer.h"
#include "server/kserve/signature.h"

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

void ReplyFormatter::AddOutputs(const Chunk& chunk, int prompt_tokens,
                                inference::ModelInferResponse& response) {
  progress_.resize(options_.choices);
  std::vector<ChoiceDelta> deltas(options_.choices);
  for (int index = 0; index < options_.choices; ++index) deltas[index].index = index;
  size_t width = 0;
  for (const ChoiceDelta& delta : chunk.choices) {
    deltas[delta.index] = delta;
    width = std::max(width, delta.token_ids.size());
    progress_[delta.index].finish_reason = delta.finish_reason;
    for (const Logprob& token : delta.logprobs) progress_[delta.index].logprob += token.logprob;
  }

  for (const TensorSpec& spec : kOutputs) {
    const std::string name = spec.name;
    if (!options_.outputs.contains(name)) continue;
    auto& tensor = *response.add_outputs();
    std::string& raw = *response.add_raw_output_contents();
    tensor.set_name(name);
    tensor.set_datatype(spec.datatype);
    if (name == "num_input_tokens") {
      tensor.add_shape(1);
      AppendNumber<uint32_t>(prompt_tokens, raw);
      continue;
    }
    tensor.add_shape(options_.choices);
    if (spec.rank == 2) tensor.add_shape(width);
    for (const ChoiceDelta& delta : deltas) Append(name, delta, width, raw);
  }
}

void ReplyFormatter::Append(const std::string& output, const ChoiceDelta& delta, size_t width,
                            std::string& raw) const {
  const Progress& progress = progress_[delta.index];
  if (output == "text_output") return AppendText(options_.echo + delta.text, raw);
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
