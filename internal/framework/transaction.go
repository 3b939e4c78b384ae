package framework

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/petrel/petrel/jms"
)

// CleanupTimeout bounds work that must go on after the caller's context has ended.
const CleanupTimeout = 15 * time.Second

// ErrTransactionEnded is a call with the context of a transaction that is over.
var ErrTransactionEnded = errors.New("the context's transaction has ended")

// Transactor runs transactions that templates join, one at a time, on a
// connection of the caller's choice.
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

// Run commits if work returns nil, and rolls back if it fails or panics. The
// context that work is given carries the [Transaction].
func (r *Transactor) Run(ctx context.Context, work func(ctx context.Context) error) error {
	tx := &Transaction{Transactor: r}
	finished := false
	defer func() {
		if !finished {
			tx.rollback(ctx)
		}
		for _, receiver := range tx.receivers {
			receiver.Close()
		}
	}()
	if err := work(context.WithValue(ctx, transactionKey{r.factory}, tx)); err != nil {
		return err
	}
	if nestedErr := tx.end(); nestedErr != nil {
		return fmt.Errorf("%w: a nested Transact failed: %w", jms.ErrRolledBack, nestedErr)
	}
	err := r.session.Commit(ctx)
	finished = err == nil || errors.Is(err, jms.ErrRolledBack) || errors.Is(err, jms.ErrOutcomeUnknown)
	if finished {
		return err
	}
	// The commit was not tried, and the next Run must not inherit its work.
	return fmt.Errorf("%w: %w", jms.ErrRolledBack, err)
}

// transactionKey keeps apart the transactions of different factories, which may be different brokers.
type transactionKey struct{ factory *jms.ConnectionFactory }

// TransactionFrom returns the factory's transaction in ctx, or nil.
func TransactionFrom(ctx context.Context, factory *jms.ConnectionFactory) *Transaction {
	tx, _ := ctx.Value(transactionKey{factory}).(*Transaction)
	return tx
}

// Transaction is one Run. Its context may outlive it, so each use checks that
// the session has not moved on to the next.
type Transaction struct {
	*Transactor

	// inUse is read-locked from enter to Leave. It is shared because a callback
	// may send while another send waits for room in the window.
	inUse sync.RWMutex
	ended bool

	mu        sync.Mutex // also guards the Transactor's producer
	nestedErr error
	receivers []*Receiver // open to the end, because closing one gives its messages back
}

func (tx *Transaction) enter() error {
	tx.inUse.RLock()
	if tx.ended {
		tx.inUse.RUnlock()
		return ErrTransactionEnded
	}
	return nil
}

// Leave follows a successful [Transaction.EnterToSend]. On a nil Transaction it does nothing.
func (tx *Transaction) Leave() {
	if tx != nil {
		tx.inUse.RUnlock()
	}
}

// EnterToSend returns the producer, and keeps the transaction from ending until Leave.
func (tx *Transaction) EnterToSend(ctx context.Context) (_ *jms.Producer, err error) {
	if err := tx.enter(); err != nil {
		return nil, err
	}
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.producer == nil {
		tx.producer, err = tx.session.NewProducer(ctx, jms.Destination{}, tx.producerOpts...)
		if err != nil {
			tx.Leave()
			return nil, err
		}
	}
	return tx.producer, nil
}

// Receiver returns one that stays open until the transaction ends.
func (tx *Transaction) Receiver(ctx context.Context, source Source) (*Receiver, error) {
	if err := tx.enter(); err != nil {
		return nil, err
	}
	defer tx.Leave()
	tx.mu.Lock()
	defer tx.mu.Unlock()
	for _, r := range tx.receivers {
		// A second consumer would not be given the message groups of the first.
		if r.source == source && tx.factory.Capabilities().Has(jms.Pulling) {
			return r, nil
		}
	}
	r, err := NewReceiver(ctx, tx.factory, tx.session.Connection(), source)
	if err == nil {
		tx.receivers = append(tx.receivers, r)
	}
	return r, err
}

// Acknowledge consumes m at the commit or, on a nil Transaction, now.
func (tx *Transaction) Acknowledge(m *jms.Message) error {
	if tx == nil {
		return m.Acknowledge()
	}
	if err := tx.enter(); err != nil {
		return err
	}
	defer tx.Leave()
	return tx.session.Acknowledge(m)
}

// Flush waits for the callbacks of the transaction's asynchronous sends.
func (tx *Transaction) Flush(ctx context.Context) error {
	if err := tx.enter(); err != nil {
		return err
	}
	tx.mu.Lock()
	p := tx.producer
	tx.mu.Unlock()
	tx.Leave()
	if p == nil {
		return nil
	}
	return p.Flush(ctx)
}

// Nest runs work as part of the transaction. If work fails, the transaction can only roll back.
func (tx *Transaction) Nest(ctx context.Context, work func(context.Context) error) (err error) {
	if err := tx.enter(); err != nil {
		return err
	}
	tx.Leave()
	err = errors.New("it panicked")
	defer func() {
		tx.mu.Lock()
		defer tx.mu.Unlock()
		if tx.nestedErr == nil {
			tx.nestedErr = err
		}
	}()
	return work(ctx)
}

func (tx *Transaction) end() (nestedErr error) {
	tx.inUse.Lock()
	tx.ended = true
	tx.inUse.Unlock()
	tx.mu.Lock()
	defer tx.mu.Unlock()
	return tx.nestedErr
}

func (tx *Transaction) rollback(ctx context.Context) {
	_ = tx.end() // the caller reports its own cause
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), CleanupTimeout)
	defer cancel()
	// A transaction that the broker is never told to commit has no effect.
	if err := tx.session.Rollback(ctx); err != nil {
		tx.factory.Logger().Debug("rollback was not confirmed", "error", err)
	}
}
