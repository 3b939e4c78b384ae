package template

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/petrel/petrel/jms"
)

const (
	// maxIdleTransactors is how many sessions a template keeps for Transact.
	maxIdleTransactors = 32
	// cleanupTimeout bounds work that must go on after the caller's context has ended.
	cleanupTimeout = 15 * time.Second
)

// ErrTransactionEnded is a call with the context of a transaction that is over.
// It was not sent on its own instead, because the transaction may have rolled back.
var ErrTransactionEnded = errors.New("the context's transaction has ended")

// Transact runs work in a transaction, which commits if it returns nil and
// rolls back if it fails or panics. Sends and receives that are given work's
// context, through any template of the same factory, are part of it.
//
// Within another transaction it joins that one, which its failure then dooms.
func (t *Template) Transact(ctx context.Context, work func(ctx context.Context) error) error {
	if tx := t.transaction(ctx); tx != nil {
		return tx.nest(ctx, work)
	}
	transactor, err := t.takeTransactor(ctx)
	if err != nil {
		return err
	}
	defer t.keepTransactor(transactor)
	return transactor.Run(ctx, work)
}

func (t *Template) takeTransactor(ctx context.Context) (*Transactor, error) {
	if err := t.factory.Require(jms.Transactions); err != nil {
		return nil, err
	}
	conn, err := t.factory.Shared(ctx, jms.ForSending)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil, errClosed
	}
	for len(t.idle) > 0 {
		last := t.idle[len(t.idle)-1]
		t.idle = t.idle[:len(t.idle)-1]
		if last.session.Connection() == conn { // the others died with their connection
			return last, nil
		}
	}
	return NewTransactor(t.factory, conn, t.producerOpts...)
}

func (t *Template) keepTransactor(transactor *Transactor) {
	t.mu.Lock()
	keep := !t.closed && len(t.idle) < maxIdleTransactors
	if keep {
		t.idle = append(t.idle, transactor)
	}
	t.mu.Unlock()
	if !keep {
		_ = transactor.Close() // its transaction's outcome is known already
	}
}

// Transactor runs transactions that templates join, one at a time, on a
// connection of the caller's choice. Transacted containers are built on it;
// most programs want [Template.Transact].
type Transactor struct {
	factory      *jms.ConnectionFactory
	session      *jms.Session
	producerOpts []jms.ProducerOption
	producer     *jms.Producer // made at the first send
}

// NewTransactor opens a transacted session on conn, which came from factory.
func NewTransactor(factory *jms.ConnectionFactory, conn *jms.Connection, opts ...jms.ProducerOption) (*Transactor, error) {
	session, err := conn.NewSession(jms.Transacted)
	if err != nil {
		return nil, err
	}
	return &Transactor{factory: factory, session: session, producerOpts: opts}, nil
}

// Session returns the transacted session.
func (r *Transactor) Session() *jms.Session { return r.session }

// Close closes the session.
func (r *Transactor) Close() error { return r.session.Close() }

// Run is [Template.Transact] on this session.
func (r *Transactor) Run(ctx context.Context, work func(ctx context.Context) error) error {
	tx := &transaction{Transactor: r}
	finished := false
	defer func() {
		if !finished {
			tx.rollback(ctx)
		}
		for _, receiver := range tx.receivers {
			receiver.close()
		}
	}()
	if err := work(context.WithValue(ctx, transactionKey{r.factory}, tx)); err != nil {
		return err
	}
	if doom := tx.end(); doom != nil {
		return fmt.Errorf("%w: a nested Transact failed: %w", jms.ErrRolledBack, doom)
	}
	err := r.session.Commit(ctx)
	if finished = err == nil || errors.Is(err, jms.ErrRolledBack) || errors.Is(err, jms.ErrOutcomeUnknown); finished {
		return err
	}
	// The commit was not tried, and the next Run must not inherit its work.
	return fmt.Errorf("%w: %w", jms.ErrRolledBack, err)
}

// transactionKey keeps apart the transactions of different factories, which may be different brokers.
type transactionKey struct{ factory *jms.ConnectionFactory }

func (t *Template) transaction(ctx context.Context) *transaction {
	tx, _ := ctx.Value(transactionKey{t.factory}).(*transaction)
	return tx
}

// transaction is one Run. Its context may outlive it, so each use checks that
// the session has not moved on to the next.
type transaction struct {
	*Transactor

	// inUse is read-locked from enter to leave. It is shared because a callback
	// may send while another send waits for room in the window.
	inUse sync.RWMutex
	ended bool

	mu        sync.Mutex // also guards the Transactor's producer
	doom      error
	receivers []*receiver // open to the end, because closing one gives its messages back
}

func (tx *transaction) enter() error {
	tx.inUse.RLock()
	if tx.ended {
		tx.inUse.RUnlock()
		return ErrTransactionEnded
	}
	return nil
}

// leave does nothing outside a transaction.
func (tx *transaction) leave() {
	if tx != nil {
		tx.inUse.RUnlock()
	}
}

func (tx *transaction) enterToSend(ctx context.Context) (_ *jms.Producer, err error) {
	if err := tx.enter(); err != nil {
		return nil, err
	}
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.producer == nil {
		if tx.producer, err = tx.session.NewProducer(ctx, jms.Destination{}, tx.producerOpts...); err != nil {
			tx.leave()
			return nil, err
		}
	}
	return tx.producer, nil
}

func (tx *transaction) flush(ctx context.Context) error {
	if err := tx.enter(); err != nil {
		return err
	}
	tx.mu.Lock()
	p := tx.producer
	tx.mu.Unlock()
	tx.leave()
	if p == nil {
		return nil
	}
	return p.Flush(ctx)
}

func (tx *transaction) nest(ctx context.Context, work func(context.Context) error) (err error) {
	if err := tx.enter(); err != nil {
		return err
	}
	tx.leave()
	err = errors.New("it panicked")
	defer func() {
		tx.mu.Lock()
		defer tx.mu.Unlock()
		if tx.doom == nil {
			tx.doom = err
		}
	}()
	return work(ctx)
}

func (tx *transaction) end() (doom error) {
	tx.inUse.Lock()
	tx.ended = true
	tx.inUse.Unlock()
	tx.mu.Lock()
	defer tx.mu.Unlock()
	return tx.doom
}

func (tx *transaction) rollback(ctx context.Context) {
	_ = tx.end() // the caller reports its own cause
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	// A transaction that the broker is never told to commit has no effect.
	if err := tx.session.Rollback(ctx); err != nil {
		tx.factory.Logger().Debug("rollback was not confirmed", "error", err)
	}
}
