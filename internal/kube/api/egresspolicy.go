package api

import meta "k8s.io/apimachinery/pkg/apis/meta/v1"

// The limits that the CRD's schema states. The markers below repeat them.
const (
	MaxRules      = 1000 // in each of allow and deny
	MaxRuleLength = 512
	MaxRefused    = 2 * MaxRules
)

// EgressPolicy adds rules to the profile of the pods that it selects, in its own namespace.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=egp,categories=dnsguard
// +kubebuilder:printcolumn:name=Accepted,type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].status`
// +kubebuilder:printcolumn:name=Pod-Selector,type=string,JSONPath=`.status.podSelector`
// +kubebuilder:printcolumn:name=Profiles,type=string,JSONPath=`.status.profiles`
// +kubebuilder:printcolumn:name=Rules,type=string,JSONPath=`.status.rules`,description="Rules wholly in force, out of all"
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].message`,priority=1
type EgressPolicy struct {
	meta.TypeMeta   `json:",inline"`
	meta.ObjectMeta `json:"metadata,omitempty"`

	Spec EgressPolicySpec `json:"spec"`
	// +optional
	Status EgressPolicyStatus `json:"status,omitzero"`
}

// EgressPolicySpec is what a namespace's owners ask for.
type EgressPolicySpec struct {
	// The pods of this namespace that get the rules. Empty, or left out, selects all.
	//
	// +optional
	// +kubebuilder:validation:XValidation:rule="!has(self.matchLabels) || size(self.matchLabels) <= 32",message="at most 32 matchLabels"
	// +kubebuilder:validation:XValidation:rule="!has(self.matchExpressions) || size(self.matchExpressions) <= 32",message="at most 32 matchExpressions"
	// +kubebuilder:validation:XValidation:rule="!has(self.matchExpressions) || self.matchExpressions.all(e, e.operator in ['In', 'NotIn', 'Exists', 'DoesNotExist'])",message="operator is one of In, NotIn, Exists and DoesNotExist"
	// +kubebuilder:validation:XValidation:rule="!has(self.matchExpressions) || self.matchExpressions.all(e, !has(e.values) || size(e.values) <= 32)",message="at most 32 values in an expression"
	PodSelector meta.LabelSelector `json:"podSelector"`

	// Hosts that the pods may reach, each as NAME, NAME:PORTS or @preset. A name may start
	// with "*." for one more label or "**." for several. A rule counts only as far as the
	// delegate lines of the pod's profile cover it.
	//
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1000
	// +kubebuilder:validation:items:MaxLength=512
	Allow []string `json:"allow,omitempty"`

	// Names that the pods may not reach, each with all below it. Deny always wins.
	//
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1000
	// +kubebuilder:validation:items:MaxLength=512
	Deny []string `json:"deny,omitempty"`
}

// Accepted is the type of the one condition. It is True when every rule is wholly in force.
const Accepted = "Accepted"

// The reasons of the Accepted condition.
const (
	ReasonAccepted     = "Accepted"
	ReasonRulesRefused = "RulesRefused" // those in Refused are left out, and the rest are in force
	ReasonNoProfile    = "NoProfile"    // no profile takes the selected pods
	ReasonOverBudget   = "OverBudget"   // the namespace has too many objects, rules or ports
	ReasonInvalid      = "Invalid"      // the object as a whole is at fault
)

// EgressPolicyStatus is what the guards make of the spec.
type EgressPolicyStatus struct {
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []meta.Condition `json:"conditions,omitempty"`

	// The installation of dnsguard that wrote this status.
	// +optional
	Guard string `json:"guard,omitempty"`

	// The spec's podSelector, as kubectl's --selector takes it.
	// +optional
	PodSelector string `json:"podSelector,omitempty"`

	// The profiles that the selected pods can have, separated by commas.
	// +optional
	Profiles string `json:"profiles,omitempty"`

	// How many rules are wholly in force, out of how many, such as "2/3".
	// +optional
	Rules string `json:"rules,omitempty"`

	// The rules that are left out, wholly or on some ports.
	//
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=2000
	Refused []RefusedRule `json:"refused,omitempty"`
}

// RefusedRule names one rule that is left out, and says why.
type RefusedRule struct {
	// Where the rule stands, such as "allow[2]".
	Field string `json:"field"`
	// The rule as it is written.
	Rule string `json:"rule"`
	// Why it is left out.
	Message string `json:"message"`
	// The profiles that leave it out for this reason, separated by commas.
	// +optional
	Profiles string `json:"profiles,omitempty"`
}

// EgressPolicyList is a list of EgressPolicies.
//
// +kubebuilder:object:root=true
type EgressPolicyList struct {
	meta.TypeMeta `json:",inline"`
	meta.ListMeta `json:"metadata,omitempty"`

	Items []EgressPolicy `json:"items"`
}
