{{/* One block, and no plugin ahead of the guard that would turn its fast path off. */}}
{{- define "dnsguard.corefile" -}}
{{- $domain := .Values.clusterDomain -}}
.:1053 {
    errors
    health :8080
    ready :8181
    prometheus :9153
    metadata
    guard {
        {{- include "dnsguard.rules" .Values.policy | trim | nindent 8 }}
        {{- range $key, $line := dict "minTTL" "min_ttl" "maxTTL" "max_ttl" "timeout" "timeout" "maxHosts" "max_hosts" "refuseWith" "refuse_with" }}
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
        {{- if .Values.audit.keySecret }}
        audit_key /etc/dnsguard-audit/key
        {{- end }}
        {{- range .Values.profiles }}

        profile {{ .name }} {
            from metadata kubernetes/client-namespace {{ .namespaces | default (list $.Release.Namespace) | join " " }}
            {{- range $key, $value := .podLabels }}
            from metadata kubernetes/client-label/{{ $key }} {{ $value }}
            {{- end }}
            unlisted {{ .unlisted | default "deny" }}
            {{- with include "dnsguard.rules" . | trim }}
            {{- . | nindent 12 }}
            {{- end }}
            {{- range .allowPrivate }}
            allow_private {{ .name }} {{ join " " .cidrs }}
            {{- end }}
            {{- /* The API server picks a Service's address, from whichever private range the cluster has. */}}
            {{- range .services }}
            allow_private {{ .name }}.{{ .namespace }}.svc.{{ $domain }}:{{ int .port }} 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 fc00::/7
            {{- end }}
        }
        {{- end }}
    }
    kubernetes {{ $domain }} {
        pods verified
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
