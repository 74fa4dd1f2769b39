---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: egresspolicies.dnsguard.dnsguard.github.io
spec:
  group: dnsguard.dnsguard.github.io
  names:
    categories:
    - dnsguard
    kind: EgressPolicy
    listKind: EgressPolicyList
    plural: egresspolicies
    shortNames:
    - egp
    singular: egresspolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.podSelector
      name: Pod-Selector
      type: string
    - jsonPath: .status.profiles
      name: Profiles
      type: string
    - description: Rules wholly in force, out of all
      jsonPath: .status.rules
      name: Rules
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Accepted")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: EgressPolicy adds rules to the profile of the pods that it selects,
          in its own namespace.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: EgressPolicySpec is what a namespace's owners ask for.
            properties:
              allow:
                description: |-
                  Hosts that the pods may reach, each as NAME, NAME:PORTS or @preset. A name may start
                  with "*." for one more label or "**." for several. A rule counts only as far as the
                  delegate lines of the pod's profile cover it.
                items:
                  maxLength: 512
                  type: string
                maxItems: 1000
                type: array
                x-kubernetes-list-type: atomic
              deny:
                description: Names that the pods may not reach, each with all below
                  it. Deny always wins.
                items:
                  maxLength: 512
                  type: string
                maxItems: 1000
                type: array
                x-kubernetes-list-type: atomic
              podSelector:
                description: The pods of this namespace that get the rules. Empty,
                  or left out, selects all.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: at most 32 matchLabels
                  rule: '!has(self.matchLabels) || size(self.matchLabels) <= 32'
                - message: at most 32 matchExpressions
                  rule: '!has(self.matchExpressions) || size(self.matchExpressions)
                    <= 32'
                - message: operator is one of In, NotIn, Exists and DoesNotExist
                  rule: '!has(self.matchExpressions) || self.matchExpressions.all(e,
                    e.operator in [''In'', ''NotIn'', ''Exists'', ''DoesNotExist''])'
                - message: at most 32 values in an expression
                  rule: '!has(self.matchExpressions) || self.matchExpressions.all(e,
                    !has(e.values) || size(e.values) <= 32)'
            type: object
          status:
            description: EgressPolicyStatus is what the guards make of the spec.
            properties:
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              guard:
                description: The installation of dnsguard that wrote this status.
                type: string
              podSelector:
                description: The spec's podSelector, as kubectl's --selector takes
                  it.
                type: string
              profiles:
                description: The profiles that the selected pods can have, separated
                  by commas.
                type: string
              refused:
                description: The rules that are left out, wholly or on some ports.
                items:
                  description: RefusedRule names one rule that is left out, and says
                    why.
                  properties:
                    field:
                      description: Where the rule stands, such as "allow[2]".
                      type: string
                    message:
                      description: Why it is left out.
                      type: string
                    profiles:
                      description: The profiles that leave it out for this reason,
                        separated by commas.
                      type: string
                    rule:
                      description: The rule as it is written.
                      type: string
                  required:
                  - field
                  - message
                  - rule
                  type: object
                maxItems: 2000
                type: array
                x-kubernetes-list-type: atomic
              rules:
                description: How many rules are wholly in force, out of how many,
                  such as "2/3".
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
