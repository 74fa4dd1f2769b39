{{- include "dnsguard.check" . -}}
# A copy for people and for `dnsguard validate`. Each replica has its own in an annotation.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "dnsguard.name" . }}-corefile
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "dnsguard.labels" . | nindent 4 }}
data:
  Corefile: |
    {{- include "dnsguard.corefile" . | nindent 4 }}
