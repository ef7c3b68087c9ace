# Prometheus alert rules. They expect the names of the scrape jobs to start with "pith".
groups:
  - name: pith
    rules:
      - alert: PithDown
        expr: up{job=~"pith.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus cannot reach {{ $labels.instance }}."

      - alert: PithNodeUnreachable
        expr: count by (node) (pith_proxy_node_up == 0)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Some sidecars cannot use the node {{ $labels.node }}."

      - alert: PithSidecarHasNoTier
        expr: pith_proxy_nodes_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reaches no node, so its resolver takes all the misses."

      - alert: PithSidecarHasNoResolver
        expr: max by (job, instance) (pith_proxy_upstream_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No upstream of {{ $labels.instance }} answers."

      - alert: PithNodeListsDiffer
        expr: count by (job) (count by (job, fingerprint) (pith_proxy_node_list_info)) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The sidecars of {{ $labels.job }} have different lists of nodes."

      - alert: PithManyServerFailures
        expr: |
          sum by (job, instance) (rate(pith_proxy_responses_total{rcode="SERVFAIL"}[5m]))
          / sum by (job, instance) (rate(pith_proxy_responses_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of the replies of {{ $labels.instance }} are SERVFAIL. Try pith top."

      - alert: PithSidecarOverloaded
        expr: sum by (job, instance) (rate(pith_proxy_queries_total{outcome="overloaded"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no room for more waiting queries. Try pith top."

      - alert: PithResolverNotFlushed
        expr: pith_proxy_on_purge_pending > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "--on-purge has not succeeded on {{ $labels.instance }}, so its resolver may give purged answers."

      - alert: PithCacheTooSmall
        expr: |
          sum by (job, instance) (rate(pith_misses_total{cause="evicted"}[15m]))
          / sum by (job, instance) (rate(pith_lookups_total[15m])) > 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Over 10% of the lookups on {{ $labels.instance }} are for evicted entries. More memory would help."

      - alert: PithConnectionsRefused
        expr: sum by (job, instance) (rate(pith_connections_dropped_total{reason=~"limit|unauthorized"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} turns clients away, for --max-connections or a wrong secret."

      - alert: PithSnapshotFailing
        expr: |
          increase(pith_snapshot_saves_total{result="failed"}[30m]) > 0
          unless ignoring (result) increase(pith_snapshot_saves_total{result="saved"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot save, so its next start will be cold."

      - alert: PithCertificateExpiring
        expr: pith_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} has under 14 days left. Renew it and reload."
