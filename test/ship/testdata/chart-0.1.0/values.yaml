profiles:
  - name: coding
    namespaces: [coding]
    allow: ["git.example.com:22,443"]
