image:
  repository: dnsguard # where you pushed the image
  tag: "" # default: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

service:
  # Pods name their resolver by address, so it is fixed. Take a free one near the
  # start of the cluster's Service range (`kubectl get service kubernetes -n default`).
  clusterIP: 10.96.0.53

clusterDomain: cluster.local

# Where names outside the cluster are resolved, as the forward plugin reads it.
upstream:
  servers: [/etc/resolv.conf] # the node's; or [tls://9.9.9.9] with tlsServerName
  tlsServerName: ""

# Rules for every profile, and the guard's settings. Each key is the Corefile line of that name.
policy:
  allow: [] # [api.example.com, "*.cdn.example.com", "git.example.com:22,443"]
  deny: []
  denyCIDRs: [] # beside the baseline; also closed by the NetworkPolicies
  allowFiles: [] # keys of listsConfigMap
  denyFiles: []
  ports: "80,443"
  action: refuse
  # minTTL: 30s
  # maxTTL: 1h
  # timeout: 3s
  # maxHosts: 100000
  # refuseWith: refused
  # nat64: []
  # search: []

# Which pods are agents, and what each kind may reach. A pod gets the first profile that
# matches it; any other client is refused. A profile takes the keys of `policy` from
# `allow` to `action`, and those below.
profiles:
  - name: agents
    namespaces: [] # default: the release's
    podLabels: # all must match; {} is every pod of those namespaces
      dnsguard: agent
    unlisted: allow # allow, deny or log; deny if left out
    # services: # in-cluster Services to resolve and reach
    #   - {name: search, namespace: tools, port: 80, targetPort: 8080, podLabels: {app: search}}
    # allowPrivate: # private addresses outside the cluster; `egress` opens the route
    #   - {name: "db.example.com:5432", cidrs: [10.20.0.0/24]}
    # egress: [] # more NetworkPolicy egress rules

# A ConfigMap of yours that holds list files. Edits to it apply without a rollout.
listsConfigMap: ""

audit:
  denialsOnly: false
  keySecret: "" # a Secret whose entry `key` chains the audit lines

networkPolicy:
  enabled: true
  metricsFrom: [] # NetworkPolicy peers that may scrape; default: all

autoscaling:
  enabled: true
  maxReplicas: 10
  targetCPUUtilizationPercentage: 70
replicas: 2 # with autoscaling, the fewest

# How long a stopping replica goes on answering while nodes drop it from the Service.
drainSeconds: 10

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 512Mi}

priorityClassName: ""
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}

# The first two need the Prometheus Operator; the dashboard is a ConfigMap for Grafana's sidecar.
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
