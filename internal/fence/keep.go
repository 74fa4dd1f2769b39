package fence

import (
	"errors"
	"fmt"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

const (
	// retryEvery is how soon a table that could not be built is tried again.
	retryEvery = time.Second
	// sweepEvery is how often ended grants leave the ledger. A sweep reads all of it.
	sweepEvery = 15 * time.Second
)

var errTampered = errors.New("another program changed or removed the table")

// keep puts the table back when it has to, and forgets ended grants, until the fence is shut down.
func (f *Fence) keep() {
	retry, sweep := time.NewTicker(retryEvery), time.NewTicker(sweepEvery)
	defer retry.Stop()
	defer sweep.Stop()
	for {
		select {
		case <-f.stop:
			return
		case <-f.kernel.tampered():
			f.whileInForce(func() { _ = f.repair(errTampered) })
		case <-retry.C:
			f.whileInForce(func() {
				if cause := f.fault; cause != nil && f.rebuild() == nil {
					f.observer.Repaired(cause, nil)
				}
			})
		case <-sweep.C:
			f.whileInForce(func() { f.sweep(f.now()) })
		}
	}
}

func (f *Fence) whileInForce(step func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.current != nil && !errors.Is(f.fault, errClosed) {
		step()
	}
}

func (f *Fence) repair(cause error) error {
	err := f.rebuild()
	f.observer.Repaired(cause, err)
	return err
}

// rebuild replaces the table with a new copy of the ledger.
func (f *Fence) rebuild() error {
	if err := f.kernel.replace(f.layout, f.ledger.elements(f.now())); err != nil {
		f.fail(fmt.Errorf("setting up the fence: %w", err))
		return f.fault
	}
	f.fault = nil
	f.standing.Store(true)
	return nil
}

// fail makes every answer wait for a grant, and every grant fail with err.
func (f *Fence) fail(err error) {
	f.fault = err
	f.standing.Store(false)
	f.answers.Clear()
}

func (f *Fence) sweep(now moment) {
	f.ledger.sweep(now)
	f.grants.Store(int64(len(f.ledger.grants)))
	f.answers.Range(func(host verdict.Host, a *answer) bool {
		if a.until <= now {
			f.answers.Delete(host)
		}
		return true
	})
}
