{{- if .Values.admission.enabled }}
{{- $guard := include "dnsguard.clusterName" . }}
# Every replica keeps every EgressPolicy in memory, so one namespace must not add them without end.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "dnsguard.clusterMetadata" (list . "budget.") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [{{ include "dnsguard.group" . }}], apiVersions: ["*"], resources: [egresspolicies], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: adds-rules
      expression: >-
        request.operation == 'CREATE' ||
        size(object.spec.?allow.orValue([])) > size(oldObject.spec.?allow.orValue([])) ||
        size(object.spec.?deny.orValue([])) > size(oldObject.spec.?deny.orValue([]))
  variables:
    - name: conditions
      expression: >-
        namespaceObject.status.?conditions.orValue([]).filter(c, c.type == '{{ include "dnsguard.group" . }}/budget.{{ $guard }}')
    - name: onlyDenies
      expression: >-
        size(object.spec.?deny.orValue([])) > 0 &&
        size(object.spec.?allow.orValue([])) <= (request.operation == 'CREATE' ? 0 : size(oldObject.spec.?allow.orValue([])))
  validations:
    - expression: variables.conditions.all(c, c.reason == 'TooManyAllowed' && variables.onlyDenies)
      reason: Forbidden
      messageExpression: "'dnsguard takes no more rules here until some are removed. ' + variables.conditions[0].message"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "dnsguard.clusterMetadata" (list . "budget.") }}
spec:
  policyName: budget.{{ $guard }}
  validationActions: [Deny]
{{- end }}
