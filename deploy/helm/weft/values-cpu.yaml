device: cpu
# Weft takes its threads from the CPU limit, and sizes its KV cache within the memory limit.
resources:
  requests: {cpu: "4", memory: 8Gi}
  limits: {cpu: "4", memory: 8Gi}
tolerations: []
rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
autoscaling:
  runningPerReplica: 16
