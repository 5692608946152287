{{/* Leaves room for the longest suffix, -dashboard, in a 63-character name. */}}
{{- define "weft.name" -}}
{{- $name := ternary .Release.Name (printf "%s-weft" .Release.Name) (contains "weft" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "weft.selectorLabels" -}}
app.kubernetes.io/name: weft
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root, a suffix for the name, and more labels. */}}
{{- define "weft.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "weft.name" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "weft.selectorLabels" $root | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  {{- with index . 2 }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "weft.image" -}}
{{- $suffix := ternary "-cpu" "" (eq .Values.device "cpu") -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default (print .Chart.AppVersion $suffix) }}
{{- end }}

{{- define "weft.cacheClaim" -}}
{{- if .Values.cache.createClaim }}{{ include "weft.name" . }}-cache{{ end -}}
{{- .Values.cache.existingClaim -}}
{{- end }}

{{- define "weft.metricsSelector" -}}
{{- $scraped := printf "namespace=%q, job=%q" .Release.Namespace (include "weft.name" .) -}}
{{- .Values.metrics.selector | default $scraped -}}
{{- end }}

{{/* The user's names, and those that the two Services have in the cluster. */}}
{{- define "weft.allowedHosts" -}}
{{- $hosts := .Values.allowedHosts -}}
{{- $namespace := .Release.Namespace -}}
{{- if $hosts -}}
{{- range $service := list (include "weft.name" .) (print (include "weft.name" .) "-headless") -}}
{{- $full := printf "%s.%s.svc" $service $namespace -}}
{{- $hosts = concat $hosts (list $service (print $service "." $namespace) $full (print $full ".cluster.local")) -}}
{{- end -}}
{{- end -}}
{{- join "," $hosts -}}
{{- end }}

{{/* The flags that the chart sets, each with the value that it comes from. */}}
{{- define "weft.flags" -}}
{{- $v := .Values -}}
- [--device, device, {{ $v.device }}]
- [--host, host, {{ $v.host | quote }}]
- [--grpc-port, ports.grpc, "{{ $v.ports.grpc }}"]
- [--http-port, ports.http, "{{ $v.ports.http }}"]
- [--admin-port, ports.admin, "{{ $v.ports.admin }}"]
- [--drain-timeout, drainTimeoutSeconds, "{{ $v.drainTimeoutSeconds }}"]
- [--max-connection-age, maxConnectionAgeSeconds, "{{ $v.maxConnectionAgeSeconds | default "" }}"]
- [--metrics-prefix, metrics.prefix, {{ $v.metrics.prefix | quote }}]
- [--served-name, model.servedName, {{ $v.model.servedName | quote }}]
- [--lora, adapters.initial, ""]
- [--lora-folder, adapters.allowChanges, "{{ if $v.adapters.allowChanges }}/adapters{{ end }}"]
- [--lora-memory, adapters.memoryMiB, "{{ with $v.adapters.memoryMiB }}{{ int64 . }}{{ end }}"]
- [--page, page, "{{ if not $v.page }}off{{ end }}"]
- [--otlp-traces-endpoint, tracing.endpoint, {{ $v.tracing.endpoint | quote }}]
- [--tls-cert, tls.secretName, "{{ if $v.tls.secretName }}/secrets/tls/tls.crt{{ end }}"]
- [--tls-key, tls.secretName, "{{ if $v.tls.secretName }}/secrets/tls/tls.key{{ end }}"]
- [--tls-client-ca, tls.clientCaSecret, "{{ if $v.tls.clientCaSecret.name }}/secrets/client-ca/{{ $v.tls.clientCaSecret.key }}{{ end }}"]
- [--api-keys, apiKeysSecret, "{{ if $v.apiKeysSecret.name }}/secrets/api-keys/{{ $v.apiKeysSecret.key }}{{ end }}"]
- [--allowed-origins, allowedOrigins, {{ join "," $v.allowedOrigins | quote }}]
- [--allowed-hosts, allowedHosts, {{ include "weft.allowedHosts" . | quote }}]
{{- end }}

{{- define "weft.args" -}}
- serve
- {{ .Values.model.name | default (clean (print "/model/" .Values.model.path)) | quote }}
{{- range include "weft.flags" . | fromYamlArray }}
{{- if last . }}
- {{ printf "%s=%s" (first .) (last .) | quote }}
{{- end }}
{{- end }}
{{- range .Values.adapters.initial }}
- {{ printf "--lora=%s=%s" .name (.hubName | default (clean (print "/adapters/" .path))) | quote }}
{{- end }}
{{- range .Values.extraArgs }}
{{- /* A number in a values file arrives as a float, which would print as 1e+06. */}}
- {{ ternary . (int64 .) (kindIs "string" .) | quote }}
{{- end }}
{{- end }}
