{{- define "dnsguard.name" -}}
{{- contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* For objects outside the release's namespace, where two releases of one name could meet. */}}
{{- define "dnsguard.clusterName" -}}
{{ include "dnsguard.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "dnsguard.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "dnsguard.labels" -}}
{{ include "dnsguard.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of most objects. It ends in the labels, so that a caller can add to them. */}}
{{- define "dnsguard.metadata" -}}
metadata:
  name: {{ include "dnsguard.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "dnsguard.labels" . | nindent 4 }}
{{- end }}

{{- define "dnsguard.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* A string as it is, and a number without the exponent that Helm gives to large ones. */}}
{{- define "dnsguard.scalar" -}}
{{ kindIs "string" . | ternary . (int64 .) }}
{{- end }}
