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
