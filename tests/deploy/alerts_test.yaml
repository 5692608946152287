# For `promtool test rules`. A check with no samples expects silence.
rule_files: [../../deploy/helm/weft/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: the last replica goes, and another job does not count
    interval: 1m
    input_series:
      - series: 'weft_build_info{job="weft", instance="a"}'
        values: 1x20 stale
      - series: 'weft_build_info{job="other"}'
        values: 1x60
    promql_expr_test:
      - expr: count by (severity, instance) (ALERTS{alertname="WeftNotServing", alertstate="firing"})
        eval_time: 20m
      - expr: count by (severity, instance) (ALERTS{alertname="WeftNotServing", alertstate="firing"})
        eval_time: 28m
      - expr: count by (severity, instance) (ALERTS{alertname="WeftNotServing", alertstate="firing"})
        eval_time: 35m
        exp_samples: [{labels: '{severity="critical"}', value: 1}]

  - name: one replica stays down, and the other only restarts
    interval: 1m
    input_series:
      - series: 'up{job="weft", instance="a"}'
        values: 1x10 0x20
      - series: 'up{job="weft", instance="b"}'
        values: 1x16 0 0 0 1x20
    promql_expr_test:
      - expr: count by (severity, instance) (ALERTS{alertname="WeftReplicaDown", alertstate="firing"})
        eval_time: 14m
      - expr: count by (severity, instance) (ALERTS{alertname="WeftReplicaDown", alertstate="firing"})
        eval_time: 19m
        exp_samples: [{labels: '{severity="warning", instance="a"}', value: 1}]

  - name: steps cease on a busy replica, and on an idle one
    interval: 1m
    input_series:
      - series: 'weft_num_requests_running{job="weft", instance="a"}'
        values: 3x30
      - series: 'weft_step_time_seconds_count{job="weft", instance="a"}'
        values: 0+500x10 5000x20
      - series: 'weft_num_requests_running{job="weft", instance="b"}'
        values: 0x30
      - series: 'weft_step_time_seconds_count{job="weft", instance="b"}'
        values: 7x30
    promql_expr_test:
      - expr: count by (severity, instance) (ALERTS{alertname="WeftStalled", alertstate="firing"})
        eval_time: 10m
      - expr: count by (severity, instance) (ALERTS{alertname="WeftStalled", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{severity="critical", instance="a"}', value: 1}]

  - name: clients err all along, and the server goes from 2% to 10%
    interval: 1m
    input_series:
      - series: 'weft_requests_total{job="weft", status="OK"}'
        values: 0+60x40
      - series: 'weft_requests_total{job="weft", status="INVALID_ARGUMENT"}'
        values: 0+30x40
      - series: 'weft_requests_total{job="weft", status="UNAVAILABLE"}'
        values: 0+2x20 50+10x19
    promql_expr_test:
      - expr: count by (severity, instance) (ALERTS{alertname="WeftFailingRequests", alertstate="firing"})
        eval_time: 20m
      - expr: count by (severity, instance) (ALERTS{alertname="WeftFailingRequests", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{severity="critical"}', value: 1}]

  - name: one burst fills the queue, and later a steady overload
    interval: 1m
    input_series:
      - series: 'weft_requests_total{job="weft"}'
        values: 0+100x40
      - series: 'weft_requests_refused_total{job="weft", reason="invalid"}'
        values: 0+20x40
      - series: 'weft_requests_refused_total{job="weft", reason="queue_full"}'
        values: 0x5 50x14 55+5x19
    promql_expr_test:
      - expr: count by (severity, instance) (ALERTS{alertname="WeftQueueFull", alertstate="firing"})
        eval_time: 11m
      - expr: count by (severity, instance) (ALERTS{alertname="WeftQueueFull", alertstate="firing"})
        eval_time: 20m
      - expr: count by (severity, instance) (ALERTS{alertname="WeftQueueFull", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{severity="critical"}', value: 1}]

  - name: slow first tokens go from 1% to 10%
    interval: 1m
    input_series:
      - series: 'weft_time_to_first_token_seconds_bucket{job="weft", le="5"}'
        values: 0+99x30 3060+90x30
      - series: 'weft_time_to_first_token_seconds_bucket{job="weft", le="10"}'
        values: 0+100x61
      - series: 'weft_time_to_first_token_seconds_bucket{job="weft", le="+Inf"}'
        values: 0+100x61
    promql_expr_test:
      - expr: count by (severity, instance) (ALERTS{alertname="WeftSlowFirstToken", alertstate="firing"})
        eval_time: 30m
      - expr: count by (severity, instance) (ALERTS{alertname="WeftSlowFirstToken", alertstate="firing"})
        eval_time: 50m
        exp_samples: [{labels: '{severity="warning"}', value: 1}]

  - name: slow tokens go from 1% to 10%
    interval: 1m
    input_series:
      - series: 'weft_inter_token_latency_seconds_bucket{job="weft", le="0.5"}'
        values: 0+99x30 3060+90x30
      - series: 'weft_inter_token_latency_seconds_bucket{job="weft", le="1"}'
        values: 0+100x61
      - series: 'weft_inter_token_latency_seconds_bucket{job="weft", le="+Inf"}'
        values: 0+100x61
    promql_expr_test:
      - expr: count by (severity, instance) (ALERTS{alertname="WeftSlowTokens", alertstate="firing"})
        eval_time: 30m
      - expr: count by (severity, instance) (ALERTS{alertname="WeftSlowTokens", alertstate="firing"})
        eval_time: 50m
        exp_samples: [{labels: '{severity="warning"}', value: 1}]

  - name: one replica preempts often, and the other seldom
    interval: 1m
    input_series:
      - series: 'weft_num_preemptions_total{job="weft", instance="a"}'
        values: 0x10 30+30x30
      - series: 'weft_num_preemptions_total{job="weft", instance="b"}'
        values: 0+2x40
    promql_expr_test:
      - expr: count by (severity, instance) (ALERTS{alertname="WeftCacheTooSmall", alertstate="firing"})
        eval_time: 15m
      - expr: count by (severity, instance) (ALERTS{alertname="WeftCacheTooSmall", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{severity="warning", instance="a"}', value: 1}]

  - name: two replicas agree, until a rollout stops halfway
    interval: 1m
    input_series:
      - series: 'weft_build_info{job="weft", instance="a", fingerprint="x"}'
        values: 1x300
      - series: 'weft_build_info{job="weft", instance="b", fingerprint="x"}'
        values: 1x130 stale
      - series: 'weft_build_info{job="weft", instance="b", fingerprint="y"}'
        values: _x131 1x169
    promql_expr_test:
      - expr: count by (severity, instance) (ALERTS{alertname="WeftReplicasDiffer", alertstate="firing"})
        eval_time: 130m
      - expr: count by (severity, instance) (ALERTS{alertname="WeftReplicasDiffer", alertstate="firing"})
        eval_time: 200m
      - expr: count by (severity, instance) (ALERTS{alertname="WeftReplicasDiffer", alertstate="firing"})
        eval_time: 260m
        exp_samples: [{labels: '{severity="info"}', value: 1}]

  - name: one key file stays wrong, and another is mended at once
    interval: 1m
    input_series:
      - series: 'weft_reload_failed{what="api_keys", job="weft", instance="a"}'
        values: 0x10 1x10
      - series: 'weft_reload_failed{what="api_keys", job="weft", instance="b"}'
        values: 0x4 1 0x15
    promql_expr_test:
      - expr: count by (severity, instance) (ALERTS{alertname="WeftReloadFailed", alertstate="firing"})
        eval_time: 6m
      - expr: count by (severity, instance) (ALERTS{alertname="WeftReloadFailed", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{severity="critical", instance="a"}', value: 1}]

  - name: one replica computes a NaN, and another did long ago
    interval: 1m
    input_series:
      - series: 'weft_non_finite_logits_total{job="weft", instance="a"}'
        values: 0x10 1x10
      - series: 'weft_non_finite_logits_total{job="weft", instance="b"}'
        values: 3x20
    promql_expr_test:
      - expr: count by (severity, instance) (ALERTS{alertname="WeftNonFiniteLogits", alertstate="firing"})
        eval_time: 9m
      - expr: count by (severity, instance) (ALERTS{alertname="WeftNonFiniteLogits", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{severity="warning", instance="a"}', value: 1}]

  - name: one log stays stalled, and another drops lines once
    interval: 1m
    input_series:
      - series: 'weft_log_lines_dropped_total{job="weft", instance="a"}'
        values: 0x10 50+50x20
      - series: 'weft_log_lines_dropped_total{job="weft", instance="b"}'
        values: 0x5 50x25
    promql_expr_test:
      - expr: count by (severity, instance) (ALERTS{alertname="WeftLogDropped", alertstate="firing"})
        eval_time: 12m
      - expr: count by (severity, instance) (ALERTS{alertname="WeftLogDropped", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{severity="warning", instance="a"}', value: 1}]
