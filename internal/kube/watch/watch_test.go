package watch

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/kube/api"
	"github.com/dnsguard/dnsguard/internal/kube/egress"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

func TestMain(m *testing.M) {
	utilruntime.ErrorHandlers = nil // One of them compares synctest's clock with the real one, and sleeps for years.
	m.Run()
}

// server stands for one resource of an API server, so that a test can order events and
// outages exactly, on synctest's clock. test/ship runs the same code against a real one.
type server struct {
	mu      sync.Mutex
	objects map[string]runtime.Object
	err     error
	watch   *apiwatch.RaceFreeFakeWatcher
}

func (s *server) ListWithContext(context.Context, meta.ListOptions) (runtime.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := new(meta.List)
	for _, o := range s.objects {
		list.Items = append(list.Items, runtime.RawExtension{Object: o})
	}
	return list, s.err
}

func (s *server) WatchWithContext(_ context.Context, options meta.ListOptions) (apiwatch.Interface, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if options.SendInitialEvents != nil {
		return nil, errors.New("this server does not stream lists")
	}
	s.watch = apiwatch.NewRaceFreeFake()
	return s.watch, s.err
}

// fail ends the watch, and makes every request fail until it is called with nil.
func (s *server) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = err
	if s.watch != nil && err != nil {
		s.watch.Stop()
	}
}

func (s *server) send(event apiwatch.EventType, o runtime.Object) {
	s.mu.Lock()
	key := keyOf(o.(meta.Object)).String()
	s.objects[key] = o
	if event == apiwatch.Deleted {
		delete(s.objects, key)
	}
	if s.watch != nil {
		s.watch.Action(event, o)
	}
	s.mu.Unlock()
	synctest.Wait()
}

func (s *server) put(o runtime.Object)    { s.send(apiwatch.Modified, o) }
func (s *server) remove(o runtime.Object) { s.send(apiwatch.Deleted, o) }

type world struct {
	*testing.T
	servers    [resourceCount]*server
	cluster    *Cluster
	identifier *Identifier
	policy     *policy.Policy
}

func parse(t testing.TB, profiles ...string) *config.Config {
	t.Helper()
	conf := config.Default()
	line := func(text string) *config.Line {
		words := strings.Fields(text)
		return &config.Line{Word: words[0], Args: words[1:]}
	}
	for _, text := range profiles {
		lines := strings.Split(text, ";")
		profile := line("profile " + lines[0])
		for _, inner := range lines[1:] {
			profile.Block = append(profile.Block, line(inner))
		}
		if err := conf.Add(profile); err != nil {
			t.Fatal(err)
		}
	}
	return conf
}

const (
	leads = "leads;from metadata kubernetes/client-label/role lead;allow admin.example"
	teams = "teams;from metadata kubernetes/client-namespace-label/guarded yes;delegate any;allow base.example"
)

func newWorld(t *testing.T, profiles ...string) *world {
	conf := parse(t, profiles...)
	w := &world{T: t, cluster: New(), policy: policy.Compile(&conf.Policy, nil)}
	w.identifier = w.cluster.Identifier(conf, nil)
	for r := range w.servers {
		w.servers[r] = &server{objects: map[string]runtime.Object{}}
	}
	w.servers[namespaces].put(guarded("a", "yes"))
	w.servers[namespaces].put(guarded("b", "yes"))
	return w
}

func (w *world) start() *world {
	go w.cluster.run(w.Context(), func(r resource) cache.ListerWatcherWithContext { return w.servers[r] })
	synctest.Wait()
	return w
}

func guarded(name, value string) *meta.PartialObjectMetadata {
	return &meta.PartialObjectMetadata{ObjectMeta: meta.ObjectMeta{Name: name, Labels: map[string]string{"guarded": value}}}
}

func metaOf(key string) meta.ObjectMeta {
	namespace, name, _ := strings.Cut(key, "/")
	return meta.ObjectMeta{Namespace: namespace, Name: name}
}

func running(key, role string, addrs ...string) *core.Pod {
	p := &core.Pod{ObjectMeta: metaOf(key), Status: core.PodStatus{Phase: core.PodRunning}}
	p.Labels = map[string]string{"role": role}
	for _, addr := range addrs {
		p.Status.PodIPs = append(p.Status.PodIPs, core.PodIP{IP: addr})
	}
	return p
}

func policyFor(key, role string, allow ...string) *api.EgressPolicy {
	return &api.EgressPolicy{ObjectMeta: metaOf(key), Spec: api.EgressPolicySpec{PodSelector: meta.LabelSelector{MatchLabels: map[string]string{"role": role}}, Allow: allow}}
}

// want checks who an address is and which hosts it may ask, or why it has to wait.
func (w *world) want(addr, want string) {
	w.Helper()
	for range 2 { // The second time, it is remembered.
		who := w.identifier.Identify(w.policy, engine.Client{Addr: netip.MustParseAddr(addr)})
		got := who.Agent
		switch {
		case who.Why != verdict.Rule{}:
			got = who.Why.String()
		case who.Profile != nil:
			got += " " + who.Profile.Name
			for _, host := range []verdict.Host{"admin", "base", "one", "two"} {
				var r policy.Ruling
				who.Profile.JudgeName(host+".example", 443, &r)
				if r.Outcome == verdict.Allow {
					got += " " + string(host)
				}
			}
		}
		if got != want {
			w.Fatalf("%s is %q, want %q", addr, got, want)
		}
	}
}

const unknown = "pod unknown: no pod has this address"

func TestIdentityChangesWithEachEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, leads, teams).start()
		w.want("10.0.0.1", unknown)
		first := running("a/first", "lead", "10.0.0.1", "fd00::1")
		w.servers[pods].put(first)
		w.want("10.0.0.1", "a/first leads admin")
		w.want("fd00::1", "a/first leads admin")

		first = running("a/first", "coder", "10.0.0.1", "fd00::1")
		first.DeletionTimestamp = &meta.Time{Time: time.Now()}
		w.servers[pods].put(first)
		w.want("10.0.0.1", "a/first teams base")

		w.servers[pods].put(running("b/second", "lead", "10.0.0.1"))
		w.want("10.0.0.1", "pod ambiguous: this address is claimed by a/first and b/second")
		first = first.DeepCopy()
		first.Status.Phase = core.PodSucceeded
		w.servers[pods].put(first)
		w.want("10.0.0.1", "b/second leads admin")
		w.want("fd00::1", unknown)

		w.servers[pods].remove(running("b/second", "lead", "10.0.0.1"))
		w.want("10.0.0.1", unknown)
	})
}

func TestAPodWaitsForItsNamespaceAndFollowsItsLabels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, teams, "open;from 10.0.0.0/8;unlisted allow").start()
		w.servers[pods].put(running("new/pod", "coder", "10.0.0.1"))
		w.want("10.0.0.1", "pod unknown: its namespace is not listed")
		w.servers[namespaces].put(guarded("new", "yes"))
		w.want("10.0.0.1", "new/pod teams base")
		w.servers[namespaces].put(guarded("new", "no"))
		w.want("10.0.0.1", "new/pod open admin base one two")
	})
}

func TestAnEgressPolicyBindsOnlyThePodsThatItSelects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, leads, teams).start()
		for i, p := range [][2]string{{"a/coder", "coder"}, {"a/tester", "tester"}, {"b/coder", "coder"}, {"a/lead", "lead"}} {
			w.servers[pods].put(running(p[0], p[1], fmt.Sprint("10.0.0.", i+1)))
		}
		w.want("10.0.0.1", "a/coder teams base")
		w.servers[policies].put(policyFor("a/coders", "coder", "one.example", "not a rule"))
		w.servers[policies].put(policyFor("a/leads", "lead", "one.example"))
		w.want("10.0.0.1", "a/coder teams base one")
		w.want("10.0.0.2", "a/tester teams base")
		w.want("10.0.0.3", "b/coder teams base")
		w.want("10.0.0.4", "a/lead leads admin")

		edited := policyFor("a/coders", "coder", "two.example")
		edited.Spec.Deny = []string{"base.example"}
		w.servers[policies].put(edited)
		w.want("10.0.0.1", "a/coder teams two")

		// A reload reviews the same objects against the new delegate lines.
		before := w.policy
		w.policy = policy.Compile(&parse(t, strings.Replace(teams, "any", "one.example", 1)).Policy, nil)
		w.want("10.0.0.1", "a/coder teams")
		w.policy = before
		w.servers[policies].remove(edited)
		w.want("10.0.0.1", "a/coder teams base")
	})
}

func TestNoDenyRuleIsLostToTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, teams).start()
		w.servers[pods].put(running("a/coder", "coder", "10.0.0.1"))
		w.servers[pods].put(running("a/tester", "tester", "10.0.0.2"))
		full := slices.Repeat([]string{"filler.example"}, api.MaxRules)
		fill := func(spec api.EgressPolicySpec) {
			for i := range egress.MaxRules / api.MaxRules {
				w.servers[policies].put(&api.EgressPolicy{ObjectMeta: metaOf(fmt.Sprint("a/filler-", i)), Spec: spec})
			}
		}
		last := policyFor("a/last", "coder", "one.example")
		last.Spec.Deny = []string{"base.example"}
		w.servers[policies].put(last)
		w.want("10.0.0.1", "a/coder teams one")

		fill(api.EgressPolicySpec{Allow: full})
		w.want("10.0.0.1", "a/coder teams")
		fill(api.EgressPolicySpec{Deny: full})
		w.want("10.0.0.1", "pod closed: the deny rules of EgressPolicy/a/last are past the namespace's budget")
		w.want("10.0.0.2", "a/tester teams base")
		fill(api.EgressPolicySpec{})
		w.want("10.0.0.1", "a/coder teams one")
	})
}

func TestAnOutageKeepsRightsAndShowsAsStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, teams).start()
		w.servers[pods].put(running("a/stays", "coder", "10.0.0.1"))
		w.servers[pods].put(running("a/goes", "coder", "10.0.0.2"))
		time.Sleep(time.Hour)
		if stale := w.cluster.feeds[pods].stale(); stale != 0 {
			t.Errorf("a quiet watch is %s stale", stale)
		}
		w.servers[pods].fail(errors.New("no route to host"))
		w.servers[pods].remove(running("a/goes", "coder"))
		w.servers[pods].put(running("a/comes", "coder", "10.0.0.3"))
		time.Sleep(10 * time.Minute)
		w.want("10.0.0.1", "a/stays teams base")
		w.want("10.0.0.3", unknown)
		if stale := w.cluster.feeds[pods].stale(); stale != 10*time.Minute || !w.identifier.Ready() {
			t.Errorf("stale for %s, ready %v", stale, w.identifier.Ready())
		}
		w.servers[pods].fail(nil)
		time.Sleep(10 * time.Second)
		w.want("10.0.0.2", unknown)
		w.want("10.0.0.3", "a/comes teams base")
		if stale := w.cluster.feeds[pods].stale(); stale != 0 {
			t.Errorf("still %s stale", stale)
		}
	})
}

func TestReadiness(t *testing.T) {
	forbidden, missing := apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no")), apierrors.NewNotFound(schema.GroupResource{}, "")
	for _, c := range []struct {
		profile string
		failing resource
		err     error
		ready   bool
	}{
		{teams, pods, errors.New("away"), false},
		{teams, namespaces, forbidden, false},
		{teams, policies, forbidden, false},
		{leads, policies, errors.New("away"), false},
		{leads, policies, forbidden, true},
		{teams, policies, missing, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, c.profile)
			w.servers[pods].put(running("a/pod", "lead", "10.0.0.1"))
			w.servers[c.failing].fail(c.err)
			if w.start().identifier.Ready() != c.ready {
				t.Fatalf("%+v: got the opposite", c)
			}
			if !c.ready {
				w.want("10.0.0.1", "pod unknown: the cluster is not listed yet")
			}
			w.servers[c.failing].fail(nil)
			time.Sleep(10 * time.Second)
			if !w.identifier.Ready() {
				t.Fatalf("%+v: not ready once that is mended", c)
			}
		})
	}
}

func TestHasService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, teams).start()
		w.servers[services].put(&meta.PartialObjectMetadata{ObjectMeta: metaOf("a/secret")})
		for host, want := range map[verdict.Host]bool{"secret.a": true, "pod-0.secret.a": true, "secret.b": false, "example.com.a": false, "secret.a.b": false} {
			if w.identifier.HasService(w.policy, host+".svc.cluster.local") != want {
				t.Errorf("%s: want %v", host, want)
			}
		}
	})
}

func TestAKnownPodCostsNoAllocationAndAGoneOneNoMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, teams).start()
		pod, object := running("c/pod", "coder", "10.0.0.1"), policyFor("c/coders", "coder", "one.example")
		w.servers[namespaces].put(guarded("c", "yes"))
		w.servers[pods].put(pod)
		w.servers[policies].put(object)
		w.want("10.0.0.1", "c/pod teams base one")
		client := engine.Client{Addr: netip.MustParseAddr("10.0.0.1")}
		if n := testing.AllocsPerRun(100, func() { w.identifier.Identify(w.policy, client) }); n != 0 {
			t.Errorf("%v allocations", n)
		}
		w.servers[pods].remove(pod)
		w.servers[policies].remove(object)
		w.servers[namespaces].remove(guarded("c", "yes"))
		w.want("10.0.0.1", unknown)
		c, m := w.cluster, w.cluster.memo.Load()
		if left := len(c.claims) + m.identities.Size() + len(m.reviews) + len(m.extended); left != 0 || c.namespaces["c"] != nil {
			t.Errorf("%d entries are left, and the namespace %v", left, c.namespaces["c"])
		}
	})
}
