#include "tests/runtime/model/expected.h"

#include <fstream>

#include "nlohmann/json.hpp"

namespace weft {

Expected ReadExpected(const std::filesystem::path& folder, const char* scored) {
  nlohmann::json json = nlohmann::json::parse(std::ifstream(folder / "expected.json"));
  Expected expected;
  if (json.contains(scored)) {
    json[scored].at("token_ids").get_to(expected.text);
    json[scored].at("logprobs").get_to(expected.logprobs);
    json[scored].at("top_logprobs").get_to(expected.top_logprobs);
  } else {
    json["perplexity"].at("token_ids").get_to(expected.text);
    json["perplexity"].at("window").get_to(expected.window);
    json["perplexity"].at("value").get_to(expected.perplexity);
  }
  for (const nlohmann::json& reply : json["greedy"]) {
    expected.greedy.push_back({reply.at("prompt_ids"), reply.at("token_ids")});
  }
  return expected;
}

}  // namespace weft
