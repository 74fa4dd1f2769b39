# For `promtool test rules`. Samples are a minute apart; each case lists all the alerts that fire.
rule_files: [../../../deploy/helm/dnsguard/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a quiet guard, with search-list noise and names that do not exist
    interval: 1m
    input_series:
      - series: coredns_guard_decisions_total{job="dns", instance="a", profile="p", verdict="allow", reason=""}
        values: 0+600x60
      - series: coredns_guard_decisions_total{job="dns", instance="a", profile="p", verdict="deny", reason="search_suffix"}
        values: 0+1800x60
      - series: coredns_guard_decisions_total{job="dns", instance="a", profile="p", verdict="deny", reason="no_such_host"}
        values: 0+600x60
      - series: coredns_guard_decisions_total{job="dns", instance="a", profile="p", verdict="deny", reason="upstream_timeout"}
        values: 0+6x60
      - series: coredns_guard_audit_dropped_total
        values: 0x60
      - series: coredns_guard_lists_stale
        values: 0x60
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 60m
        exp_samples: []

  - name: the very first private answer, and a second one later
    interval: 1m
    input_series:
      - series: coredns_guard_decisions_total{job="dns", instance="a", profile="p", verdict="deny", reason="private_ip_range"}
        values: _x20 1x30 2x30
    promql_expr_test:
      - expr: *firing
        eval_time: 21m
        exp_samples: [{labels: '{alertname="DnsguardRebindingSeen"}', value: 1}]
      - expr: *firing
        eval_time: 40m
        exp_samples: []
      - expr: *firing
        eval_time: 52m
        exp_samples: [{labels: '{alertname="DnsguardRebindingSeen"}', value: 1}]

  - name: a steady rate of denials, then ten times as many
    interval: 1m
    input_series:
      - series: coredns_guard_decisions_total{job="dns", instance="a", profile="p", verdict="deny", reason="domain_not_allowed"}
        values: 0+120x120 15600+1200x30
    promql_expr_test:
      - expr: *firing
        eval_time: 119m
        exp_samples: []
      - expr: *firing
        eval_time: 135m
        exp_samples: [{labels: '{alertname="DnsguardDenialSpike"}', value: 1}]

  - name: denials where there were none
    interval: 1m
    input_series:
      - series: coredns_guard_decisions_total{job="dns", instance="a", profile="p", verdict="deny", reason="connection_blocked"}
        values: _x100 0+600x20
    promql_expr_test:
      - expr: *firing
        eval_time: 112m
        exp_samples: [{labels: '{alertname="DnsguardDenialSpike"}', value: 1}]

  - name: upstream fails, however many names are denied beside it
    interval: 1m
    input_series:
      - series: coredns_guard_decisions_total{job="dns", instance="a", profile="p", verdict="allow", reason=""}
        values: 0+60x20
      - series: coredns_guard_decisions_total{job="dns", instance="a", profile="p", verdict="deny", reason="upstream_error"}
        values: 0+60x20
      - series: coredns_guard_decisions_total{job="dns", instance="a", profile="p", verdict="deny", reason="search_suffix"}
        values: 0+6000x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="DnsguardUpstreamFailing"}', value: 1}]

  - name: overload
    interval: 1m
    input_series:
      - series: coredns_guard_decisions_total{job="dns", instance="a", profile="p", verdict="deny", reason="overloaded"}
        values: 0+600x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="DnsguardOverloaded"}', value: 1}]

  - name: dropped audit lines
    interval: 1m
    input_series:
      - series: coredns_guard_audit_dropped_total
        values: 0x5 7x30
    promql_expr_test:
      - expr: *firing
        eval_time: 7m
        exp_samples: [{labels: '{alertname="DnsguardAuditGap"}', value: 1}]
      - expr: *firing
        eval_time: 30m
        exp_samples: []

  - name: a refused list edit, until it is mended
    interval: 1m
    input_series:
      - series: coredns_guard_lists_stale
        values: 0 1x20 0x5
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DnsguardListStale"}', value: 1}]
      - expr: *firing
        eval_time: 24m
        exp_samples: []

  - name: a fence that was built again
    interval: 1m
    input_series:
      - series: coredns_guard_fence_repairs_total
        values: 0x5 1x30
    promql_expr_test:
      - expr: *firing
        eval_time: 7m
        exp_samples: [{labels: '{alertname="DnsguardFenceRepaired"}', value: 1}]

  - name: a few hosts are down, and then most
    interval: 1m
    input_series:
      - series: coredns_guard_proxy_connections_total{job="dns", verdict="allow", protocol="tls"}
        values: 0+600x40
      - series: coredns_guard_proxy_connections_total{job="dns", verdict="deny", protocol="tls"}
        values: 0+6000x40
      - series: coredns_guard_proxy_dial_failures_total{job="dns", cause="connection_timeout"}
        values: 0+30x20 1000+400x19
    promql_expr_test:
      - expr: *firing
        eval_time: 19m
        exp_samples: []
      - expr: *firing
        eval_time: 35m
        exp_samples: [{labels: '{alertname="DnsguardConnectionsFailing"}', value: 1}]

  - name: the only connection of a quiet guard fails, once a minute
    interval: 1m
    input_series:
      - series: coredns_guard_proxy_connections_total{job="dns", verdict="allow", protocol="tls"}
        values: 0+1x20
      - series: coredns_guard_proxy_dial_failures_total{job="dns", cause="connection_refused"}
        values: 0+1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 19m
        exp_samples: []

  - name: open connections pile up
    interval: 1m
    input_series:
      - series: coredns_guard_proxy_open_connections{job="dns", instance="a"}
        values: 0+500x40
      - series: coredns_guard_proxy_max_connections{job="dns", instance="a"}
        values: 32768x40
    promql_expr_test:
      - expr: *firing
        eval_time: 25m
        exp_samples: []
      - expr: *firing
        eval_time: 35m
        exp_samples: [{labels: '{alertname="DnsguardConnectionsNearLimit"}', value: 1}]

  - name: large downloads and steady uploads, then ten times the uploads
    interval: 1m
    input_series:
      - series: coredns_guard_proxy_bytes_total{job="dns", profile="p", direction="received"}
        values: 0x100 0+60000000000x50
      - series: coredns_guard_proxy_bytes_total{job="dns", profile="p", direction="sent"}
        values: 0+120000000x120 15600000000+1200000000x30
    promql_expr_test:
      - expr: *firing
        eval_time: 119m
        exp_samples: []
      - expr: *firing
        eval_time: 135m
        exp_samples: [{labels: '{alertname="DnsguardUploadSpike"}', value: 1}]

  - name: a busy cache, then a flood of new names
    interval: 1m
    input_series:
      - series: coredns_guard_cache_hits_total{job="dns"}
        values: 0+60000x60
      - series: coredns_guard_cache_misses_total{job="dns"}
        values: 0+12000x30 480000+120000x29
    promql_expr_test:
      - expr: *firing
        eval_time: 29m
        exp_samples: []
      - expr: *firing
        eval_time: 55m
        exp_samples: [{labels: '{alertname="DnsguardCacheMissing"}', value: 1}]

  - name: one burst of dropped queries, and later a steady loss
    interval: 1m
    input_series:
      - series: coredns_guard_packets_dropped_total{job="dns", cause="busy"}
        values: 0x5 90x24 100+10x30
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 45m
        exp_samples: [{labels: '{alertname="DnsguardQueriesDropped"}', value: 1}]

  - name: a watch that reconnects, and one that does not
    interval: 1m
    input_series:
      - series: coredns_guard_watch_stale_seconds{job="dns", instance="a", resource="pods"}
        values: 0 20 0 0 30+60x10
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="DnsguardWatchStale"}', value: 1}]
