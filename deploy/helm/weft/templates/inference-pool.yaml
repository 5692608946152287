{{- $pool := .Values.inferencePool }}
{{- $prefix := .Values.metrics.prefix }}
{{- $grpc := eq $pool.protocol "grpc" }}
{{- if $pool.enabled }}
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  {{- include "weft.metadata" (list . "" dict) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "weft.selectorLabels" . | nindent 6 }}
  targetPorts: [{number: {{ get .Values.ports $pool.protocol }}}]
  {{- if $grpc }}
  appProtocol: kubernetes.io/h2c
  {{- end }}
  endpointPickerRef:
    name: {{ quote $pool.endpointPicker.name }}
    port: {number: {{ $pool.endpointPicker.port }}}
    failureMode: {{ $pool.endpointPicker.failureMode }}
---
# The endpoint picker's --config-file: where Weft's metrics are, and what they are called.
# It needs llm-d-router 0.10 or later.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "weft.metadata" (list . "-picker" dict) | nindent 2 }}
data:
  config.yaml: |
    apiVersion: llm-d.ai/v1alpha1
    kind: EndpointPickerConfig
    plugins:
      - type: metrics-data-source
        parameters: {port: {{ .Values.ports.admin }}}
      - type: core-metrics-extractor
        parameters:
          engineConfigs:
            - name: weft
              queuedRequestsSpec: "{{ $prefix }}num_requests_waiting"
              runningRequestsSpec: "{{ $prefix }}num_requests_running"
              kvUsageSpec: "{{ $prefix }}kv_cache_usage_perc"
              cacheInfoSpec: "{{ $prefix }}cache_config_info"
      - type: queue-scorer
      - type: kv-cache-utilization-scorer
      - type: {{ ternary "passthrough-parser" "prefix-cache-scorer" $grpc }}
    {{- if $grpc }}
    requestHandler:
      parsers: [{pluginRef: passthrough-parser}]
    {{- end }}
    dataLayer:
      sources:
        - pluginRef: metrics-data-source
          extractors: [{pluginRef: core-metrics-extractor}]
    schedulingProfiles:
      - name: default
        plugins:
          - {pluginRef: queue-scorer, weight: 2}
          - {pluginRef: kv-cache-utilization-scorer, weight: 2}
          {{- if not $grpc }}
          - {pluginRef: prefix-cache-scorer, weight: 3}
          {{- end }}
{{- end }}
