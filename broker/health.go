package broker

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/broker/store"
)

const (
	// A write that takes longer than slowWrite, plus a second for each slowWriteRate
	// bytes, means that the store is out of reach.
	slowWrite     = 5 * time.Second
	slowWriteRate = 4 << 20
	// hungWrite is longer than any store waits out an outage by default.
	hungWrite = 5 * time.Minute
	// hungLock is far beyond any hold of the core's lock.
	hungLock = time.Minute
)

// watchdog has the times at which things began that must end, while they last.
type watchdog struct {
	lockAsked, termEnded atomic.Pointer[time.Time]
	// unusable is why the last attempt to begin a term failed, if it did.
	unusable atomic.Pointer[error]
}

func lasted(since *time.Time) time.Duration {
	if since == nil {
		return 0
	}
	return time.Since(*since)
}

// Health is what a broker knows of its own state. Each error is nil if all is well, and otherwise says why not.
type Health struct {
	// Live fails when only a restart of the process can help.
	Live error
	// Store fails while the store cannot be reached or opened. A standby that waits its turn passes.
	Store error
	// Ready fails unless the broker accepts clients and its store answers.
	Ready error
	// Synced fails unless the broker is ready, or is a standby that could take over now.
	// While every broker of a group passes, one of them can be stopped.
	Synced error
	// PendingWrite is how long the store has been at its oldest unfinished write.
	PendingWrite time.Duration
}

// Health waits for neither the store nor the core. A deadlock shows only if it is asked repeatedly.
func (b *Broker) Health() Health {
	var h Health
	status := b.StoreStatus()
	if status.Trouble != "" {
		h.Store = errors.New(status.Trouble)
	} else if cause := b.watchdog.unusable.Load(); cause != nil && status.Waiting == "" {
		h.Store = *cause
	}
	if status.Failed {
		h.Live = h.Store
	}
	if closing := lasted(b.watchdog.termEnded.Load()); closing > hungWrite {
		h.Live = fmt.Errorf("the lost store has not closed for %s", closing.Round(time.Second))
	}
	t, err := b.serving()
	if err != nil {
		h.Ready, h.Synced = errors.Join(err, h.Store), cmp.Or(h.Live, h.Store, standingBy(status))
		return h
	}
	if pending := t.Core.PendingWrite(); !pending.Since.IsZero() {
		h.PendingWrite = time.Since(pending.Since)
		late := h.PendingWrite - time.Duration(pending.Bytes/slowWriteRate)*time.Second
		if late > slowWrite && h.Store == nil {
			h.Store = fmt.Errorf("the store has not finished a write for %s", h.PendingWrite.Round(time.Second))
		}
		if late > hungWrite && status.Trouble == "" { // a store that knows of its trouble ends the term by itself
			h.Live = h.Store
		}
	}
	if waited := b.watchdog.tryLock(t); waited > hungLock {
		h.Live = fmt.Errorf("the broker has been deadlocked for %s", waited.Round(time.Second))
	}
	h.Ready = cmp.Or(h.Live, h.Store)
	h.Synced = h.Ready
	return h
}

// standingBy says why a broker that reaches its store but does not serve could not take over either.
func standingBy(status store.Status) error {
	switch {
	case status.Waiting == "":
		return ErrNotServing
	case status.Behind:
		return errors.New(status.Waiting)
	}
	return nil
}

// tryLock has one goroutine at a time take the core's lock, and returns how long that has waited.
func (w *watchdog) tryLock(t *term) time.Duration {
	if w.lockAsked.CompareAndSwap(nil, new(time.Now())) {
		go func() {
			_ = t.Core.Err() // only its lock matters
			w.lockAsked.Store(nil)
		}()
	}
	return lasted(w.lockAsked.Load())
}

// CertificateExpiries returns, by each TLS port's address, when the first certificate of its chain expires.
func (b *Broker) CertificateExpiries() map[string]time.Time {
	b.mu.Lock()
	connectors := b.connectors
	b.mu.Unlock()
	expiries := map[string]time.Time{}
	for _, c := range connectors {
		if at := c.endpoint.CertificateExpiry(); !at.IsZero() {
			expiries[c.url()] = at
		}
	}
	return expiries
}
