#!/usr/bin/env bash
# Streams a reply with grpcurl, which learns the messages from the server.
#
#   examples/stream.sh 127.0.0.1:50051
set -euo pipefail

grpcurl -plaintext -d @ "${1:-127.0.0.1:50051}" weft.v1.InferenceService/GenerateStream <<'JSON'
{
  "chat": {"messages": [{"role": "user", "content": "Why is the sky blue?"}]},
  "max_tokens": 256,
  "sampling": {"temperature": 0}
}
JSON
