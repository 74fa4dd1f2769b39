package watch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// resource is a kind of object that a Cluster follows.
type resource uint8

const (
	pods resource = iota
	namespaces
	services
	policies
	resourceCount
)

// provenAfter is how long a watch must stay open to count as working. The client
// library reports a connection that timed out as a watch that ends at once.
const provenAfter = time.Second

// missingPoll lets a CRD or a role that is installed later take effect as soon as an edit would.
const missingPoll = time.Second

// feed is the state of one resource's watch.
type feed struct {
	listed    atomic.Bool // the first list has come
	forbidden atomic.Bool // the API server has refused a list

	mu      sync.Mutex
	opened  time.Time // when the open watch began; zero if there is none
	current time.Time // when the objects were last known to be current
}

func (f *feed) noteCurrent() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.current = time.Now()
}

// noteWatch records that a watch was opened at some time or, with the zero time, that it ended.
func (f *feed) noteWatch(opened time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.working() {
		f.current = time.Now()
	}
	f.opened = opened
}

func (f *feed) working() bool { return !f.opened.IsZero() && time.Since(f.opened) >= provenAfter }

// stale returns for how long changes may have been missed.
func (f *feed) stale() time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.working() {
		return 0
	}
	return time.Since(f.current)
}

// notedWatch tells its feed when it ends.
type notedWatch struct {
	apiwatch.Interface
	feed *feed
}

func (w notedWatch) Stop() {
	w.feed.noteWatch(time.Time{})
	w.Interface.Stop()
}

// object is a pointer to an API type.
type object[T any] interface {
	*T
	meta.Object
	runtime.Object
}

// store passes a reflector's events on to a Cluster. Unlike an informer it has no
// queue, and keeps no second copy of each object.
type store[T any, P object[T]] struct {
	cluster *Cluster
	feed    *feed
	trim    func(P) P                     // drops what set does not read
	set     func(types.NamespacedName, P) // takes nil for an object that is gone
	keys    map[types.NamespacedName]bool
}

func keyOf(o meta.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: o.GetNamespace(), Name: o.GetName()}
}

func (s *store[T, P]) Add(o any) error { return s.Update(o) }

func (s *store[T, P]) Update(o any) error {
	s.cluster.mu.Lock()
	defer s.cluster.mu.Unlock()
	s.put(o.(P))
	return nil
}

func (s *store[T, P]) put(o P) {
	s.keys[keyOf(o)] = true
	s.set(keyOf(o), o)
}

func (s *store[T, P]) Delete(o any) error {
	s.cluster.mu.Lock()
	defer s.cluster.mu.Unlock()
	delete(s.keys, keyOf(o.(P)))
	s.set(keyOf(o.(P)), nil)
	return nil
}

// Replace takes a whole list in one step, so that no query sees half of it.
func (s *store[T, P]) Replace(list []any, _ string) error {
	s.cluster.mu.Lock()
	defer s.cluster.mu.Unlock()
	old := s.keys
	s.keys = make(map[types.NamespacedName]bool, len(list))
	for _, o := range list {
		s.put(o.(P))
	}
	for key := range old {
		if !s.keys[key] {
			s.set(key, nil)
		}
	}
	s.feed.noteCurrent()
	s.feed.listed.Store(true)
	return nil
}

func (s *store[T, P]) Resync() error { return nil }

// Transformer keeps the first list small while the reflector gathers it.
func (s *store[T, P]) Transformer() cache.TransformFunc {
	return func(o any) (any, error) { return s.trim(o.(P)), nil }
}

// run follows the resource until ctx ends. While the API server is away, what is known stays.
func (s *store[T, P]) run(ctx context.Context, name string, source cache.ListerWatcherWithContext) {
	s.keys = map[types.NamespacedName]bool{}
	noted := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options meta.ListOptions) (runtime.Object, error) {
			return s.list(ctx, name, source, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options meta.ListOptions) (apiwatch.Interface, error) {
			w, err := source.WatchWithContext(ctx, options)
			if err != nil {
				return nil, err
			}
			s.feed.noteWatch(time.Now())
			return notedWatch{w, s.feed}, nil
		},
	}
	// The default waits up to a minute between tries, and new pods would be refused for that long after an outage.
	backoff := &wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 5, Cap: 4 * time.Second}
	cache.NewReflectorWithOptions(noted, P(new(T)), s, cache.ReflectorOptions{Name: name, TypeDescription: name, Backoff: backoff}).RunWithContext(ctx)
}

// list waits for a resource that does not exist or may not be read. Either may last,
// so it logs that once, where the reflector would log each try.
func (s *store[T, P]) list(ctx context.Context, name string, source cache.ListerWithContext, options meta.ListOptions) (runtime.Object, error) {
	for try := 0; ; try++ {
		list, err := source.ListWithContext(ctx, options)
		switch {
		case apierrors.IsNotFound(err): // Without the CRD there are no such objects.
			_ = s.Replace(nil, "")
		case apierrors.IsForbidden(err):
			s.feed.forbidden.Store(true)
		default:
			return list, err
		}
		if try == 0 {
			klog.FromContext(ctx).Info("Cannot watch " + name + " yet: " + err.Error())
		}
		select {
		case <-time.After(missingPoll):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
