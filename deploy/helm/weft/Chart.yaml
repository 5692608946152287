apiVersion: v2
name: weft
description: An inference server for quantized language models, over gRPC and HTTP
type: application
version: 0.1.0
appVersion: 0.1.0
# For the sleep action of preStop.
kubeVersion: ">=1.30.0-0"
keywords: [inference, llm, grpc]
