# docker compose -f compose.yaml -f gpu.yaml up --build
services:
  weft:
    build:
      args: {DEVICE: cuda}
    environment:
      WEFT_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
