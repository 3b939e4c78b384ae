// Package importer copies all that a stopped ActiveMQ holds into an empty store:
// its queues, durable subscriptions, scheduled jobs and prepared transactions. It
// reads KahaDB, mKahaDB and the rows of the JDBC store, and changes none of them.
package importer

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/petrel/petrel/broker/importer/internal/jdbc"
	"github.com/petrel/petrel/broker/importer/internal/kahadb"
	"github.com/petrel/petrel/broker/importer/internal/source"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/snapshot"
	"github.com/petrel/petrel/broker/store/sqlstore"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// Source says where an ActiveMQ kept its data.
type Source struct {
	// Dir is its data directory, or the folder of its KahaDB or mKahaDB.
	Dir string
	// Database, in place of Dir, has its JDBC store.
	Database *sqlstore.Database
	// Scheduler is the folder of its scheduler store. By default that is looked for in
	// Dir, or beside a Dir that is named kahadb.
	Scheduler string
	// Config is its activemq.xml, which alone tells where an mKahaDB's stores are. By default that
	// is looked for in a conf folder beside the data. Properties fill its placeholders.
	Config     string
	Properties map[string]string
	// Progress, if set, is called often.
	Progress func(Progress)
}

// Progress is how far an import has come.
type Progress struct {
	// Recovering names the store whose index is being read. The messages come after that.
	Recovering string
	// Done and Total count messages and jobs.
	Done, Total int64
}

// ActiveMQ is a stopped broker's data, open for reading.
type ActiveMQ struct {
	progress func(Progress)
	stores   []*source.Contents
	schedule *kahadb.Schedule
	sources  []string
	notes    []string
	folders  []string
	releases []func()
}

// Open reads all but the messages themselves. It refuses a broker that is running.
func Open(ctx context.Context, from Source) (*ActiveMQ, error) {
	a := &ActiveMQ{progress: from.Progress}
	if a.progress == nil {
		a.progress = func(Progress) {}
	}
	if err := a.open(ctx, from); err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

// Close lets ActiveMQ start again.
func (a *ActiveMQ) Close() {
	for _, release := range slices.Backward(a.releases) {
		release()
	}
	a.releases = nil
}

func (a *ActiveMQ) open(ctx context.Context, from Source) error {
	if from.Database != nil {
		if err := a.openDatabase(ctx, *from.Database); err != nil {
			return err
		}
		return a.openScheduler(ctx, from.Scheduler)
	}
	layout, err := kahadb.Find(from.Dir)
	if err != nil {
		return err
	}
	if err := a.followConfig(&from, &layout); err != nil {
		return err
	}
	if from.Scheduler == "" {
		from.Scheduler, err = kahadb.FindScheduler(from.Dir, layout)
		if err != nil {
			return err
		}
	}
	if err := a.openKahaDB(ctx, layout); err != nil {
		return err
	}
	return a.openScheduler(ctx, from.Scheduler)
}

func (a *ActiveMQ) begin(name string) {
	a.sources = append(a.sources, name)
	a.progress(Progress{Recovering: name})
}

func (a *ActiveMQ) lock(dir string) error {
	release, err := kahadb.Lock(dir)
	if err == nil {
		a.releases, a.folders = append(a.releases, release), append(a.folders, dir)
	}
	return err
}

// CheckTarget refuses a directory, which need not exist, that is one of ActiveMQ's stores or lies in one.
func (a *ActiveMQ) CheckTarget(dir string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			dir = resolved
		}
		target, err := os.Stat(dir)
		for _, folder := range a.folders {
			if source, _ := os.Stat(folder); err == nil && os.SameFile(target, source) {
				return fmt.Errorf("the new store would be inside ActiveMQ's, %s: name another directory", folder)
			}
		}
	}
	return nil
}

func (a *ActiveMQ) add(contents *source.Contents) {
	a.stores, a.notes = append(a.stores, contents), append(a.notes, contents.Notes...)
}

func (a *ActiveMQ) openDatabase(ctx context.Context, database sqlstore.Database) error {
	a.begin(database.String())
	db, tx, err := sqlstore.ReadForeign(ctx, database)
	if err != nil {
		return err
	}
	a.releases = append(a.releases, func() {
		_ = tx.Rollback() // it has only read
		db.Close()
	})
	contents, err := jdbc.Read(ctx, tx)
	if err != nil {
		return fmt.Errorf("%s: %w", database, err)
	}
	a.add(contents)
	return nil
}

func (a *ActiveMQ) openKahaDB(ctx context.Context, layout kahadb.Layout) (err error) {
	if err := a.lock(layout.Root); err != nil {
		return err
	}
	var decided map[wire.TransactionID]bool
	if layout.Transactions != "" {
		decided, err = kahadb.Decided(ctx, kahadb.Open(layout.Transactions))
		if err != nil {
			return err
		}
	}
	for _, dir := range layout.Stores {
		a.folders = append(a.folders, dir)
		a.begin(dir)
		contents, err := kahadb.Read(ctx, kahadb.Open(dir), decided)
		if err != nil {
			return err
		}
		a.add(contents)
	}
	return nil
}

func (a *ActiveMQ) openScheduler(ctx context.Context, dir string) (err error) {
	if dir == "" {
		a.notes = append(a.notes, "no scheduler store was found; if the broker had schedulerSupport, name its folder with --scheduler")
		return nil
	}
	if !kahadb.IsScheduler(dir) {
		return fmt.Errorf("%s is not a scheduler store: it has no scheduleDB.data", dir)
	}
	if err := a.lock(dir); err != nil {
		return err
	}
	a.begin(dir)
	a.schedule, err = kahadb.ReadSchedule(ctx, kahadb.Open(dir))
	if err == nil {
		a.notes = append(a.notes, a.schedule.Notes...)
	}
	return err
}

// Import fills an empty store. If it fails it empties the store again; if it is killed, it can be run again.
func (a *ActiveMQ) Import(ctx context.Context, s store.Store) (report Report, err error) {
	err = snapshot.Fill(s, 0, func(f *snapshot.Filler) (err error) {
		report, err = a.copyTo(core.NewSeed(f.LastSeq, f.LastList, f.Put), func() error { return cmp.Or(f.Err(), ctx.Err()) })
		return err
	})
	return report, err
}

// Check reads all that Import would, and reports the same.
func (a *ActiveMQ) Check(ctx context.Context) (Report, error) {
	return a.copyTo(core.NewSeed(0, 0, func(store.Op) {}), ctx.Err)
}
