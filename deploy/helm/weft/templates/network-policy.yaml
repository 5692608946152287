{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "weft.metadata" (list . "" dict) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "weft.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson .Values.networkPolicy.clients }}
      ports: [{port: {{ .Values.ports.grpc }}}, {port: {{ .Values.ports.http }}}]
    - from: {{ toJson .Values.networkPolicy.monitors }}
      ports: [{port: {{ .Values.ports.admin }}}]
{{- end }}
