package controller

import (
	"testing"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
)

// A real API server cannot be made to leave the controller's cache behind.
func TestAStaleCacheCannotReopenANamespace(t *testing.T) {
	namespace := &core.Namespace{ObjectMeta: meta.ObjectMeta{Name: "team"}}
	c := fake.NewClientBuilder().WithObjects(namespace).Build()
	if err := c.Get(t.Context(), client.ObjectKeyFromObject(namespace), namespace); err != nil {
		t.Fatal(err)
	}
	report := func(wasClosed bool) error {
		condition := describe(numbered([]map[string]string{nil}).Close("guard", "team", nil), []string{"database"}, wasClosed)
		return setCondition(t.Context(), c, namespace.DeepCopy(), conditionType("guard"), condition, meta.Time{})
	}
	if closing, reopening := report(true), report(false); closing != nil || !apierrors.IsConflict(reopening) {
		t.Errorf("closing gave %v, and reopening %v", closing, reopening)
	}
}
