package fence

import (
	"errors"
	"fmt"
	"time"
)

const (
	// retryEvery is how soon a table that could not be built is tried again.
	retryEvery = time.Second
	// sweepEvery is how often expired elements are forgotten. A sweep reads them all.
	sweepEvery = 15 * time.Second
)

var errTampered = errors.New("another program changed or removed the table")

// keep puts the table back when it has to, and forgets expired elements, until the fence is shut down.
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
			f.whileInForce(func() { f.installed.sweep(time.Now()) })
		}
	}
}

func (f *Fence) whileInForce(step func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.installed != nil && !errors.Is(f.fault, errClosed) {
		step()
	}
}

func (f *Fence) repair(cause error) error {
	err := f.rebuild()
	f.observer.Repaired(cause, err)
	return err
}

// rebuild replaces the table with a new copy of the grants.
func (f *Fence) rebuild() error {
	f.installed = installed{}
	err := f.kernel.replace(f.layout, f.changes(f.grants.Addrs(namespace), time.Now()))
	if err != nil {
		err = fmt.Errorf("setting up the fence: %w", err)
	}
	f.setFault(err)
	return err
}

func (f *Fence) setFault(err error) {
	f.fault = err
	f.failed.Store(err != nil)
}
