{{- if .Values.networkPolicy.enabled }}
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
        {{- range $profile := .Values.profiles }}
        {{- range .namespaces | default (list $.Release.Namespace) }}
        {{- include "dnsguard.podPeer" (dict "namespace" . "podLabels" $profile.podLabels) | nindent 8 }}
        {{- end }}
        {{- end }}
      ports:
        - {protocol: UDP, port: 1053}
        - {protocol: TCP, port: 1053}
    - ports:
        - {protocol: TCP, port: 9153}
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
  # The API server and upstream may be anywhere. This also frees the replicas
  # from a profile that takes in their whole namespace.
  egress:
    - {}
{{- range $profile := .Values.profiles }}
{{- $denied := concat ($.Values.policy.denyCIDRs | default list) (.denyCIDRs | default list) }}
{{- $peers := include "dnsguard.publicPeers" (dict "root" $ "denied" $denied) | trim }}
{{- $ports := include "dnsguard.publicPorts" (dict "policy" $.Values.policy "profile" .) | trim }}
{{- range .namespaces | default (list $.Release.Namespace) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $profile.name }}.{{ include "dnsguard.clusterName" $ }}
  namespace: {{ quote . }}
  labels:
    {{- include "dnsguard.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{ $profile.podLabels | default dict | toJson }}
  policyTypes: [Egress]
  egress:
    - to:
        {{- include "dnsguard.podPeer" (dict "namespace" $.Release.Namespace "podLabels" (include "dnsguard.selector" $ | fromYaml)) | nindent 8 }}
      ports:
        - {protocol: UDP, port: 1053}
        - {protocol: TCP, port: 1053}
    {{- /* To Kubernetes an empty list of peers or ports means all of them. */}}
    {{- if and $peers $ports }}
    - to:
        {{- $peers | nindent 8 }}
      ports:
        {{- $ports | nindent 8 }}
    {{- end }}
    {{- range $profile.services }}
    - to:
        {{- include "dnsguard.podPeer" . | nindent 8 }}
      ports:
        - {protocol: TCP, port: {{ .targetPort | default .port | toJson }}}
    {{- end }}
    {{- with $profile.egress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
