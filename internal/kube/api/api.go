// Package api defines the EgressPolicy resource. The chart's CRD is generated from these types.
//
// +kubebuilder:object:generate=true
// +groupName=dnsguard.dnsguard.github.io
// +versionName=v1alpha1
package api

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.22.0 object crd paths=. output:crd:dir=../../../deploy/helm/dnsguard/crd

import (
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The names by which the API server knows the resource.
const (
	Group    = "dnsguard.dnsguard.github.io"
	Version  = "v1alpha1"
	Kind     = "EgressPolicy"
	Resource = "egresspolicies"
)

// GroupVersion is the apiVersion of an EgressPolicy.
var GroupVersion = schema.GroupVersion{Group: Group, Version: Version}

// AddToScheme registers the types, for a client to decode them.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &EgressPolicy{}, &EgressPolicyList{})
	meta.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
