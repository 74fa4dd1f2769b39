{{- if has .Values.service.clusterIP .Values.upstream.servers }}
{{- fail "upstream.servers names the guard's own Service: give it a real resolver" }}
{{- end }}
{{- range $i, $profile := .Values.profiles }}
{{- $left := .namespaces | default (list $.Release.Namespace) }}
{{- $labels := .podLabels | default dict }}
{{- range slice $.Values.profiles 0 $i }}
  {{- if eq .name $profile.name }}{{ fail (printf "two profiles are named %s: rename one" .name) }}{{ end }}
  {{- $wider := true }}
  {{- range $key, $value := .podLabels }}{{ $wider = and $wider (eq (get $labels $key) $value) }}{{ end }}
  {{- if $wider }}{{ range .namespaces | default (list $.Release.Namespace) }}{{ $left = without $left . }}{{ end }}{{ end }}
{{- end }}
{{- if not $left }}
{{- fail (printf "earlier profiles take every pod of profile %s, since the first that matches wins: move it up" .name) }}
{{- end }}
{{- end }}
{{- $corefile := include "dnsguard.corefile" . }}
{{- if and (contains "_file /etc/dnsguard-lists/" $corefile) (not .Values.listsConfigMap) }}
{{- fail "allowFiles and denyFiles name keys of a ConfigMap: set listsConfigMap to its name" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
{{ include "dnsguard.metadata" . }}
data:
  Corefile: |
    {{- $corefile | nindent 4 }}
