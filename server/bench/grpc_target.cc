#include <utility>

#include "runtime/base/status.h"
#include "server/bench/target.h"
#include "server/grpc/client.h"

namespace weft::bench {
namespace {

v1::GenerateRequest ToProto(const Job& job) {
  v1::GenerateRequest request;
  if (const auto* ids = std::get_if<TokenIds>(&job.prompt)) {
    request.mutable_tokens()->mutable_ids()->Add(ids->begin(), ids->end());
  } else if (const auto* text = std::get_if<std::string>(&job.prompt)) {
    request.set_text(*text);
  } else {
    for (const ChatMessage& message : std::get<Chat>(job.prompt).messages) {
      v1::ChatMessage& turn = *request.mutable_chat()->add_messages();
      turn.set_role(message.role);
      turn.set_content(message.content);
    }
  }
  request.set_max_tokens(job.output_tokens);
  request.set_ignore_eos(true);
  request.set_cache_salt(job.cache_salt);
  request.mutable_sampling()->set_temperature(0);
  return request;
}

class Grpc final : public Target {
 public:
  explicit Grpc(Client client) : client_(std::move(client)) {}

  TargetInfo info() const override {
    const v1::GetModelResponse& model = client_.model();
    return {model.name(), model.weights(), model.device(), model.context_limit(),
            model.vocabulary_size()};
  }

  absl::StatusOr<Usage> Run(const Job& job, const std::function<void()>& on_tokens) override {
    WEFT_ASSIGN_OR_RETURN(const v1::Usage usage, client_.Stream(
                                                     ToProto(job),
                                                     [&](const v1::Choice& delta) {
                                                       if (!delta.token_ids().empty()) on_tokens();
                                                     },
                                                     job.stop));
    return Usage{usage.prompt_tokens(), usage.cached_tokens(), usage.completion_tokens()};
  }

 private:
  const Client client_;
};

}  // namespace

std::unique_ptr<Target> GrpcTarget(const Client& client) { return std::make_unique<Grpc>(client); }

}  // namespace weft::bench
