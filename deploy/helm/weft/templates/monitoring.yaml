{{- $metrics := .Values.metrics }}
{{- if $metrics.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "weft.metadata" (list . "" $metrics.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "weft.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: headless
  endpoints:
    - port: admin
      interval: {{ $metrics.serviceMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "weft.name" . }}}
{{- end }}

{{- if $metrics.prometheusRule.enabled }}
{{- $group := first (.Files.Get "files/alerts.yaml" | replace "weft_" $metrics.prefix | fromYaml).groups }}
{{- $rules := list }}
{{- $unknown := $metrics.prometheusRule.disabledAlerts }}
{{- range $group.rules }}
{{- if has .alert $unknown }}
{{- $unknown = without $unknown .alert }}
{{- else }}
{{- $rules = append $rules (set . "expr" (replace `job="weft"` (include "weft.metricsSelector" $) .expr)) }}
{{- end }}
{{- end }}
{{- with $unknown }}
{{- fail (printf "metrics.prometheusRule.disabledAlerts has %s, which is no alert" (first .)) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "weft.metadata" (list . "" $metrics.prometheusRule.labels) | nindent 2 }}
spec:
  groups:
    - name: {{ include "weft.name" . }}
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}

{{- if $metrics.dashboard.enabled }}
{{- $id := printf "%s/%s" .Release.Namespace (include "weft.name" .) }}
{{- $dashboard := .Files.Get "files/dashboard.json" | replace "weft_" $metrics.prefix | fromJson }}
{{- /* Each release has its own, since Grafana refuses two with one uid or title. */}}
{{- $_ := set $dashboard "uid" (printf "weft-%s" (sha256sum $id | trunc 12)) }}
{{- $_ := set $dashboard "title" (printf "Weft (%s)" $id) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "weft.metadata" (list . "-dashboard" $metrics.dashboard.labels) | nindent 2 }}
data:
  {{ $dashboard.uid }}.json: {{ toRawJson $dashboard | quote }}
{{- end }}
