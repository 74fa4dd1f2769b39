image: {repository: registry.example.com/dnsguard, tag: "1.0", digest: "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef", pullPolicy: Always}
imagePullSecrets: [{name: registry}]
service: {clusterIP: 10.96.0.55}
clusterDomain: corp.example
upstream:
  servers: ["tls://192.0.2.53"]
  tlsServerName: dns.example.com
  proxySecret: proxy
policy:
  allow: [example.com, "*.cdn.example.com:8000-8999", bücher.example]
  deny: [evil.example]
  denyCIDRs: [93.184.217.0/24, 10.0.0.0/8]
  allowFiles: [allow.txt]
  denyFiles: [deny.txt]
  ports: 443
  action: strip
  minTTL: 10
  maxTTL: 30m
  timeout: 1.5s
  maxHosts: 1000000
  refuseWith: nxdomain
  ech: deny
  nat64: ["64:ff9b:1::/96"]
  search: [ec2.internal]
profiles:
  - name: trial
    namespaces: [research, coding]
    podLabels: {trial: "true"}
    unlisted: log
    action: refuse
    ports: 80,443
    deny: [paste.example]
    denyCIDRs: ["::/0"]
    allowPrivate:
      - {name: "db.example.com:5432", cidrs: [10.20.0.0/24]}
    services:
      - {name: search, namespace: tools, port: 80, targetPort: http, podLabels: {app: search}}
    egress:
      - to: [{ipBlock: {cidr: 10.20.0.0/24}}]
        ports: [{port: 5432}]
  - name: teams
    namespaceSelector:
      matchLabels: {example.com/agents: "true"}
      matchExpressions: [{key: tier, operator: In, values: [dev, test]}]
    allow: ["@github"]
    delegate: [any, "db.example.com:5432-5433"]
gateway: {ports: [8080]}
proxy: {enabled: true, port: 3129}
admission: {exemptGroups: [platform]}
egressPolicies: {aggregateRoles: false}
controller: {replicas: 1}
listsConfigMap: lists
audit: {denialsOnly: true, keySecret: audit}
networkPolicy:
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
autoscaling: {enabled: false}
replicas: 3
drainSeconds: 5
priorityClassName: system-cluster-critical
podLabels: {example.com/cost-center: "42"}
podAnnotations: {example.com/team: platform}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: dedicated, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: spot, operator: DoesNotExist}]}]
dashboard: {enabled: true}
