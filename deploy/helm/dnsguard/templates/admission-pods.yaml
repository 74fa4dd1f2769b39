{{- if .Values.admission.enabled }}
{{- $plan := include "dnsguard.plan" . | fromJson }}
{{- $guard := include "dnsguard.clusterName" . }}
{{- $domain := .Values.clusterDomain }}
{{- $nameserver := first $plan.addresses }}
{{- $accounts := list (include "dnsguard.name" .) (include "dnsguard.controllerName" .) }}
{{- $notOurs := printf "request.namespace != %s || !(object.spec.?serviceAccountName.orValue('') in %s)" (toJson .Release.Namespace) (toJson $accounts) }}
{{- $version := include "dnsguard.mutationVersion" . }}

{{- if $version }}
---
# Points a guarded pod at the guard, with the search list that the kubelet gives any other pod.
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
{{ include "dnsguard.clusterMetadata" (list . "dns.") }}
spec:
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - {name: not-the-guard, expression: {{ quote $notOurs }}}
  variables:
    - name: searches
      expression: "[request.namespace + '.svc.{{ $domain }}', 'svc.{{ $domain }}', '{{ $domain }}']"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(object.spec.dnsConfig) ? [] : [JSONPatch{op: 'add', path: '/spec/dnsConfig', value: Object.spec.dnsConfig{}}]) +
          (has(object.spec.dnsConfig) && has(object.spec.dnsConfig.options) ? [] : [JSONPatch{op: 'add', path: '/spec/dnsConfig/options', value: []}]) +
          (object.spec.?dnsConfig.options.orValue([]).exists(o, o.name == 'ndots') ? [] :
            [JSONPatch{op: 'add', path: '/spec/dnsConfig/options/-', value: {'name': 'ndots', 'value': '5'}}]) +
          [
            JSONPatch{op: 'add', path: '/spec/dnsPolicy', value: 'None'},
            JSONPatch{op: 'add', path: '/spec/dnsConfig/nameservers', value: ['{{ $nameserver }}']},
            JSONPatch{op: 'add', path: '/spec/dnsConfig/searches',
              value: variables.searches + object.spec.?dnsConfig.searches.orValue([]).filter(s, !(s in variables.searches))}
          ]
{{- end }}

{{- range $plan.profiles }}
{{- $prefix := printf "pods.%s." .name }}
{{- if $version }}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
{{ include "dnsguard.clusterMetadata" (list $ $prefix) }}
spec:
  policyName: dns.{{ $guard }}
  matchResources:
    namespaceSelector: {{ toJson .namespaceSelector }}
    objectSelector: {matchLabels: {{ toJson .podLabels }}}
{{- end }}
---
# Judges a pod when it comes under the profile: as it is created, or as it gets the profile's labels.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "dnsguard.clusterMetadata" (list $ $prefix) }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {{ toJson .namespaceSelector }}
    objectSelector: {matchLabels: {{ toJson .podLabels }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE{{ if .podLabels }}, UPDATE{{ end }}]}
  matchConditions:
    - {name: not-the-guard, expression: {{ quote $notOurs }}}
    - name: newly-guarded
      expression: >-
        request.operation == 'CREATE'
        {{- range $key, $value := .podLabels }} || oldObject.metadata.?labels[?{{ toJson $key }}].orValue('') != {{ toJson $value }}{{ end }}
  variables:
    - name: conditions
      expression: >-
        namespaceObject.status.?conditions.orValue([]).filter(c, c.type == '{{ include "dnsguard.group" $ }}/{{ $guard }}')
  validations:
    - expression: "!object.spec.?hostNetwork.orValue(false)"
      reason: Forbidden
      message: dnsguard cannot guard a pod with hostNetwork, since no NetworkPolicy binds it and its address is the node's
    - expression: >-
        object.spec.dnsPolicy == 'None' && size(object.spec.?dnsConfig.nameservers.orValue([])) > 0 &&
        object.spec.dnsConfig.nameservers.all(server, server in {{ toJson $plan.addresses }})
      reason: Forbidden
      messageExpression: >-
        'dnsguard is the only resolver that this pod can reach. Add to its spec: ' +
        '{dnsPolicy: None, dnsConfig: {nameservers: ["{{ $nameserver }}"], searches: [' + request.namespace +
        '.svc.{{ $domain }}, svc.{{ $domain }}, {{ $domain }}], options: [{name: ndots, value: "5"}]}}'
    {{- if $.Values.networkPolicy.enabled }}
    # The controller lists a profile in its condition once the profile's NetworkPolicies exist.
    - expression: >-
        variables.conditions.exists(c, {{ toJson .id }} in c.message.split(';')[0].split(' '))
      reason: Forbidden
      messageExpression: >-
        'dnsguard has not closed this namespace yet for its profile {{ .name }}. ' +
        (variables.conditions.exists(c, c.status == 'False') ? variables.conditions[0].message :
        'Try again in a moment. If this lasts, look at the Deployment {{ $.Release.Namespace }}/{{ include "dnsguard.controllerName" $ }}')
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "dnsguard.clusterMetadata" (list $ $prefix) }}
spec:
  policyName: {{ $prefix }}{{ $guard }}
  validationActions: [Deny]
{{- end }}
{{- end }}
