package core

import (
	"context"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
	memstore "github.com/petrel/petrel/broker/store/memory"
)

// reads counts what the Core reads from its store, and can make one message unreadable.
type reads struct {
	*memstore.Engine
	scans, records, indexed atomic.Int64
	// atOnce is the scans under way, and mostAtOnce their peak.
	atOnce, mostAtOnce atomic.Int64
	unreadable         atomic.Uint64
}

type countedTerm struct {
	store.Store
	*reads
}

func (e *reads) Acquire(ctx context.Context) (store.Store, error) {
	s, err := e.Engine.Acquire(ctx)
	return countedTerm{s, e}, err
}

func (e *reads) reset() {
	e.scans.Store(0)
	e.records.Store(0)
	e.indexed.Store(0)
}

func (s countedTerm) Close() error { return s.Store.Close() }

func (s countedTerm) Scan(query store.Query) ([]store.Entry, error) {
	s.mostAtOnce.Store(max(s.mostAtOnce.Load(), s.atOnce.Add(1)))
	defer s.atOnce.Add(-1)
	runtime.Gosched()
	found, err := s.Store.Scan(query)
	s.scans.Add(1)
	if query.IndexOnly {
		s.indexed.Add(int64(len(found)))
		return found, err
	}
	s.records.Add(int64(len(found)))
	for i, e := range found {
		if e.Seq == s.unreadable.Load() {
			found[i] = store.Entry{Seq: e.Seq, Deadline: e.Deadline, Size: int64(len(e.Payload)), Damage: store.ErrUnreadable}
		}
	}
	return found, err
}

// withReads runs a test with so much memory, and checks the invariants at its end.
func withReads(t *testing.T, limit int64, test func(*testing.T, *rig, *reads)) {
	synctest.Test(t, func(t *testing.T) {
		counted := &reads{Engine: memstore.New()}
		r := newRigOn(t, counted, Config{Messaging: policy.Messaging{Limits: policy.Limits{Memory: limit}}})
		defer func() { r.stop() }()
		test(t, r, counted)
		r.checkInvariants()
	})
}

// flood sends n small persistent messages, labelled from 0, which change may alter.
func (c *client) flood(to address.Address, n int, change func(i int, m *message.Message)) {
	for i := range n {
		label := strconv.Itoa(i)
		m := &message.Message{ID: c.NewMessageID(), Destination: to, CorrelationID: label, Body: []byte(label), Persistent: true}
		if change != nil {
			change(i, m)
		}
		c.Send(Send{Message: m})
	}
	c.rig.settle()
}

// drain acknowledges all that the client is given, and returns it.
func (c *client) drain() (all []Event) {
	for got := c.pick(Delivery); len(got) > 0; got = c.pick(Delivery) {
		for _, e := range got {
			c.settle(e, Consumed)
		}
		all = append(all, got...)
	}
	return all
}

func (r *rig) charged(uses ...memory.Use) (bytes int64) {
	r.settle()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, use := range uses {
		bytes += r.ledger.Of(use)
	}
	return bytes
}

func queueNumber(i int) address.Address { return address.Queue("tenant." + strconv.Itoa(i)) }

func (r *rig) chargedInAll() (bytes int64) {
	r.disk.Locked(func() { bytes = r.ledger.Total() })
	return bytes
}
