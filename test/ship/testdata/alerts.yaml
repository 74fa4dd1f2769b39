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
