package journal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	bolt "go.etcd.io/bbolt"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/dirlock"
)

// Report is what Verify or Repair found.
type Report struct {
	Files   int   `json:"files"`
	Batches int64 `json:"batches"`
	// TornTail says that a crash interrupted the last write. That write was
	// never confirmed, so it is no damage, and the next start cuts it off.
	TornTail bool     `json:"tornTail"`
	Damage   []Damage `json:"damage"`
	// Lost names the messages and other state that Repair had to give up.
	Lost []string `json:"lost"`

	indexDamaged bool
}

func (r *Report) note(d *Damage) error {
	r.Damage = append(r.Damage, *d)
	return nil
}

// Verify reads every byte of a journal and its index against their checksums,
// and changes nothing. No broker may be using the directory. The error is for a
// failure to look; what was found is in the report.
func Verify(ctx context.Context, config Config) (report Report, err error) {
	config.Standby = false
	e := New(config)
	names, err := e.dir.Names()
	if err != nil {
		return report, err
	}
	if !slices.ContainsFunc(names, func(name string) bool { _, ok := config.logNumber(name); return ok || name == "db.data" }) {
		return report, fmt.Errorf("%s holds no journal", config.Dir)
	}
	if err := e.refuseForeign(); err != nil {
		return report, err
	}
	err = e.exclusively(ctx, func() error { return e.verify(ctx, &report) })
	return report, err
}

func (e *Engine) exclusively(ctx context.Context, run func() error) error {
	var held *dirlock.Lock
	if err := e.lock.Acquire(ctx, func(lock *dirlock.Lock) error { held = lock; return nil }); err != nil {
		return err
	}
	defer held.Release()
	return run()
}

func (e *Engine) verify(ctx context.Context, report *Report) error {
	files, _, err := e.openSegments(report.note)
	if err != nil {
		return err
	}
	defer files.close()
	state, err := e.verifyIndex(files)
	if errors.Is(err, errIndex) {
		state, report.indexDamaged = treeState{}, true
		err = report.note(&Damage{File: e.config.indexPath(), Problem: err.Error()})
	}
	report.Files = len(files)
	if err != nil {
		return err
	}
	if len(files) == 0 {
		if state.position == 0 {
			return nil
		}
		return report.note(e.allMissing())
	}
	report.TornTail, err = files.findEnd(state.position, report.note)
	if err != nil {
		return err
	}
	for _, s := range files {
		r := reader{segment: s}
		err := r.walk(s.base, s.end, report.note, func(header batchHeader, ops []byte) error {
			report.Batches++
			state.floor = max(state.floor, header.floor)
			damaged, err := r.damagedRecords(header, ops)
			for _, position := range damaged {
				report.Damage = append(report.Damage, *s.damage(position, badPayload))
			}
			return errors.Join(err, ctx.Err())
		})
		if err != nil {
			return err
		}
	}
	return files.checkFloor(state.floor, report.note)
}

// verifyIndex reads the whole B-tree, and checks its entries against its totals.
func (e *Engine) verifyIndex(files segments) (treeState, error) {
	if info, err := os.Stat(e.config.indexPath()); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return treeState{}, nil
	}
	t, err := openTree(e.config.indexPath(), bolt.Options{ReadOnly: true, PreLoadFreelist: true})
	if err != nil {
		return treeState{}, err
	}
	defer t.db.Close()
	x := newIndex(files, t, 0)
	state, err := t.load(x)
	if err != nil || state.position == 0 {
		return state, err
	}
	if len(files) > 0 {
		if err := state.matches(files); err != nil {
			return state, err
		}
	}
	x.each(refsLane, 0, store.MaxSeq, func(item) bool { return true })
	for id, l := range x.lists {
		for band, left := range l.Counts {
			x.each(lane{id, uint8(band)}, 0, store.MaxSeq, func(item) bool { left--; return true })
			if left != 0 && x.err == nil {
				return state, fmt.Errorf("%w: the entries of %s do not add up", errIndex, l.Label())
			}
		}
	}
	return state, x.err
}
