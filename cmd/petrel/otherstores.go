package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/leveldb"
)

// storeDepth is how far below a data directory a store can be: an activemq.xml puts it in NAME/journal.
const storeDepth = 2

// localStore is a store that has a directory.
type localStore struct{ kind, dir string }

// String returns the store as --store takes it.
func (s localStore) String() string { return s.kind + ":" + s.dir }

// storeIn tells by its files which of Petrel's stores a directory holds, if any.
func storeIn(dir string) (localStore, bool) {
	has := func(name string) bool {
		_, err := os.Stat(filepath.Join(dir, name))
		return err == nil
	}
	switch {
	case has("db.redo"), has("db.free"): // ActiveMQ's KahaDB
	case has("db.data"), has("lock") && hasEntry(dir, "db-*.log"):
		return localStore{journalStore, dir}, true
	case hasEntry(filepath.Join(dir, leveldb.Subdirectory), "MANIFEST-*"):
		return localStore{levelDBStore, dir}, true
	case has("lock") && has("node"):
		return localStore{replicatedStore, dir}, true
	}
	return localStore{}, false
}

func hasEntry(dir, pattern string) bool {
	entries, _ := os.ReadDir(dir) // what cannot be listed cannot be served either
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		matches, _ := filepath.Match(pattern, entry.Name())
		return matches
	})
}

// storesUnder returns the stores in a directory and in those below it, but not
// the damaged files that a repair has set aside.
func storesUnder(dir string, depth int) (found []localStore) {
	if s, ok := storeIn(dir); ok {
		found = append(found, s)
	}
	if depth == 0 {
		return found
	}
	entries, _ := os.ReadDir(dir) // what cannot be listed cannot be served either
	for _, entry := range entries {
		if !entry.Type().IsRegular() && !strings.HasPrefix(entry.Name(), "damaged") {
			found = append(found, storesUnder(filepath.Join(dir, entry.Name()), depth-1)...)
		}
	}
	return found
}

// otherStores returns the stores that an operator may have meant instead of the
// chosen one: those in the data directories, and those that --data would find
// in the chosen directory or its parent.
func otherStores(chosen localStore, dataDirs []string) []localStore {
	var found []localStore
	for _, dir := range dataDirs {
		found = append(found, storesUnder(dir, storeDepth)...)
	}
	if chosen.dir != "" {
		for _, kind := range localStores {
			found = append(found, storesUnder(filepath.Join(chosen.dir, kind), 0)...)
			found = append(found, storesUnder(filepath.Join(filepath.Dir(chosen.dir), kind), 0)...)
		}
	}
	var others []localStore
	for _, s := range found {
		if !s.is(chosen) && !slices.ContainsFunc(others, s.is) {
			others = append(others, s)
		}
	}
	return others
}

func (s localStore) is(other localStore) bool {
	a, errA := os.Stat(s.dir)
	b, errB := os.Stat(other.dir)
	return s.kind == other.kind && errA == nil && errB == nil && os.SameFile(a, b)
}

func (s localStore) countMessages(ctx context.Context) (count int64, err error) {
	engine, err := storeChoice{Store: s.String()}.engine(storeUse{existing: true, log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return 0, err
	}
	defer engine.Close()
	opened, err := engine.Acquire(ctx)
	if err != nil {
		return 0, err
	}
	catalog, err := opened.Catalog()
	for _, list := range catalog.Lists {
		for _, n := range list.Counts {
			count += n
		}
	}
	return count, errors.Join(err, opened.Close())
}

// refuseBeside fails if one of the stores holds messages that no broker is serving.
func refuseBeside(ctx context.Context, others []localStore) error {
	for _, other := range others {
		count, err := other.countMessages(ctx)
		holds := "holds " + counted(int(count), "message")
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, store.ErrInUse), err == nil && count == 0:
			continue
		case err != nil:
			holds = fmt.Sprintf("may hold messages (%v)", err)
		}
		return usageError{fmt.Errorf(`this broker's store is new, but the one in %s %s, which would not be served.
To serve them:      add --store %[3]s
To move them:       petrel export --store %[3]s | petrel import, with this broker's --config, --data and --store
To leave them here: add --new-store`, other.dir, holds, other)}
	}
	return nil
}

// guardedEngine refuses a store that has never held a message while another holds some.
// Only the acquired store can tell that, if it is a database or was started once before.
type guardedEngine struct {
	store.Engine
	others []localStore
}

// guard refuses at once if the chosen directory has no store yet, so that none is made.
func guard(ctx context.Context, engine store.Engine, chosen localStore, others []localStore) (store.Engine, error) {
	if _, exists := storeIn(chosen.dir); chosen.dir != "" && !exists {
		return engine, refuseBeside(ctx, others)
	}
	return &guardedEngine{engine, others}, nil
}

func (e *guardedEngine) Acquire(ctx context.Context) (store.Store, error) {
	s, err := e.Engine.Acquire(ctx)
	if err != nil || e.others == nil {
		return s, err
	}
	catalog, err := s.Catalog()
	if err == nil && catalog.LastSeq == 0 {
		err = refuseBeside(ctx, e.others)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	e.others = nil
	return s, nil
}
