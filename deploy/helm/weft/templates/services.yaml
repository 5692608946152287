{{- define "weft.servingPorts" -}}
- name: grpc
  port: {{ .Values.ports.grpc }}
  targetPort: grpc
  appProtocol: {{ if .Values.tls.secretName }}https{{ else }}kubernetes.io/h2c{{ end }}
- name: http
  port: {{ .Values.ports.http }}
  targetPort: http
  appProtocol: {{ if .Values.tls.secretName }}https{{ else }}http{{ end }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "weft.metadata" (list . "" dict) | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "weft.selectorLabels" . | nindent 4 }}
  ports:
    {{- include "weft.servingPorts" . | nindent 4 }}
---
# For clients that balance their own calls. Only this one has the admin port, which takes no key,
# since the other may face the world.
apiVersion: v1
kind: Service
metadata:
  {{- include "weft.metadata" (list . "-headless" (dict "app.kubernetes.io/component" "headless")) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "weft.selectorLabels" . | nindent 4 }}
  ports:
    {{- include "weft.servingPorts" . | nindent 4 }}
    - name: admin
      port: {{ .Values.ports.admin }}
      targetPort: admin
      appProtocol: http
