#pragma once

#include <optional>
#include <utility>

#include "weft/v1/inference.pb.h"

namespace weft {

// Follows a stream of one choice, and always holds the request that asks for exactly the rest.
class ResumePoint {
 public:
  explicit ResumePoint(v1::GenerateRequest request) : request_(std::move(request)) {}

  void Advance(const v1::GenerateResponse& chunk) {
    if (chunk.has_seed()) {
      request_.set_request_id(chunk.request_id());
      request_.mutable_sampling()->set_seed(chunk.seed());
      request_.set_template_time(chunk.template_time());
      request_.set_expected_fingerprint(chunk.fingerprint());
    }
    for (const v1::Choice& delta : chunk.choices()) {
      request_.mutable_resume_token_ids()->MergeFrom(delta.token_ids());
    }
    if (chunk.has_usage()) usage_ = chunk.usage();
  }

  const v1::GenerateRequest& request() const { return request_; }
  int tokens() const { return request_.resume_token_ids_size(); }
  // Set once the reply is whole.
  const std::optional<v1::Usage>& usage() const { return usage_; }

 private:
  v1::GenerateRequest request_;
  std::optional<v1::Usage> usage_;
};

}  // namespace weft
