{{- if .Values.cache.createClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "weft.metadata" (list . "-cache" dict) | nindent 2 }}
spec:
  accessModes: [{{ .Values.cache.accessMode }}]
  {{- with .Values.cache.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.cache.size }}}
{{- end }}
