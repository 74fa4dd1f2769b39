{{/*
What follows from the values, as JSON, so that the Corefile, the Service, the NetworkPolicies
and the admission policies cannot disagree:

  addresses     the Service's, one for each family
  profiles      each with its defaults filled in, and
                  namespaceSelector  as matchExpressions, also for `namespaces`
                  id                 its name and pod labels, as one word
                  portRanges         all that its rules name
  gatewayPorts  empty if every profile is direct
  unserved      ports that the gateway's profiles name and that it cannot serve
  proxyPorts    one, or none
  drainSeconds
*/}}
{{- define "dnsguard.plan" }}
{{- $proxyPorts := ternary (list (.Values.proxy.port | int | toString)) list (default false .Values.proxy.enabled) }}
{{- $own := list "53" "853" "1053" "9153" "9154" "9155" }}
{{- range $proxyPorts }}
  {{- if has . $own }}{{ fail (printf "proxy.port %s is one of the guard's own: choose another" .) }}{{ end }}
{{- end }}
{{- $presets := .Files.Get "presets.yaml" | fromYaml }}
{{- $profiles := list }}
{{- $wanted := list }}
{{- range .Values.profiles }}
  {{- $profile := deepCopy . }}
  {{- $_ := set $profile "unlisted" (.unlisted | default "deny") }}
  {{- $_ := set $profile "direct" (ternary .direct (ne $profile.unlisted "deny") (hasKey . "direct")) }}
  {{- $_ := set $profile "podLabels" (.podLabels | default dict) }}
  {{- $_ := set $profile "namespaceSelector" (include "dnsguard.namespaceSelector" (list $ .) | fromJson) }}

  {{- $pairs := list }}
  {{- range $key, $value := .podLabels }}{{ $pairs = append $pairs (printf "%s=%s" $key $value) }}{{ end }}
  {{- $_ := set $profile "id" (empty $pairs | ternary .name (printf "%s(%s)" .name (join "," $pairs))) }}

  {{- $lists := list (.ports | default $.Values.policy.ports | toString) }}
  {{- range concat ($.Values.policy.allow | default list) (.allow | default list) (.delegate | default list) }}
    {{- if contains ":" . }}
      {{- if not (regexMatch "^[^:/]+:[-0-9*,]+$" .) }}{{ fail (printf "the rule %q of profile %s is not NAME or NAME:PORTS" . $profile.name) }}{{ end }}
      {{- $lists = append $lists (splitList ":" . | last) }}
    {{- else if hasKey $presets (lower .) }}
      {{- $lists = append $lists (get $presets (lower .)) }}
    {{- end }}
  {{- end }}
  {{- $_ := set $profile "portRanges" (uniq $lists | join "," | replace "*" "1-65535" | splitList "," | compact | uniq) }}
  {{- if not $profile.direct }}{{ $wanted = concat $wanted (list "80" "443") $profile.portRanges }}{{ end }}
  {{- $profiles = append $profiles $profile }}
{{- end }}

{{- /* A Service has no port ranges, so each port is an entry of its own, and a long range is left out. */}}
{{- $gatewayPorts := list }}
{{- $unserved := list }}
{{- if $wanted }}
  {{- range concat $wanted (.Values.gateway.ports | default list | toStrings) | uniq }}
    {{- $first := splitList "-" . | first | atoi }}
    {{- $last := splitList "-" . | last | atoi }}
    {{- if gt (sub $last $first) 31 }}
      {{- $unserved = append $unserved . }}
    {{- else }}
      {{- range untilStep $first (add1 $last | int) 1 | toStrings }}
        {{- if has . (concat $own $proxyPorts) }}
          {{- $unserved = append $unserved . }}
        {{- else }}
          {{- $gatewayPorts = append $gatewayPorts . }}
        {{- end }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}

{{- toJson (dict
  "addresses" (.Values.service.clusterIPs | default (list .Values.service.clusterIP))
  "profiles" $profiles
  "gatewayPorts" (uniq $gatewayPorts)
  "unserved" (uniq $unserved)
  "proxyPorts" $proxyPorts
  "drainSeconds" (.Values.drainSeconds | default (or $gatewayPorts $proxyPorts | empty | ternary 10 300))) }}
{{- end }}

{{/* A profile's namespaces, as a label selector in JSON. Takes the root and the profile. */}}
{{- define "dnsguard.namespaceSelector" }}
{{- $profile := index . 1 }}
{{- $all := list }}
{{- if not (hasKey $profile "namespaceSelector") }}
  {{- $names := $profile.namespaces | default (list (first .).Release.Namespace) }}
  {{- $all = list (dict "key" "kubernetes.io/metadata.name" "operator" "In" "values" $names) }}
{{- else if $profile.namespaces }}
  {{- fail (printf "profile %s has both namespaces and namespaceSelector: keep one" $profile.name) }}
{{- else }}
  {{- range $key, $value := $profile.namespaceSelector.matchLabels }}
    {{- $all = append $all (dict "key" $key "operator" "In" "values" (list $value)) }}
  {{- end }}
  {{- $all = concat $all ($profile.namespaceSelector.matchExpressions | default list) }}
  {{- if not $all }}
    {{- fail (printf "the empty namespaceSelector of profile %s would take kube-system too: name a label" $profile.name) }}
  {{- end }}
{{- end }}
{{- toJson (dict "matchExpressions" $all) }}
{{- end }}

{{/* Stops at values that the schema cannot judge. */}}
{{- define "dnsguard.check" }}
{{- $plan := include "dnsguard.plan" . | fromJson }}
{{- range $plan.addresses }}
  {{- if has . $.Values.upstream.servers }}{{ fail "upstream.servers names the guard's own Service: give it a real resolver" }}{{ end }}
{{- end }}
{{- if and (eq (len $plan.addresses) 2) (eq (first $plan.addresses | contains ":") (last $plan.addresses | contains ":")) }}
  {{- fail "service.clusterIPs takes one IPv4 and one IPv6 address" }}
{{- end }}
{{- range include "dnsguard.labels" . | fromYaml | keys }}
  {{- if hasKey ($.Values.podLabels | default dict) . }}{{ fail (printf "podLabels cannot change %s, which the chart sets" .) }}{{ end }}
{{- end }}
{{- range $i, $profile := $plan.profiles }}
  {{- $own := .namespaceSelector.matchExpressions }}
  {{- $left := (first $own).values }}
  {{- range slice $plan.profiles 0 $i }}
    {{- if eq .name $profile.name }}{{ fail (printf "two profiles are named %s: rename one" .name) }}{{ end }}
    {{- $wider := true }}
    {{- range $key, $value := .podLabels }}{{ $wider = and $wider (eq (get $profile.podLabels $key) $value) }}{{ end }}
    {{- $theirs := .namespaceSelector.matchExpressions }}
    {{- range rest $theirs }}{{ $wider = and $wider (has . $own) }}{{ end }}
    {{- if and $wider (eq (first $theirs).key (first $own).key) }}
      {{- range (first $theirs).values }}{{ $left = without $left . }}{{ end }}
    {{- end }}
  {{- end }}
  {{- if not $left }}
    {{- fail (printf "earlier profiles take every pod of profile %s, since the first that matches wins: move it up" .name) }}
  {{- end }}
{{- end }}
{{- if and (contains "_file /etc/dnsguard-lists/" (include "dnsguard.corefile" .)) (not .Values.listsConfigMap) }}
  {{- fail "allowFiles and denyFiles name keys of a ConfigMap: set listsConfigMap to its name" }}
{{- end }}
{{- end }}
