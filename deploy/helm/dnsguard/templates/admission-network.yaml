{{- if .Values.admission.enabled }}
{{- $guard := include "dnsguard.clusterName" . }}
{{- $controller := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "dnsguard.controllerName" .) }}
{{- if .Values.networkPolicy.enabled }}
---
# NetworkPolicies add up, so whoever can write one in a guarded namespace could open a way out.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "dnsguard.clusterMetadata" (list . "networkpolicies.") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [networking.k8s.io], apiVersions: [v1], resources: [networkpolicies], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: not-the-controller
      expression: request.userInfo.username != '{{ $controller }}'
    - name: not-exempt
      expression: >-
        !request.userInfo.?groups.orValue([]).exists(group, group in {{ .Values.admission.exemptGroups | default list | toJson }})
    - name: not-the-end-of-the-namespace
      expression: >-
        request.operation != 'DELETE' ||
        !(request.userInfo.username in ['system:serviceaccount:kube-system:namespace-controller', 'system:kube-controller-manager'])
    - name: changes-the-rules
      expression: request.operation != 'UPDATE' || object.spec != oldObject.spec
    - name: not-the-charts-own
      expression: >-
        request.namespace != '{{ .Release.Namespace }}' ||
        !(request.name in ['{{ include "dnsguard.name" . }}', '{{ include "dnsguard.controllerName" . }}'])
  validations:
    - expression: >-
        !(request.operation == 'DELETE' ? oldObject : object).metadata.name.endsWith('.{{ $guard }}')
      reason: Forbidden
      message: dnsguard's controller keeps this NetworkPolicy. To reach another host, allow it in an EgressPolicy
    - expression: request.operation == 'DELETE' || size(object.spec.?egress.orValue([])) == 0
      reason: Forbidden
      message: >-
        dnsguard guards this namespace, and egress rules would lead past it. Allow hosts in an EgressPolicy, or ask for
        the route in the profile's services or egress. Only the groups in the chart's admission.exemptGroups may write such rules
{{- range (include "dnsguard.plan" . | fromJson).profiles }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "dnsguard.clusterMetadata" (list $ (printf "networkpolicies.%s." .name)) }}
spec:
  policyName: networkpolicies.{{ $guard }}
  validationActions: [Deny]
  matchResources:
    namespaceSelector: {{ toJson .namespaceSelector }}
{{- end }}
{{- end }}
---
# The limits on the controller that a role cannot state.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "dnsguard.clusterMetadata" (list . "controller.") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [networking.k8s.io], apiVersions: [v1], resources: [networkpolicies], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces/status], operations: [UPDATE]}
  matchConditions:
    - name: the-controller
      expression: request.userInfo.username == '{{ $controller }}'
  validations:
    - expression: request.resource.resource != 'networkpolicies' || request.name.endsWith('.{{ $guard }}')
      reason: Forbidden
      message: dnsguard's controller writes only its own NetworkPolicies
    - expression: >-
        request.resource.resource != 'namespaces' ||
        object.metadata.?labels == oldObject.metadata.?labels && object.metadata.?annotations == oldObject.metadata.?annotations
      reason: Forbidden
      message: dnsguard's controller changes no label or annotation of a namespace
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "dnsguard.clusterMetadata" (list . "controller.") }}
spec:
  policyName: controller.{{ $guard }}
  validationActions: [Deny]
{{- end }}
