{{- $scaling := .Values.autoscaling }}
{{- $targets := dict "waiting" $scaling.waitingPerReplica "running" $scaling.runningPerReplica }}
{{- if eq $scaling.kind "keda" }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "weft.metadata" (list . "" dict) | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ include "weft.name" . }}}
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $scaling.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: {{ toJson $scaling.behavior }}
  triggers:
    {{- range $state, $target := $targets }}
    - type: prometheus
      name: {{ $state }}
      metricType: AverageValue
      metadata:
        serverAddress: {{ quote $scaling.prometheusAddress }}
        query: {{ printf "sum(avg_over_time(%snum_requests_%s{%s}[1m]))" $.Values.metrics.prefix $state (include "weft.metricsSelector" $) | quote }}
        threshold: {{ quote $target }}
    {{- end }}
{{- else if eq $scaling.kind "hpa" }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "weft.metadata" (list . "" dict) | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "weft.name" . }}}
  minReplicas: {{ $scaling.minReplicas }}
  maxReplicas: {{ $scaling.maxReplicas }}
  behavior: {{ toJson $scaling.behavior }}
  metrics:
    {{- range $state, $target := $targets }}
    - type: Pods
      pods:
        metric: {name: "{{ $.Values.metrics.prefix }}num_requests_{{ $state }}"}
        target: {type: AverageValue, averageValue: {{ quote $target }}}
    {{- end }}
{{- end }}
