package main

import (
	"cmp"
	"context"
	"sync"
)

// Ledger stands in for the service's database. Each method would be one SQL statement.
type Ledger struct {
	mu       sync.Mutex
	messages map[string]string // the message that placed each order
	statuses map[string]Status
}

func newLedger() *Ledger {
	return &Ledger{messages: map[string]string{}, statuses: map[string]Status{}}
}

// Claim reports whether this message is the first to place the order. A retry
// or a replayed dead letter keeps its original id, so it may finish what it began.
func (l *Ledger) Claim(orderID, messageID string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.messages[orderID] = cmp.Or(l.messages[orderID], messageID)
	return l.messages[orderID] == messageID
}

// Move changes an order's status if it is from, and returns the status it then has.
func (l *Ledger) Move(orderID string, from, to Status) Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	if cmp.Or(l.statuses[orderID], Unknown) == from {
		l.statuses[orderID] = to
	}
	return cmp.Or(l.statuses[orderID], Unknown)
}

// Status returns where an order stands.
func (l *Ledger) Status(orderID string) Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	return cmp.Or(l.statuses[orderID], Unknown)
}

// sandbox stands in for the payment provider. It declines anything over its limit.
type sandbox struct {
	mu      sync.Mutex
	charges map[string]int64
}

const sandboxLimit = 1000_00

func newSandbox() *sandbox { return &sandbox{charges: map[string]int64{}} }

func (s *sandbox) Charge(_ context.Context, orderID string, cents int64) error {
	if cents > sandboxLimit {
		return ErrDeclined
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.charges[orderID] = cents
	return nil
}

func (s *sandbox) Refund(_ context.Context, orderID string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.charges, orderID)
	return nil
}
