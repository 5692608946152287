#include "server/grpc/call.h"

#include <chrono>

#include "grpc/grpc.h"
#include "runtime/base/utf8.h"
#include "server/service/retry_hint.h"

namespace weft {

std::string Metadata(const CallContext& context, const char* key) {
  const auto entry = context.client_metadata().find(key);
  if (entry == context.client_metadata().end()) return "";
  return {entry->second.data(), entry->second.size()};
}

grpc::Status Conclude(CallContext& context, const absl::Status& status) {
  if (absl::IsResourceExhausted(status)) {
    context.AddTrailingMetadata("grpc-retry-pushback-ms", std::to_string(RetryHint().count()));
  }
  // The message travels in a header, where a byte may take three, and clients drop a call whose
  // headers pass 8 KB.
  constexpr size_t kMaxMessageBytes = 2000;
  std::string message(status.message());
  if (message.size() > kMaxMessageBytes) {
    message = std::string(Utf8Prefix(message, kMaxMessageBytes)) + "...";
  }
  return {static_cast<grpc::StatusCode>(status.code()), message};  // Abseil's codes are gRPC's.
}

void BreakOff(CallContext& context, const absl::Status& reason) {
  grpc_call_cancel_with_status(context.c_call(), static_cast<grpc_status_code>(reason.code()),
                               std::string(reason.message()).c_str(), nullptr);
}

absl::Status WhyCancelled(const CallContext& context) {
  // A client hangs up at its own deadline, a little before the copy that it sent us.
  constexpr auto kSlack = std::chrono::milliseconds(50);
  const bool expired = std::chrono::system_clock::now() + kSlack >= context.deadline();
  return expired ? absl::DeadlineExceededError("the deadline has passed")
                 : absl::CancelledError("the call was cancelled");
}

grpc::ServerUnaryReactor* FinishNow(CallContext& context, const absl::Status& status) {
  grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
  reactor->Finish(Conclude(context, status));
  return reactor;
}

}  // namespace weft
