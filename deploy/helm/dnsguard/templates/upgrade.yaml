{{- /*
Chart 0.1.0 owned the guarded pods' NetworkPolicies, and its replicas mounted a ConfigMap. Helm would
delete both at the start of an upgrade, which opens those pods and leaves those replicas unable to
restart. So each is carried over as it stands, until the controller has the one and no pod needs the other.
*/}}
{{- $name := include "dnsguard.name" . }}
{{- if .Release.IsUpgrade }}
{{- with lookup "v1" "ConfigMap" .Release.Namespace $name }}
{{- $mounted := false }}
{{- range (lookup "apps/v1" "ReplicaSet" $.Release.Namespace "").items }}
  {{- if .spec.replicas }}
    {{- range .spec.template.spec.volumes }}{{ $mounted = or $mounted (eq (dig "configMap" "name" "" .) $name) }}{{ end }}
  {{- end }}
{{- end }}
{{- if $mounted }}
---
apiVersion: v1
kind: ConfigMap
{{ include "dnsguard.metadata" $ }}
data: {{ toJson .data }}
{{- end }}
{{- end }}
{{- range $policy := (lookup "networking.k8s.io/v1" "NetworkPolicy" "" "").items }}
{{- $ours := hasSuffix (printf ".%s" (include "dnsguard.clusterName" $)) .metadata.name }}
{{- /* Helm stops at an object that it does not own, and any team can make one with our name and its label. */}}
{{- range $key, $value := dict "meta.helm.sh/release-name" $.Release.Name "meta.helm.sh/release-namespace" $.Release.Namespace }}
  {{- $ours = and $ours (eq (dig "metadata" "annotations" $key "" $policy) $value) }}
{{- end }}
{{- if and $ours (eq (dig "metadata" "labels" "app.kubernetes.io/managed-by" "" .) "Helm") }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .metadata.name }}
  namespace: {{ .metadata.namespace | quote }}
  labels: {{ toJson .metadata.labels }}
  annotations: {helm.sh/resource-policy: keep}
spec: {{ toJson .spec }}
{{- end }}
{{- end }}
{{- end }}
