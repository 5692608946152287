# Weft on the CPU, Prometheus and Grafana, for one machine. Add gpu.yaml for a GPU.
name: weft

services:
  weft:
    build:
      context: ../..
      args: {DEVICE: cpu}
    command:
      - serve
      - ${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
      # The container listens on every address, so Weft cannot tell that only loopback reaches it.
      - --allowed-hosts=weft
      - --admin-port=9000
    environment:
      HF_TOKEN: ${HF_TOKEN:-}
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8000:8000"]
    volumes: ["models:/cache"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # More than the drain timeout.
    stop_grace_period: 70s

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/weft/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/weft.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/weft.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/weft.yaml:ro
      - ../helm/weft/files/dashboard.json:/etc/dashboards/weft.json:ro

volumes:
  models:
