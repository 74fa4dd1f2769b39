{{- /*
Not under crds/, which Helm neither installs nor changes in an upgrade. An uninstall keeps it,
and with it the teams' policies. Where another release has installed it, this one leaves it be.
*/}}
{{- $crd := .Files.Get (printf "crd/%s_egresspolicies.yaml" (include "dnsguard.group" .)) | fromYaml }}
{{- if .Values.egressPolicies.installCRD }}
{{- $live := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $owner := dig "metadata" "annotations" dict $live }}
{{- if or (not $live) (and (eq (get $owner "meta.helm.sh/release-name") .Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") .Release.Namespace)) }}
{{- $_ := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
{{- $_ := set $crd.metadata.annotations "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{ toYaml $crd }}
{{- end }}
{{- end }}
