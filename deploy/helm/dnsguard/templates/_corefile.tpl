{{/*
One block, and no plugin ahead of the guard that would turn its fast path off.
With `noSecrets` beside the root's keys, it lacks the lines that read a Secret.
*/}}
{{- define "dnsguard.corefile" -}}
{{- $plan := include "dnsguard.plan" . | fromJson }}
{{- $domain := .Values.clusterDomain -}}
.:1053 {
    errors
    health :9154
    ready :9155
    prometheus :9153
    guard {
        {{- include "dnsguard.rules" .Values.policy | trim | nindent 8 }}
        {{- range $key, $line := dict "minTTL" "min_ttl" "maxTTL" "max_ttl" "timeout" "timeout" "maxHosts" "max_hosts" "refuseWith" "refuse_with" "ech" "ech" }}
        {{- with get $.Values.policy $key }}
        {{ $line }} {{ include "dnsguard.scalar" . }}
        {{- end }}
        {{- end }}
        {{- with .Values.policy.nat64 }}
        nat64 {{ join " " . }}
        {{- end }}
        {{- with .Values.policy.search }}
        search {{ join " " . }}
        {{- end }}
        {{- if ne $domain "cluster.local" }}
        search *.svc.{{ $domain }} svc.{{ $domain }} {{ $domain }}
        {{- end }}
        audit stdout{{ if .Values.audit.denialsOnly }} denials{{ end }}
        {{- if and .Values.audit.keySecret (not .noSecrets) }}
        audit_key /etc/dnsguard-audit/key
        {{- end }}
        {{- if $plan.gatewayPorts }}
        gateway {{ join " " $plan.addresses }}{{ with without $plan.gatewayPorts "80" "443" }} {{ join "," . }}{{ end }}
        {{- end }}
        {{- range $plan.proxyPorts }}
        proxy :{{ . }}
        {{- end }}
        {{- if and .Values.upstream.proxySecret (not .noSecrets) }}
        via $UPSTREAM_PROXY
        {{- end }}
        {{- range $plan.profiles }}

        profile {{ .name }} {
            {{- range .namespaceSelector.matchExpressions }}
            from metadata kubernetes/client-namespace{{ if ne .key "kubernetes.io/metadata.name" }}-label/{{ .key }}{{ end }} {{ join " " .values }}
            {{- end }}
            {{- range $key, $value := .podLabels }}
            from metadata kubernetes/client-label/{{ $key }} {{ $value }}
            {{- end }}
            unlisted {{ .unlisted }}
            {{- if and .direct $plan.gatewayPorts }}
            direct
            {{- end }}
            {{- range .delegate }}
            delegate {{ . }}
            {{- end }}
            {{- with include "dnsguard.rules" . | trim }}
            {{- . | nindent 12 }}
            {{- end }}
            {{- range .allowPrivate }}
            allow_private {{ .name }} {{ join " " .cidrs }}
            {{- end }}
            {{- range .services }}
            allow_service {{ .name }}.{{ .namespace }}.svc.{{ $domain }}:{{ int .port }}
            {{- end }}
        }
        {{- end }}
    }
    kubernetes {{ $domain }} {
        pods disabled
    }
    forward . {{ join " " .Values.upstream.servers }}
    {{- with .Values.upstream.tlsServerName }} {
        tls_servername {{ . }}
    }
    {{- end }}
}
{{- end }}

{{/* The lines that the top level and a profile have in common. */}}
{{- define "dnsguard.rules" }}
{{- range .allow }}
allow {{ . }}
{{- end }}
{{- range .allowFiles }}
allow_file /etc/dnsguard-lists/{{ . }}
{{- end }}
{{- range .deny }}
deny {{ . }}
{{- end }}
{{- range .denyFiles }}
deny_file /etc/dnsguard-lists/{{ . }}
{{- end }}
{{- range .denyCIDRs }}
deny_cidr {{ . }}
{{- end }}
{{- with .ports }}
ports {{ . }}
{{- end }}
{{- with .action }}
action {{ . }}
{{- end }}
{{- end }}
