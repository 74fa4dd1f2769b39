{{- $group := include "dnsguard.group" . }}
{{- $guard := include "dnsguard.name" . }}
{{- $controller := include "dnsguard.controllerName" . -}}
apiVersion: v1
kind: ServiceAccount
{{ include "dnsguard.metadata" . }}
---
# A guard only reads: pods and namespaces to know who asks, policies to know
# what they may reach, and the rest to answer for Services.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "dnsguard.clusterMetadata" (list . "") }}
rules:
  - apiGroups: [""]
    resources: [namespaces, pods, services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [{{ $group }}]
    resources: [egresspolicies]
    verbs: [list, watch]
---
apiVersion: v1
kind: ServiceAccount
{{ include "dnsguard.controllerMetadata" . }}
---
# An admission policy narrows its writes to its own NetworkPolicies, and to a namespace's conditions.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "dnsguard.clusterMetadata" (list . "controller.") }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces/status]
    verbs: [patch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [{{ $group }}]
    resources: [egresspolicies]
    verbs: [list, watch]
  - apiGroups: [{{ $group }}]
    resources: [egresspolicies/status]
    verbs: [update]
{{- range $prefix, $account := dict "" $guard "controller." $controller }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "dnsguard.clusterMetadata" (list $ $prefix) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $prefix }}{{ include "dnsguard.clusterName" $ }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
# For leader election, and to learn the date of the installation. A rule for create cannot name its object.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "dnsguard.controllerMetadata" . }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $controller }}]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [{{ $controller }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "dnsguard.controllerMetadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $controller }}}
subjects:
  - {kind: ServiceAccount, name: {{ $controller }}, namespace: {{ .Release.Namespace | quote }}}
---
# For teams. It does not write status, so what that says is the controller's word.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "dnsguard.clusterMetadata" (list . "egresspolicy-editor.") }}
    rbac.authorization.k8s.io/aggregate-to-admin: {{ .Values.egressPolicies.aggregateRoles | quote }}
rules:
  - apiGroups: [{{ $group }}]
    resources: [egresspolicies]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "dnsguard.clusterMetadata" (list . "egresspolicy-viewer.") }}
    rbac.authorization.k8s.io/aggregate-to-view: {{ .Values.egressPolicies.aggregateRoles | quote }}
rules:
  - apiGroups: [{{ $group }}]
    resources: [egresspolicies]
    verbs: [get, list, watch]
