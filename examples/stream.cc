// Streams a reply.
//
//   cmake --build build --target stream_example
//   build/stream_example "Why is the sky blue?" 127.0.0.1:50051
#include <iostream>

#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "weft/v1/inference.grpc.pb.h"

int main(int argc, char** argv) {
  if (argc < 2) {
    std::cerr << "usage: stream_example MESSAGE [ADDRESS]\n";
    return 2;
  }
  const auto stub = weft::v1::InferenceService::NewStub(grpc::CreateChannel(
      argc > 2 ? argv[2] : "127.0.0.1:50051", grpc::InsecureChannelCredentials()));

  weft::v1::GenerateRequest request;
  weft::v1::ChatMessage& message = *request.mutable_chat()->add_messages();
  message.set_role("user");
  message.set_content(argv[1]);
  request.set_max_tokens(256);
  request.mutable_sampling()->set_temperature(0);

  grpc::ClientContext context;
  const auto reader = stub->GenerateStream(&context, request);
  for (weft::v1::GenerateResponse chunk; reader->Read(&chunk);) {
    for (const weft::v1::Choice& choice : chunk.choices()) std::cout << choice.text() << std::flush;
  }
  std::cout << '\n';

  const grpc::Status status = reader->Finish();
  if (!status.ok()) std::cerr << status.error_message() << '\n';
  return status.ok() ? 0 : 1;
}
