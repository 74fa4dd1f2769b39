apiVersion: v1
kind: ServiceAccount
{{ include "dnsguard.metadata" . }}
---
# What the kubernetes plugin watches: pods to know who asks, the rest to answer for Services.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "dnsguard.clusterName" . }}
  labels:
    {{- include "dnsguard.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces, pods, services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "dnsguard.clusterName" . }}
  labels:
    {{- include "dnsguard.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "dnsguard.clusterName" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "dnsguard.name" . }}
    namespace: {{ .Release.Namespace | quote }}
