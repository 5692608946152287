{{- $v := .Values }}
{{- $secrets := dict "tls" $v.tls.secretName "client-ca" $v.tls.clientCaSecret.name "api-keys" $v.apiKeysSecret.name }}
{{- $resources := deepCopy ($v.resources | default dict) }}
{{- if eq $v.device "cuda" }}
{{- $resources = merge $resources (dict "limits" (dict $v.gpuResource 1)) }}
{{- end }}
{{- /* A download counts as ephemeral storage. If only a limit is set, Kubernetes requests that. */}}
{{- $downloads := and $v.model.name (not (include "weft.cacheClaim" .)) }}
{{- if and $downloads (not (hasKey ($resources.limits | default dict) "ephemeral-storage")) }}
{{- $resources = merge $resources (dict "requests" (dict "ephemeral-storage" $v.cache.ephemeralSize)) }}
{{- end }}
{{- /* After a drain, the server exits within about 6 seconds, whatever is stuck. */}}
{{- $grace := add $v.preStopSeconds $v.drainTimeoutSeconds 10 }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "weft.metadata" (list . "" dict) | nindent 2 }}
spec:
  {{- if eq $v.autoscaling.kind "none" }}
  replicas: {{ $v.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {{ toJson $v.rollingUpdate }}
  # Time for clients to find a new pod before the next old one stops.
  minReadySeconds: 10
  progressDeadlineSeconds: {{ add $v.startupTimeoutSeconds $grace 600 }}
  selector:
    matchLabels:
      {{- include "weft.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "weft.selectorLabels" . | nindent 8 }}
        {{- if $v.inferencePool.enabled }}
        llm-d.ai/engine-type: weft
        {{- end }}
        {{- with $v.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $v.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      # The variables of a Service called weft would start with WEFT_, as those of flags do.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ $grace }}
      securityContext: {{ toJson $v.podSecurityContext }}
      {{- range $field := list "imagePullSecrets" "runtimeClassName" "priorityClassName" "serviceAccountName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
      {{- with get $v $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: weft
          image: {{ include "weft.image" . | quote }}
          imagePullPolicy: {{ $v.image.pullPolicy }}
          args:
            {{- include "weft.args" . | nindent 12 }}
          env:
            - {name: HF_HOME, value: /cache}
            {{- with $v.model.tokenSecret.name }}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {{ toJson $v.model.tokenSecret }}
            {{- end }}
            {{- if $v.tracing.endpoint }}
            - {name: OTEL_SERVICE_NAME, value: {{ include "weft.name" . | quote }}}
            - {name: OTEL_TRACES_SAMPLER, value: parentbased_traceidratio}
            - {name: OTEL_TRACES_SAMPLER_ARG, value: {{ $v.tracing.sampleRatio | quote }}}
            {{- with $v.tracing.headersSecret.name }}
            - name: OTEL_EXPORTER_OTLP_TRACES_HEADERS
              valueFrom:
                secretKeyRef: {{ toJson $v.tracing.headersSecret }}
            {{- end }}
            {{- end }}
            {{- with $v.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            {{- range $name, $port := $v.ports }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: {{ div $v.startupTimeoutSeconds 2 }}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          {{- with $v.preStopSeconds }}
          lifecycle:
            preStop:
              sleep: {seconds: {{ . }}}
          {{- end }}
          # The log's last line says why a start failed, and kubectl describe then shows it.
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson $resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            {{- if $v.model.volume }}
            - {name: model, mountPath: /model, readOnly: true}
            {{- end }}
            {{- if $v.adapters.volume }}
            - {name: adapters, mountPath: /adapters, readOnly: true}
            {{- end }}
            {{- range $name, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $name }}, mountPath: /secrets/{{ $name }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- with $v.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: cache
          {{- with include "weft.cacheClaim" . }}
          persistentVolumeClaim: {claimName: {{ quote . }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- with $v.adapters.volume }}
        - name: adapters
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- with $v.model.volume }}
        - name: model
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- range $name, $secret := $secrets }}
        {{- if $secret }}
        - name: {{ $name }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
        {{- end }}
        {{- with $v.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
