policy:
  denyCIDRs: [93.184.217.0/24, "2606:2800:221::/48", "fd00::/8"]
profiles:
  - name: leads
    namespaces: [coding]
    podLabels: {example.com/role: lead}
    allow: [admin.example.com]
    ports: "*"
  - name: coding
    namespaces: [coding]
    allow: ["git.example.com:22,443"]
  - name: research
    namespaces: [research]
    allow: [papers.example.com]
    services:
      - {name: search, namespace: tools, port: 80, targetPort: 8080, podLabels: {app: search}}
