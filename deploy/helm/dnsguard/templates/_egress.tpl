{{/*
The public addresses, as NetworkPolicy peers. Takes `root` and `denied`, a list of CIDRs.
An exception must lie strictly inside its block, so a denied range that covers a block removes it.
*/}}
{{- define "dnsguard.publicPeers" }}
{{- $baseline := .root.Files.Get "baseline.yaml" | fromYaml }}
{{- $v4 := $baseline.ipv4 }}
{{- $v6 := $baseline.ipv6 }}
{{- $open4 := true }}
{{- $open6 := true }}
{{- range .denied }}
  {{- if not (contains ":" .) }}
    {{- $v4 = append $v4 . }}
    {{- if hasSuffix "/0" . }}{{ $open4 = false }}{{ end }}
  {{- else if regexMatch "^(::/[0-2]|2000::/3)$" . }}
    {{- $open6 = false }}
  {{- else if regexMatch "^[23][[:xdigit:]]{3}:" . }}
    {{- $v6 = append $v6 (lower .) }}
  {{- end }}
{{- end }}
{{- if $open4 }}
{{- $translated := list }}
{{- range uniq $v4 }}
  {{- $n := regexSplit "[./]" . -1 }}
  {{- $high := add (mul (index $n 0) 256) (index $n 1) }}
  {{- $low := add (mul (index $n 2) 256) (index $n 3) }}
  {{- $prefix := printf "64:ff9b::%x:%x/%d" $high $low (add (index $n 4) 96) }}
  {{- $translated = append $translated ($prefix | replace "::0:0/" "::/" | replace "::0:" "::") }}
{{- end }}
- ipBlock:
    cidr: 0.0.0.0/0
    except: {{ uniq $v4 | toJson }}
- ipBlock: # the same addresses through NAT64
    cidr: 64:ff9b::/96
    except: {{ toJson $translated }}
{{- end }}
{{- if $open6 }}
- ipBlock:
    cidr: 2000::/3
    except: {{ uniq $v6 | toJson }}
{{- end }}
{{- end }}

{{/*
Port ranges as NetworkPolicy ports. Takes a list of "PORT" and "FIRST-LAST".
Ports 53 and 853 are cut out, since they would lead to other resolvers.
*/}}
{{- define "dnsguard.publicPorts" }}
{{- range . }}
  {{- $ends := splitList "-" . }}
  {{- range list (list 1 52) (list 54 852) (list 854 65535) }}
    {{- $first := max (first $ends | atoi) (first .) }}
    {{- $last := min (last $ends | atoi) (last .) }}
    {{- if le $first $last }}
- {protocol: TCP, port: {{ $first }}{{ if lt $first $last }}, endPort: {{ $last }}{{ end }}}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Pods of one namespace, as a NetworkPolicy peer. Takes `namespace` and `podLabels`. */}}
{{- define "dnsguard.podPeer" -}}
- namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: {{ quote .namespace }}}
  podSelector:
    matchLabels: {{ .podLabels | default dict | toJson }}
{{- end }}

{{/* The file from which the controller writes each namespace's NetworkPolicies. */}}
{{- define "dnsguard.network" -}}
{{- $plan := include "dnsguard.plan" . | fromJson }}
{{- $guard := include "dnsguard.podPeer" (dict "namespace" .Release.Namespace "podLabels" (include "dnsguard.selector" . | fromYaml)) -}}
labels:
  {{- include "dnsguard.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: dnsguard-controller
dns:
  to:
    {{- $guard | nindent 4 }}
  ports:
    - {protocol: UDP, port: 1053}
    - {protocol: TCP, port: 1053}
profiles:
{{- range ternary $plan.profiles list .Values.networkPolicy.enabled }}
  - name: {{ quote .name }}
    id: {{ quote .id }}
    namespaceSelector: {{ toJson .namespaceSelector }}
    podLabels: {{ toJson .podLabels }}
    egress:
      {{- with concat (ternary list $plan.gatewayPorts .direct) $plan.proxyPorts }}
      - to:
          {{- $guard | nindent 10 }}
        ports:
          {{- range . }}
          - {protocol: TCP, port: {{ int . }}}
          {{- end }}
      {{- end }}
      {{- $denied := concat ($.Values.policy.denyCIDRs | default list) (.denyCIDRs | default list) }}
      {{- $peers := include "dnsguard.publicPeers" (dict "root" $ "denied" $denied) | trim }}
      {{- $ports := include "dnsguard.publicPorts" .portRanges | trim }}
      {{- /* To Kubernetes an empty list of peers or ports means all of them. */}}
      {{- if and .direct $peers $ports }}
      - to:
          {{- $peers | nindent 10 }}
        ports:
          {{- $ports | nindent 10 }}
      {{- end }}
      {{- range .services }}
      - to:
          {{- include "dnsguard.podPeer" . | nindent 10 }}
        ports:
          - {protocol: TCP, port: {{ .targetPort | default .port | toJson }}}
      {{- end }}
      {{- with .egress }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
{{- end }}
{{- end }}
