package sqlstore

import (
	"cmp"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/ledger"
)

// ReadSnapshot implements store.Snapshotter with one transaction that only reads.
// It is not repeated after an outage, since another would see a later moment.
func (s *session) ReadSnapshot(read func(store.Snapshot) error) error {
	if err := s.Usable(); err != nil {
		return err
	}
	return s.transact(s.ctx, s.dialect.beginRead, func(t *transaction) error {
		l, busy := t.loadLedger()
		if t.err != nil {
			return t.err
		}
		return read(snapshot{t, l, busy})
	})
}

type snapshot struct {
	t      *transaction
	ledger *ledger.Ledger
	busy   busyValues
}

func (s snapshot) Catalog() (store.Catalog, error) { return s.ledger.Catalog(), nil }

func (s snapshot) Spaces() ([]string, error) { return s.ledger.Spaces(), nil }

func (s snapshot) Scan(query store.Query) ([]store.Entry, error) {
	if s.ledger.Dropping[query.List] {
		return nil, nil
	}
	return s.t.Scan(query)
}

func (s snapshot) Values(space string, visit func(name string, value []byte) error) error {
	return findValues(s.ledger, s.busy, space).each(func(read func(*transaction) error) error {
		return cmp.Or(read(s.t), s.t.err)
	}, visit)
}
