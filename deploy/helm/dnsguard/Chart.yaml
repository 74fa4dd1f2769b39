apiVersion: v2
name: dnsguard
description: The DNS resolver for pods that run AI agents
type: application
version: 0.2.0
appVersion: 0.2.0
# The graceful stop is a preStop sleep action, which is on by default from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [dns, coredns, egress, ssrf, agents]
