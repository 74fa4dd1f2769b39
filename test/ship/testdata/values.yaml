service:
  clusterIPs: [10.96.0.53, "fd00:10:96::53"]
policy:
  # The last is a Service range, as GKE has it.
  denyCIDRs: [93.184.217.0/24, "2606:2800:221::/48", "fd00::/8", 34.118.224.0/20]
proxy: {enabled: true}
profiles:
  - name: leads
    namespaces: [coding]
    podLabels: {example.com/role: lead}
    allow: [admin.example.com]
    ports: "*"
    direct: true
  - name: coding
    namespaces: [coding, not-there-yet]
    allow: ["git.example.com:22,443"]
  - name: research
    namespaces: [research]
    allow: [papers.example.com]
    direct: true
    services:
      - {name: search, namespace: tools, port: 80, targetPort: 8080, podLabels: {app: search}}
      - {name: public, namespace: tools, port: 80, podLabels: {app: public}}
      - {name: db, namespace: tools, port: 5432, podLabels: {app: db}}
  - name: teams
    namespaceSelector: {matchLabels: {dnsguard: agents}}
    delegate: ["**.example.com:22,80,443", "only443.example.org:443"]
