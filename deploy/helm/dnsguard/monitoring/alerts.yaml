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
            / sum by (job) (rate(coredns_guard_decisions_total{reason!~"search_suffix|domain_.*|client_not_allowed|connection_blocked|no_server_name|ambiguous_host"}[5m])) > 0.1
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
          summary: The guard is turning queries or connections away.
          description: Too many resolutions are in flight, too many connections are open, or the table of grants is full.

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

      - alert: DnsguardConnectionsFailing
        expr: |
          sum by (job) (rate(coredns_guard_proxy_dial_failures_total[5m]))
            / sum by (job) (rate(coredns_guard_proxy_connections_total{verdict!="deny"}[5m])) > 0.25
          and
          sum by (job) (rate(coredns_guard_proxy_dial_failures_total[5m])) > 0.1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Over a quarter of the connections that the policy allows cannot be made.
          description: The guard cannot reach those hosts or its `via` proxy. The metric's `cause` label says how it fails.

      # One client is refused at half of the bound, so this comes a little before that.
      - alert: DnsguardConnectionsNearLimit
        expr: coredns_guard_proxy_open_connections / coredns_guard_proxy_max_connections > 0.4
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A guard has many of the connections open that it may have.
          description: A client may soon get `overloaded`. Look for an agent that leaks connections, or add replicas.

      - alert: DnsguardUploadSpike
        expr: |
          sum by (job, profile) (rate(coredns_guard_proxy_bytes_total{direction="sent"}[5m])) > 1e6
          unless
          sum by (job, profile) (rate(coredns_guard_proxy_bytes_total{direction="sent"}[5m]))
            < 5 * sum by (job, profile) (rate(coredns_guard_proxy_bytes_total{direction="sent"}[1h] offset 30m))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Agents are sending over a megabyte a second, five times their usual rate.
          description: "`dnsguard audit report -since 30m` shows which host gets it, and from whom."

      - alert: DnsguardCacheMissing
        expr: |
          sum by (job) (rate(coredns_guard_cache_misses_total[5m])) > 100
          and
          sum by (job) (rate(coredns_guard_cache_misses_total[5m])) > sum by (job) (rate(coredns_guard_cache_hits_total[5m]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Most queries, and over a hundred a second, have to go upstream.
          description: An agent asks for ever new names, as a DNS tunnel does, or `max_hosts` is too small.

      - alert: DnsguardQueriesDropped
        expr: sum by (job) (rate(coredns_guard_packets_dropped_total[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Queries get no reply.
          description: The metric's `cause` label says why. `busy` means that too many wait, or that a client does not read its replies.

      - alert: DnsguardWatchStale
        expr: max by (job, resource) (coredns_guard_watch_stale_seconds) > 60
        labels:
          severity: critical
        annotations:
          summary: A guard has had no news from the Kubernetes API for a minute.
          description: It judges by the pods and policies that it last saw, so new pods are refused. Check the API server, and the guard's role.
