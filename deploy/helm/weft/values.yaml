image:
  # Required, unless the chart is a published one.
  repository: ""
  # By default the chart's appVersion, with -cpu after it for that device.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Give either name or volume.
model:
  # A hub name[:quantization][@revision]. Pin a commit, so that all replicas serve the same weights.
  name: ""
  # The hub's access token, for a gated model.
  tokenSecret: {name: "", key: token}
  # Any volume source, and the folder or GGUF file in it. Mark a claim read-only, or the kubelet
  # changes the group of its files: {persistentVolumeClaim: {claimName: models, readOnly: true}}.
  volume: {}
  path: ""
  # The name that clients see. By default the hub name, or the folder's.
  servedName: ""

# LoRA adapters. A request picks one by giving its name as the model.
adapters:
  # Those that every pod starts with: {name: sql, hubName: owner/name@revision}, or
  # {name: sql, path: a/folder/in/the/volume}.
  initial: []
  # Any volume source, as for the model.
  volume: {}
  # Lets clients load and unload the volume's adapters. A call changes only the pod that it reaches.
  allowChanges: false
  # The memory for those. By default a quarter of what the model leaves, up to 4096.
  memoryMiB: null

# Where downloads go. By default each pod has its own, which outlives a restart of its container.
# With a claim, all replicas share one download, which outlives them.
cache:
  # With no claim, a pod requests this much of its node's disk. Raise it for a larger model: GKE
  # Autopilot evicts a pod that uses more than it requested.
  ephemeralSize: 10Gi
  existingClaim: ""
  createClaim: false
  # Of the claim that createClaim makes.
  size: 100Gi
  storageClassName: ""
  accessMode: ReadWriteMany

# cuda or cpu. With cuda, a pod whose GPU is unusable fails. See values-cpu.yaml for the other.
device: cuda
# With cuda, each pod takes one of these.
gpuResource: nvidia.com/gpu
resources:
  requests: {cpu: "2", memory: 4Gi}

# Any other flag, such as ["--max-context=8192"], and any variable, such as HF_ENDPOINT.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Secrets are read again when they change, with no restart.
tls:
  # A kubernetes.io/tls Secret.
  secretName: ""
  # Authorities, one of which must have signed each client's certificate.
  clientCaSecret: {name: "", key: ca.crt}
# A key on each line.
apiKeysSecret: {name: "", key: keys}
# Web pages that may call the HTTP port, such as https://chat.example.com, or "*" for any.
allowedOrigins: []
# If any are given, the HTTP ports answer only to these names, the Services' names and IP addresses.
allowedHosts: []
# The chat page at / on the HTTP port.
page: true

# A span for each request, sent to an OpenTelemetry collector.
tracing:
  # Such as http://collector:4318 or grpc://collector:4317. Empty for no tracing.
  endpoint: ""
  # The share of requests to trace, among those whose caller has not decided in a traceparent.
  sampleRatio: 1
  # Headers for the collector, such as a key, as name=value with commas between several.
  headersSecret: {name: "", key: headers}

# "::" for an IPv6 cluster.
host: 0.0.0.0
ports: {grpc: 50051, http: 8000, admin: 9000}
service:
  type: ClusterIP
  annotations: {}
# Clients reconnect this often, and so find new replicas. 0 is never.
maxConnectionAgeSeconds: 300

# Ignored under an autoscaler.
replicas: 1
# A pod stops before its successor starts, so no GPU need be spare.
rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
# How long a pod may take to download and load the model.
startupTimeoutSeconds: 3600
# A stopping pod serves on for this long, while proxies learn of it, and then drains.
preStopSeconds: 10
drainTimeoutSeconds: 60
podDisruptionBudget: {enabled: true, maxUnavailable: 1}

runtimeClassName: ""
priorityClassName: ""
serviceAccountName: ""
nodeSelector: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
affinity: {}
topologySpreadConstraints: []
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

networkPolicy:
  enabled: false
  # Who may reach the gRPC and HTTP ports: by default, this namespace's pods.
  clients:
    - podSelector: {}
  # Who may reach the admin port: by default, any pod.
  monitors:
    - namespaceSelector: {}

metrics:
  # "vllm:" suits tools made for vLLM. Everything below follows it.
  prefix: weft_
  # The label matchers that find this release's series. By default, those of the ServiceMonitor.
  selector: ""
  # These two need the Prometheus Operator, which picks them by their labels.
  serviceMonitor: {enabled: false, interval: 15s, labels: {}}
  prometheusRule: {enabled: false, labels: {}, disabledAlerts: []}
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

autoscaling:
  # none; keda; or hpa, which needs an adapter that serves pods' metrics from Prometheus.
  kind: none
  minReplicas: 1
  maxReplicas: 4
  # Replicas are added while the mean of either count is above its target. The second keeps busy
  # replicas from being removed as soon as the queue is empty.
  waitingPerReplica: 4
  runningPerReplica: 128
  # For keda, such as http://prometheus-operated.monitoring:9090.
  prometheusAddress: ""
  # A replica takes minutes to start, so they are added with patience and removed with more.
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 30
      policies: [{type: Pods, value: 2, periodSeconds: 120}]
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{type: Pods, value: 1, periodSeconds: 300}]

# For the Gateway API Inference Extension. The endpoint picker is installed apart, and must be
# llm-d-router 0.10 or later to read the configuration that this makes.
inferencePool:
  enabled: false
  # The port that the gateway sends to: http or grpc.
  protocol: http
  endpointPicker: {name: "", port: 9002, failureMode: FailOpen}
