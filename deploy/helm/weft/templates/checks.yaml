{{- /* What the schema cannot say, or would say badly. This file renders nothing. */ -}}
{{- $v := .Values }}
{{- $scaled := ne $v.autoscaling.kind "none" }}

{{- if not $v.image.repository }}
{{- fail "set image.repository to where you have pushed Weft's image" }}
{{- end }}
{{- if eq (empty $v.model.name) (empty $v.model.volume) }}
{{- fail "set exactly one of model.name, for a model on the hub, and model.volume" }}
{{- end }}
{{- if and $v.model.path (not $v.model.volume) }}
{{- fail "model.path is a folder in model.volume, which is not set" }}
{{- end }}
{{- range $v.adapters.initial }}
{{- if eq (empty .hubName) (empty .path) }}
{{- fail (printf "give the adapter %s exactly one of hubName and path" .name) }}
{{- end }}
{{- if and .path (not $v.adapters.volume) }}
{{- fail (printf "the path of the adapter %s is a folder in adapters.volume, which is not set" .name) }}
{{- end }}
{{- end }}
{{- if and $v.adapters.allowChanges (not $v.adapters.volume) }}
{{- fail "adapters.allowChanges needs adapters.volume" }}
{{- end }}
{{- if and $v.adapters.memoryMiB (not $v.adapters.allowChanges) }}
{{- fail "adapters.memoryMiB needs adapters.allowChanges" }}
{{- end }}
{{- if and $v.cache.createClaim $v.cache.existingClaim }}
{{- fail "set only one of cache.createClaim and cache.existingClaim" }}
{{- end }}
{{- if and $v.cache.createClaim (eq $v.cache.accessMode "ReadWriteOnce") }}
{{- if or $scaled (gt (int $v.replicas) 1) (ne (toString $v.rollingUpdate.maxSurge) "0") }}
{{- fail "cache.accessMode ReadWriteOnce takes one replica, no autoscaler and rollingUpdate.maxSurge 0" }}
{{- end }}
{{- end }}
{{- if and $v.tls.clientCaSecret.name (not $v.tls.secretName) }}
{{- fail "tls.clientCaSecret needs tls.secretName" }}
{{- end }}
{{- if ne (values $v.ports | toStrings | uniq | len) 3 }}
{{- fail "ports.grpc, ports.http and ports.admin must differ" }}
{{- end }}

{{- if and $scaled (gt (int $v.autoscaling.minReplicas) (int $v.autoscaling.maxReplicas)) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
{{- end }}
{{- if and (eq $v.autoscaling.kind "keda") (not $v.autoscaling.prometheusAddress) }}
{{- fail "autoscaling.kind keda needs autoscaling.prometheusAddress" }}
{{- end }}
{{- if or (eq $v.autoscaling.kind "keda") $v.metrics.prometheusRule.enabled }}
{{- if not (or $v.metrics.serviceMonitor.enabled $v.metrics.selector) }}
{{- fail "KEDA and the alerts must find this release's series: set metrics.serviceMonitor.enabled, or metrics.selector" }}
{{- end }}
{{- end }}
{{- if and $v.inferencePool.enabled (not $v.inferencePool.endpointPicker.name) }}
{{- fail "set inferencePool.endpointPicker.name to the Service of the endpoint picker" }}
{{- end }}
{{- if and $v.inferencePool.enabled $v.tls.secretName }}
{{- fail "an InferencePool's back ends are plaintext: end TLS at the gateway, and unset tls.secretName" }}
{{- end }}

{{- range $flag := include "weft.flags" . | fromYamlArray }}
{{- range $v.extraArgs }}
{{- if eq (toString . | splitList "=" | first) (first $flag) }}
{{- fail (printf "extraArgs has %s; set %s instead" (first $flag) (index $flag 1)) }}
{{- end }}
{{- end }}
{{- end }}
