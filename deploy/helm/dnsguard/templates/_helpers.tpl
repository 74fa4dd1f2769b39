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
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* A string as it is, and a number without the exponent that Helm gives to large ones. */}}
{{- define "dnsguard.scalar" -}}
{{ kindIs "string" . | ternary . (int64 .) }}
{{- end }}

{{/* The controller's pods have a name of their own, so that nothing meant for the guard's selects them. */}}
{{- define "dnsguard.controllerName" -}}
{{ include "dnsguard.name" . }}-controller
{{- end }}

{{- define "dnsguard.controllerSelector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}-controller
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "dnsguard.controllerMetadata" -}}
metadata:
  name: {{ include "dnsguard.controllerName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "dnsguard.labels" . | nindent 4 }}
{{- end }}

{{/* The metadata of an object outside any namespace. Takes the root and a prefix for its name. */}}
{{- define "dnsguard.clusterMetadata" -}}
metadata:
  name: {{ index . 1 }}{{ include "dnsguard.clusterName" (first .) }}
  labels:
    {{- include "dnsguard.labels" (first .) | nindent 4 }}
{{- end }}

{{- define "dnsguard.group" -}}
dnsguard.dnsguard.github.io
{{- end }}

{{/*
A file as an annotation of a pod, which a downwardAPI volume turns back into the file. A ReplicaSet
so keeps the files that it was made with, and a replica can restart whatever a later upgrade says.
Takes a dict of file names and contents.
*/}}
{{- define "dnsguard.fileAnnotations" }}
{{- if gt (len (toJson .)) 245760 }}
{{- fail "the policy is over 240 KiB, more than a pod's annotations hold: move long lists to listsConfigMap, with allowFiles and denyFiles" }}
{{- end }}
{{- range $name, $text := . }}
{{ include "dnsguard.group" . }}/{{ $name }}: |
  {{- $text | nindent 2 }}
{{- end }}
{{- end }}

{{- define "dnsguard.fileVolume" -}}
- name: config
  downwardAPI:
    items:
      {{- range $name, $_ := . }}
      - path: {{ $name }}
        fieldRef:
          fieldPath: metadata.annotations['{{ include "dnsguard.group" . }}/{{ $name }}']
      {{- end }}
{{- end }}

{{- define "dnsguard.podSecurity" -}}
runAsNonRoot: true
runAsUser: 10053
runAsGroup: 10053
fsGroup: 10053
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "dnsguard.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* Where pods run. Takes the root and the pods' selector. */}}
{{- define "dnsguard.placement" -}}
topologySpreadConstraints:
  {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels:
        {{- index $ 1 | nindent 8 }}
  {{- end }}
{{- range $key, $value := pick (first .).Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* The newest version of MutatingAdmissionPolicy that the cluster serves, or nothing. */}}
{{- define "dnsguard.mutationVersion" }}
{{- $version := "" }}
{{- range list "v1beta1" "v1" }}
  {{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}{{ $version = . }}{{ end }}
{{- end }}
{{- $version }}
{{- end }}
