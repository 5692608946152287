version: v2
lint:
  use:
    - STANDARD
    - COMMENTS
  # gRPC fixed the health protocol's names.
  ignore:
    - grpc
breaking:
  use:
    - FILE
