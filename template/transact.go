package template

import (
	"context"

	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
)

// maxIdleTransactors is how many sessions a template keeps for Transact.
const maxIdleTransactors = 32

// ErrTransactionEnded is a call with the context of a transaction that is over.
// It was not sent on its own instead, because the transaction may have rolled back.
var ErrTransactionEnded = framework.ErrTransactionEnded

// Transact runs work in a transaction, which commits if it returns nil and
// rolls back if it fails or panics. Sends and receives that are given work's
// context, through any template of the same factory, are part of it.
//
// Within another transaction it joins that one, which its failure then dooms.
func (t *Template) Transact(ctx context.Context, work func(ctx context.Context) error) error {
	if tx := t.transaction(ctx); tx != nil {
		return tx.Nest(ctx, work)
	}
	transactor, err := t.takeTransactor(ctx)
	if err != nil {
		return err
	}
	defer t.keepTransactor(transactor)
	return transactor.Run(ctx, work)
}

func (t *Template) takeTransactor(ctx context.Context) (*framework.Transactor, error) {
	if err := framework.Require(t.factory, jms.Transactions); err != nil {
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
		if last.Session().Connection() == conn { // the others died with their connection
			return last, nil
		}
	}
	return framework.NewTransactor(t.factory, conn, t.producerOpts...)
}

func (t *Template) keepTransactor(transactor *framework.Transactor) {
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

func (t *Template) transaction(ctx context.Context) *framework.Transaction {
	return framework.TransactionFrom(ctx, t.factory)
}
