version: v2
lint:
  use:
    - STANDARD
    - COMMENTS
  # Others fixed these protocols' names.
  ignore:
    - grpc
    - inference
    - otlp
breaking:
  use:
    - FILE
