groups:
  - name: dnsguard
    rules:
      # A series is born with its first decision, which increase() cannot see. The second
      # half catches that.
      - alert: DnsguardRebindingSeen
        expr: |
          sum by (job, profile) (
            increase(coredns_guard_decisions_total{reason="private_ip_range"}[10m]) > 0
            or
            (
              coredns_guard_decisions_total{reason="private_ip_range"} > 0
              unless
              last_over_time(coredns_guard_decisions_total{reason="private_ip_range"}[1h] offset 10m)
            )
          )
        labels:
          severity: warning
        annotations:
          summary: A name that an agent asked for resolved to a private or metadata address.
          description: The address was withheld. `dnsguard audit report` names the host and the agent.

      - alert: DnsguardDenialSpike
        expr: |
          sum by (job, profile) (rate(coredns_guard_decisions_total{verdict="deny", reason!~"search_suffix|no_such_host|empty_answer|upstream_.*|overloaded"}[5m])) > 1
          unless
          sum by (job, profile) (rate(coredns_guard_decisions_total{verdict="deny", reason!~"search_suffix|no_such_host|empty_answer|upstream_.*|overloaded"}[5m]))
            < 5 * sum by (job, profile) (rate(coredns_guard_decisions_total{verdict="deny", reason!~"search_suffix|no_such_host|empty_answer|upstream_.*|overloaded"}[1h] offset 30m))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Denials are at five times their usual rate.
          description: An agent is probing, or the policy lacks a rule. `dnsguard audit report -since 30m` tells which.

      - alert: DnsguardUpstreamFailing
        expr: |
          sum by (job) (rate(coredns_guard_decisions_total{reason=~"upstream_timeout|upstream_error"}[5m]))
            / sum by (job) (rate(coredns_guard_decisions_total{reason!~"search_suffix|domain_.*|client_not_allowed|connection_blocked"}[5m])) > 0.1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Over a tenth of the lookups that the policy allows fail upstream.
          description: The guard serves nothing stale, so agents get SERVFAIL. `dnsguard explain` shows the error for one host.

      - alert: DnsguardOverloaded
        expr: sum by (job) (rate(coredns_guard_decisions_total{reason="overloaded"}[5m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The guard is turning queries away.
          description: Too many resolutions are in flight, or the fence takes no more grants.

      - alert: DnsguardAuditGap
        expr: increase(coredns_guard_audit_dropped_total[10m]) > 0
        labels:
          severity: critical
        annotations:
          summary: Decisions are missing from the audit log.
          description: The sink stalled or its disk is full. A `gap` line gives the number lost.

      - alert: DnsguardListStale
        expr: coredns_guard_lists_stale > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: An edit to a list file was refused, and the last good list is in force.
          description: The log names the file and line. Until it is mended, a restarted guard will not come up.

      - alert: DnsguardFenceRepaired
        expr: increase(coredns_guard_fence_repairs_total[10m]) > 0
        labels:
          severity: critical
        annotations:
          summary: A fence's table had to be built again.
          description: Something else in the pod holds NET_ADMIN, or the kernel refused a write. Connections made before the repair stay open.
