{{- /* The policies of the chart's own pods. The controller writes those of guarded pods. */}}
{{- if .Values.networkPolicy.enabled }}
{{- $plan := include "dnsguard.plan" . | fromJson }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "dnsguard.metadata" . }}
spec:
  podSelector:
    matchLabels:
      {{- include "dnsguard.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        {{- range $plan.profiles }}
        - namespaceSelector: {{ toJson .namespaceSelector }}
          podSelector:
            matchLabels: {{ toJson .podLabels }}
        {{- end }}
      ports:
        - {protocol: UDP, port: 1053}
        - {protocol: TCP, port: 1053}
        {{- range concat $plan.gatewayPorts $plan.proxyPorts }}
        - {protocol: TCP, port: {{ . }}}
        {{- end }}
    {{- include "dnsguard.metricsIngress" . | nindent 4 }}
  # The API server and upstream may be anywhere. This also frees the replicas
  # from a profile that takes in their whole namespace.
  egress:
    - {}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "dnsguard.controllerMetadata" . }}
spec:
  podSelector:
    matchLabels:
      {{- include "dnsguard.controllerSelector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- include "dnsguard.metricsIngress" . | nindent 4 }}
  egress:
    - {}
{{- end }}

{{- define "dnsguard.metricsIngress" -}}
- ports:
    - {protocol: TCP, port: 9153}
  {{- with .Values.networkPolicy.metricsFrom }}
  from: {{ toJson . }}
  {{- end }}
{{- end }}
