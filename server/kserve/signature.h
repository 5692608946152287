// The model's tensors, as metadata and configuration give them: those of Triton's vLLM back end,
// and token_ids.
#pragma once

#include <string>

#include "absl/status/status.h"

namespace weft::kserve {

struct TensorSpec {
  const char* name;
  const char* datatype;
  int rank = 1;
};

// Only the first is required, and only it may have several elements.
inline constexpr TensorSpec kInputs[] = {{"text_input", "BYTES"},
                                         {"stream", "BOOL"},
                                         {"sampling_parameters", "BYTES"},
                                         {"exclude_input_in_output", "BOOL"},
                                         {"return_finish_reason", "BOOL"},
                                         {"return_cumulative_logprob", "BOOL"},
                                         {"return_logprobs", "BOOL"},
                                         {"return_num_input_tokens", "BOOL"},
                                         {"return_num_output_tokens", "BOOL"},
                                         {"return_token_ids", "BOOL"}};

// All but the first come only if the input return_NAME is true.
inline constexpr TensorSpec kOutputs[] = {
    {"text_output", "BYTES"}, {"finish_reason", "BYTES"},     {"cumulative_logprob", "FP32"},
    {"logprobs", "BYTES"},    {"num_input_tokens", "UINT32"}, {"num_output_tokens", "UINT32"},
    {"token_ids", "INT32", 2}};

// TensorRT-LLM's, which say whose choice a reply holds. They come only if a request names them, and
// the metadata does not list them.
inline constexpr TensorSpec kIndexOutputs[] = {{"batch_index", "INT32", 2},
                                               {"sequence_index", "INT32", 2}};

inline constexpr char kModelVersion[] = "1";

inline absl::Status CheckVersion(const std::string& version) {
  if (version.empty() || version == kModelVersion) return absl::OkStatus();
  return absl::NotFoundError("the model has only version 1");
}

}  // namespace weft::kserve
