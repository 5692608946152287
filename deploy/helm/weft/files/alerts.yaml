# The chart replaces the prefix and the job's matcher with its own.
groups:
  - name: weft
    rules:
      - alert: WeftNotServing
        expr: absent(weft_build_info{job="weft"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No replica has a model loaded.
          action: Read the last line of a replica's log, or see why no pod is scheduled.

      - alert: WeftReplicaDown
        expr: up{job="weft"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          action: If it is restarting, its last log says why; if not, check who may reach its admin port.

      - alert: WeftStalled
        expr: weft_num_requests_running{job="weft"} > 0 and rate(weft_step_time_seconds_count{job="weft"}[2m]) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has requests running and ends no step."
          action: Restart it, and look for Xid errors in its node's kernel log.

      - alert: WeftFailingRequests
        expr: >-
          sum by (namespace, job) (rate(weft_requests_total{job="weft", status=~"UNAVAILABLE|INTERNAL|UNKNOWN"}[2m]))
          / sum by (namespace, job) (rate(weft_requests_total{job="weft"}[2m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail through no fault of their own."
          action: Search the logs for "no longer serving", a device's failure, and "aborting", a drain that was too short.

      - alert: WeftQueueFull
        expr: >-
          sum by (namespace, job) (rate(weft_requests_refused_total{job="weft", reason="queue_full"}[2m]))
          / sum by (namespace, job) (rate(weft_requests_total{job="weft"}[2m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests find the queue full."
          action: Add replicas; if only some are full, make clients balance calls and not connections.

      - alert: WeftSlowFirstToken
        expr: histogram_quantile(0.95, sum by (namespace, job, le) (rate(weft_time_to_first_token_seconds_bucket{job="weft"}[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One request in 20 waits {{ $value | humanizeDuration }} or more for its first token.
          action: If requests are queued, add replicas; if not, prompts are long, so set --max-batch-tokens, which lets them fill every step.

      - alert: WeftSlowTokens
        expr: histogram_quantile(0.95, sum by (namespace, job, le) (rate(weft_inter_token_latency_seconds_bucket{job="weft"}[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One token in 20 takes {{ $value | humanizeDuration }} or more.
          action: Lower --max-batch-tokens or --max-running, and add replicas to make up for it.

      - alert: WeftCacheTooSmall
        expr: rate(weft_num_preemptions_total{job="weft"}[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps preempting requests, which then repeat work."
          action: Set --kv-cache-dtype int8, lower --max-running or --max-context, or add replicas.

      - alert: WeftReloadFailed
        expr: weft_reload_failed{job="weft"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use its {{ $labels.what }} files as they are now."
          action: The log's "not reloaded" line says what is wrong. Until it is mended, the old certificate stays in use, or keys are refused.

      - alert: WeftNonFiniteLogits
        expr: increase(weft_non_finite_logits_total{job="weft"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} computed NaN or infinity, and failed the requests that met it."
          action: On a GPU, try --dtype bf16. If only one replica does this, suspect its device.

      - alert: WeftLogDropped
        expr: rate(weft_log_lines_dropped_total{job="weft"}[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is dropping log lines."
          action: Check the node's log collector and its disk. Requests are not affected.

      - alert: WeftReplicasDiffer
        expr: count by (namespace, job) (count by (namespace, job, fingerprint) (weft_build_info{job="weft"})) > 1
        for: 2h
        labels: {severity: info}
        annotations:
          summary: Replicas have {{ $value }} fingerprints, so replies differ and streams cannot resume across them.
          action: Finish the rollout, pin the model's revision and --max-context, and use one kind of GPU.
