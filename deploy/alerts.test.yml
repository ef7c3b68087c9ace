# For `promtool test rules`. Each alert fires for the series named "bad", and not for "good".
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="pithd",instance="bad"}', values: '0x40'}
      - {series: 'up{job="pithd",instance="good"}', values: '1x40'}
    alert_rule_test:
      - alertname: PithDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: pithd, instance: bad, severity: warning}
            exp_annotations:
              summary: "Prometheus cannot reach bad."

  - interval: 1m
    input_series:
      - {series: 'pith_proxy_node_up{node="bad"}', values: '0x40'}
      - {series: 'pith_proxy_node_up{node="good"}', values: '0 1x39'}
    alert_rule_test:
      - alertname: PithNodeUnreachable
        eval_time: 40m
        exp_alerts:
          - exp_labels: {node: bad, severity: warning}
            exp_annotations:
              summary: "Some sidecars cannot use the node bad."

  - interval: 1m
    input_series:
      - {series: 'pith_proxy_nodes_up{instance="bad"}', values: '0x40'}
      - {series: 'pith_proxy_nodes_up{instance="good"}', values: '1x40'}
    alert_rule_test:
      - alertname: PithSidecarHasNoTier
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: "bad reaches no node, so its resolver takes all the misses."

  - interval: 1m
    input_series:
      - {series: 'pith_proxy_upstream_up{instance="bad",upstream="a"}', values: '0x40'}
      - {series: 'pith_proxy_upstream_up{instance="bad",upstream="b"}', values: '0x40'}
      - {series: 'pith_proxy_upstream_up{instance="good",upstream="a"}', values: '0x40'}
      - {series: 'pith_proxy_upstream_up{instance="good",upstream="b"}', values: '1x40'}
    alert_rule_test:
      - alertname: PithSidecarHasNoResolver
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: "No upstream of bad answers."

  - interval: 1m
    input_series:
      - {series: 'pith_proxy_node_list_info{job="bad",instance="a",fingerprint="1"}', values: '1x40'}
      - {series: 'pith_proxy_node_list_info{job="bad",instance="b",fingerprint="2"}', values: '1x40'}
      - {series: 'pith_proxy_node_list_info{job="good",instance="a",fingerprint="1"}', values: '1x40'}
      - {series: 'pith_proxy_node_list_info{job="good",instance="b",fingerprint="2"}', values: '1x5'}
    alert_rule_test:
      - alertname: PithNodeListsDiffer
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: "The sidecars of bad have different lists of nodes."

  - interval: 1m
    input_series:
      - {series: 'pith_proxy_responses_total{instance="bad",rcode="SERVFAIL"}', values: '0+6x40'}
      - {series: 'pith_proxy_responses_total{instance="bad",rcode="NOERROR"}', values: '0+94x40'}
      - {series: 'pith_proxy_responses_total{instance="good",rcode="SERVFAIL"}', values: '0+4x40'}
      - {series: 'pith_proxy_responses_total{instance="good",rcode="NOERROR"}', values: '0+96x40'}
    alert_rule_test:
      - alertname: PithManyServerFailures
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: "Over 5% of the replies of bad are SERVFAIL. Try pith top."

  - interval: 1m
    input_series:
      - {series: 'pith_proxy_queries_total{instance="bad",outcome="overloaded"}', values: '0+9x40'}
      - {series: 'pith_proxy_queries_total{instance="good",outcome="overloaded"}', values: '9x40'}
    alert_rule_test:
      - alertname: PithSidecarOverloaded
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "bad has no room for more waiting queries. Try pith top."

  - interval: 1m
    input_series:
      - {series: 'pith_misses_total{instance="bad",cause="evicted"}', values: '0+11x40'}
      - {series: 'pith_lookups_total{instance="bad"}', values: '0+100x40'}
      - {series: 'pith_misses_total{instance="good",cause="evicted"}', values: '0+9x40'}
      - {series: 'pith_lookups_total{instance="good"}', values: '0+100x40'}
    alert_rule_test:
      - alertname: PithCacheTooSmall
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "Over 10% of the lookups on bad are for evicted entries. More memory would help."

  - interval: 1m
    input_series:
      - {series: 'pith_connections_dropped_total{instance="bad",reason="limit"}', values: '0+1x40'}
      - {series: 'pith_connections_dropped_total{instance="good",reason="limit"}', values: '3x40'}
    alert_rule_test:
      - alertname: PithConnectionsRefused
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "bad turns clients away, for --max-connections or a wrong secret."

  - interval: 1m
    input_series:
      - {series: 'pith_snapshot_saves_total{instance="bad",result="failed"}', values: '0+1x40'}
      - {series: 'pith_snapshot_saves_total{instance="bad",result="saved"}', values: '5x40'}
      - {series: 'pith_snapshot_saves_total{instance="good",result="failed"}', values: '0+1x40'}
      - {series: 'pith_snapshot_saves_total{instance="good",result="saved"}', values: '5+1x40'}
    alert_rule_test:
      - alertname: PithSnapshotFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, result: failed, severity: warning}
            exp_annotations:
              summary: "bad cannot save, so its next start will be cold."

  - interval: 1m
    input_series:
      - {series: 'pith_certificate_expiry_timestamp_seconds{instance="bad"}', values: '1200000x40'}
      - {series: 'pith_certificate_expiry_timestamp_seconds{instance="good"}', values: '1300000x40'}
    alert_rule_test:
      - alertname: PithCertificateExpiring
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "The certificate of bad has under 14 days left. Renew it and reload."

  - interval: 1m
    input_series:
      - {series: 'pith_proxy_on_purge_pending{instance="bad"}', values: '0x30 1x9'}
      - {series: 'pith_proxy_on_purge_pending{instance="good"}', values: '0x38 1x1'}
    alert_rule_test:
      - alertname: PithResolverNotFlushed
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: "--on-purge has not succeeded on bad, so its resolver may give purged answers."
