image:
  repository: dnsguard # where you pushed the image
  tag: "" # default: the chart's appVersion
  digest: "" # sha256:..., which pins the image whatever the tag
  pullPolicy: IfNotPresent
imagePullSecrets: []

service:
  # Pods name their resolver by address, so it is fixed. Take a free one near the
  # start of the cluster's Service range (`kubectl get service kubernetes -n default`).
  clusterIP: 10.96.0.53
  clusterIPs: [] # for dual stack, in place of clusterIP: [10.96.0.53, "fd00:10:96::53"]

clusterDomain: cluster.local

# Where names outside the cluster are resolved, as the forward plugin reads it.
upstream:
  servers: [/etc/resolv.conf] # the node's; or [tls://9.9.9.9] with tlsServerName
  tlsServerName: ""
  # A Secret whose entry `url` names an HTTP proxy through which the gateway and the proxy
  # leave. Its entry `no_proxy`, if there is one, lists the hosts to dial directly.
  proxySecret: ""

# Rules for every profile, and the guard's settings. Each key is the Corefile line of that name.
policy:
  allow: [] # ["@anthropic", api.example.com, "*.cdn.example.com", "git.example.com:22,443"]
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
  # ech: allow
  # nat64: []
  # search: []

# Which pods are agents, and what each kind may reach. A pod gets the first profile that
# matches it; any other client is refused. A profile takes the keys of `policy` from
# `allow` to `action`, and those below.
profiles:
  - name: agents
    namespaces: [] # default: the release's
    # namespaceSelector: {matchLabels: {dnsguard: agents}} # in place of namespaces
    podLabels: # all must match; {} is every pod of those namespaces
      dnsguard: agent
    unlisted: allow # allow, deny or log; deny if left out
    # direct: true # real addresses, and no gateway; the default unless unlisted is deny
    # delegate: ["**.example.com:22,80,443"] # what a namespace's EgressPolicies may allow; or [any]
    # services: # in-cluster Services to resolve and reach
    #   - {name: search, namespace: tools, port: 80, targetPort: 8080, podLabels: {app: search}}
    # allowPrivate: # private addresses outside the cluster; `egress` opens the route
    #   - {name: "db.example.com:5432", cidrs: [10.20.0.0/24]}
    # egress: [] # more NetworkPolicy egress rules

# The gateway serves 80, 443 and the ports that its profiles' rules name.
gateway:
  ports: [] # more, such as those that only a list file names

# An HTTP proxy on the guard's Service, for the pods of every profile.
proxy:
  enabled: false
  port: 3128

# A ConfigMap of yours that holds list files. Edits to it apply without a rollout.
listsConfigMap: ""

audit:
  denialsOnly: false
  keySecret: "" # a Secret whose entry `key` chains the audit lines

networkPolicy:
  enabled: true
  metricsFrom: [] # NetworkPolicy peers that may scrape; default: all

# Gives guarded pods their DNS fields, and refuses what would let them past the guard.
admission:
  enabled: true
  # Who may write egress NetworkPolicies in guarded namespaces. Name your cluster's admins.
  exemptGroups: ["system:masters", "kubeadm:cluster-admins"]

egressPolicies:
  installCRD: true # false if something else installs it
  aggregateRoles: true # the built-in admin role edits EgressPolicies, and view reads them

# Writes the NetworkPolicies, and the status of EgressPolicies. One replica leads.
controller:
  replicas: 2
  resources: # its limits default to the guard's, since it reads the same lists
    requests: {cpu: 10m, memory: 64Mi}

autoscaling:
  enabled: true
  maxReplicas: 10
  targetCPUUtilizationPercentage: 70
  metrics: [] # more HorizontalPodAutoscaler metrics
replicas: 2 # with autoscaling, the fewest

# How long a stopping replica goes on, so that nodes drop it from the Service and its
# connections finish. Default: 300 with the gateway or the proxy, and otherwise 10.
drainSeconds: null

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 512Mi}

priorityClassName: ""
podLabels: {}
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
