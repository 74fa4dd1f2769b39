package guard

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/metadata"
	"github.com/coredns/coredns/request"

	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/quota"
)

// The labels by which the kubernetes plugin describes a client's pod.
const (
	podPrefix    = "kubernetes/client-"
	podNamespace = podPrefix + "namespace"
	podName      = podPrefix + "pod-name"
	podLabel     = podPrefix + "label/"
)

const (
	// recallFor leaves half of the second within which an address loses its pod's rights.
	recallFor   = 500 * time.Millisecond
	maxRecalled = 1 << 16
	podPoll     = 20 * time.Millisecond
	maxAwaited  = 4096 // queries that wait for their pod to be known
)

// identity says who asks.
type identity struct {
	matcher *policy.Matcher
	timeout time.Duration
	// collector is set if profiles or audit lines need metadata.
	collector dnsserver.MetadataCollector
	// pods is set if the kubernetes plugin knows them.
	pods podIndex
	// byAddress says that nothing but the client's address decides who it is.
	byAddress bool
	awaiting  *quota.Quota

	mu     sync.RWMutex
	recent map[netip.Addr]recalled
}

type recalled struct {
	asker engine.Asker
	until time.Time
}

// checkPodLabel refuses a misspelt label, which would send its pods on to a later profile.
func checkPodLabel(label string) error {
	if !strings.HasPrefix(label, "kubernetes/") || label == podNamespace || label == podName || strings.HasPrefix(label, podLabel) && label != podLabel {
		return nil
	}
	return fmt.Errorf("%q does not describe the client's pod: use %s, %s or %sKEY", label, podNamespace, podName, podLabel)
}

// newIdentity checks that the block's plugins supply the labels that its profiles need.
func newIdentity(conf *config, block *dnsserver.Config) (*identity, error) {
	i := &identity{matcher: policy.NewMatcher(&conf.spec), timeout: conf.store.Timeout, byAddress: true, awaiting: quota.New(maxAwaited), recent: map[netip.Addr]recalled{}}
	collector, _ := block.Handler("metadata").(dnsserver.MetadataCollector)
	var err error
	if i.pods, err = findPodIndex(block); err != nil {
		return nil, err
	} else if i.pods != nil {
		i.collector = collector
	}
	for _, profile := range conf.spec.Profiles {
		for _, match := range profile.Labels {
			supplier, _, _ := strings.Cut(match.Label, "/")
			if _, ok := block.Handler(supplier).(metadata.Provider); !ok || collector == nil {
				return nil, errorAt(match.At, "nothing supplies %s: add the metadata and %s plugins to this block", match.Label, supplier)
			} else if supplier == "kubernetes" && i.pods == nil {
				return nil, errorAt(match.At, `nothing supplies %s: add "pods verified" to the kubernetes plugin`, match.Label)
			}
			i.collector, i.byAddress = collector, i.byAddress && supplier == "kubernetes"
		}
	}
	return i, nil
}

// podIndex returns the one pod that has an address, as namespace/name, or else "".
//
// Two pods claim an address when it is given out again while the first is stuck
// terminating, and when both are on the host's network. The kubernetes plugin
// then describes either, at random.
type podIndex func(netip.Addr) string

type pod interface {
	GetNamespace() string
	GetName() string
}

// findPodIndex returns nil unless the block has the kubernetes plugin with "pods verified".
// It does not import the plugin, which would pull client-go into every build with a guard.
func findPodIndex(block *dnsserver.Config) (podIndex, error) {
	k := reflect.Indirect(reflect.ValueOf(block.Handler("kubernetes")))
	if k.Kind() != reflect.Struct {
		return nil, nil
	}
	if mode := k.FieldByName("podMode"); mode.IsValid() && mode.String() != "verified" {
		return nil, nil
	}
	var lookUp reflect.Value
	if conn := k.FieldByName("APIConn"); conn.IsValid() {
		lookUp = conn.MethodByName("PodIndex")
	}
	if !lookUp.IsValid() {
		return nil, errors.New("this build's kubernetes plugin has no pod index that the guard can read")
	}
	return func(addr netip.Addr) string {
		found := lookUp.Call([]reflect.Value{reflect.ValueOf(addr.String())})[0]
		if found.Len() != 1 {
			return ""
		}
		only := found.Index(0).Interface().(pod)
		return only.GetNamespace() + "/" + only.GetName()
	}, nil
}

// recall returns who a client is, if that takes no look at metadata.
func (i *identity) recall(client netip.Addr, now time.Time) (engine.Asker, bool) {
	if i.collector == nil {
		profile, _ := i.matcher.Match(client, nil)
		return engine.Asker{Addr: client, Profile: profile}, true
	}
	i.mu.RLock()
	r := i.recent[client]
	i.mu.RUnlock()
	return r.asker, now.Before(r.until)
}

// identify returns who a client is. If its profile turns on a pod that is not
// known yet, it waits for that up to the timeout, and then gives it no profile.
func (i *identity) identify(ctx context.Context, state request.Request, client netip.Addr) engine.Asker {
	if i.collector == nil {
		asker, _ := i.recall(client, time.Time{})
		return asker
	}
	asker, settled := i.match(ctx, client)
	if settled || !i.awaiting.Take(client) {
		return asker
	}
	defer i.awaiting.Return(client)
	for deadline := time.Now().Add(i.timeout); !settled && time.Now().Before(deadline); {
		time.Sleep(podPoll)
		asker, settled = i.match(i.collector.Collect(ctx, state), client)
	}
	return asker
}

func (i *identity) match(ctx context.Context, client netip.Addr) (asker engine.Asker, settled bool) {
	value := func(label string) string {
		if f := metadata.ValueFunc(ctx, label); f != nil {
			return f()
		}
		return ""
	}
	asker.Addr = client
	if name := value(podName); name != "" && i.pods != nil {
		if agent := value(podNamespace) + "/" + name; agent == i.pods(client) {
			asker.Agent = agent
		}
	}
	asker.Profile, settled = i.matcher.Match(client, func(label string) (string, bool) {
		return value(label), asker.Agent != "" || !strings.HasPrefix(label, podPrefix)
	})
	if settled && i.byAddress {
		i.mu.Lock()
		if len(i.recent) >= maxRecalled {
			clear(i.recent)
		}
		i.recent[client] = recalled{asker, time.Now().Add(recallFor)}
		i.mu.Unlock()
	}
	return asker, settled
}
