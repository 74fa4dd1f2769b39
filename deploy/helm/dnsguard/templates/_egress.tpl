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
The TCP ports that a profile's rules name, as NetworkPolicy ports. Takes `policy` and `profile`.
Ports 53 and 853 are cut out, since they would lead to other resolvers.
*/}}
{{- define "dnsguard.publicPorts" }}
{{- $lists := list (.profile.ports | default .policy.ports | toString) }}
{{- range concat (.policy.allow | default list) (.profile.allow | default list) }}
  {{- if contains ":" . }}{{ $lists = append $lists (splitList ":" . | last) }}{{ end }}
{{- end }}
{{- range join "," $lists | replace "*" "1-65535" | splitList "," | uniq }}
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
