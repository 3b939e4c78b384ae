package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/journal"
	"github.com/petrel/petrel/broker/store/sqlstore"
)

type storeCommand struct {
	Verify storeVerifyCommand `cmd:"" help:"Read a whole store and report any damage."`
	Repair storeRepairCommand `cmd:"" help:"Save what can be saved of a damaged journal."`
	Export exportCommand      `cmd:"" help:"The same as petrel export."`
	Import importCommand      `cmd:"" help:"The same as petrel import."`
	DDL    storeDDLCommand    `cmd:"" name:"ddl" help:"Print the SQL that creates the SQL store's tables."`
}

func (*storeCommand) Help() string {
	return `These work on the store itself, so stop its broker first. They take the --data and --store of petrel serve.

Examples:

    petrel store verify --data /var/lib/petrel
    petrel store repair --data /var/lib/petrel
    petrel store ddl mysql`
}

// stoppedStore is a store that no broker is using.
type stoppedStore struct {
	Data string `default:"${dataDir}" placeholder:"DIR" help:"The broker's data directory. Default: ${default}."`
	storeChoice
}

func warnings(std streams) *slog.Logger {
	return slog.New(slog.NewTextHandler(std.err, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

func (c stoppedStore) with(ctx context.Context, std streams, existing bool, work func(store.Store) error) error {
	engine, err := c.engine(storeUse{dataDir: c.Data, existing: existing, log: warnings(std)})
	if err != nil {
		return usageError{err}
	}
	defer engine.Close()
	if engine.Status().Kind == "memory" {
		return usageError{errors.New("the memory store would be gone when this command ends")}
	}
	s, err := engine.Acquire(ctx)
	if err != nil {
		return err
	}
	return errors.Join(work(s), s.Close())
}

func (c stoppedStore) journal(std streams) (journal.Config, bool) {
	kind, dir, _ := c.local(c.Data)
	return journal.Config{Dir: dir, Logger: warnings(std)}, kind == journalStore
}

type storeVerifyCommand struct {
	stoppedStore
	JSON bool `help:"Print the report as JSON."`
}

func (c *storeVerifyCommand) Run(ctx context.Context, std streams) error {
	if config, ok := c.journal(std); ok {
		report, err := journal.Verify(ctx, config)
		if err != nil {
			return err
		}
		if err := printJournalReport(std, report, c.JSON); err != nil || len(report.Damage) == 0 {
			return err
		}
		return errors.New("the journal is damaged; `petrel store repair` saves the rest")
	}
	return c.with(ctx, std, true, func(s store.Store) error {
		entries, err := store.Check(ctx, s)
		if err != nil {
			return err
		}
		if c.JSON {
			return json.NewEncoder(std.out).Encode(map[string]int64{"messages": entries})
		}
		_, err = fmt.Fprintf(std.out, "Read %d messages: no damage.\n", entries)
		return err
	})
}

func printJournalReport(std streams, report journal.Report, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(std.out).Encode(report)
	}
	var text strings.Builder
	for _, damage := range report.Damage {
		fmt.Fprintln(&text, "Damaged:", damage)
	}
	for _, lost := range report.Lost {
		fmt.Fprintln(&text, "Lost:", lost)
	}
	if report.TornTail {
		fmt.Fprintln(&text, "A crash interrupted the last write. It was not confirmed, and the next start cuts it off.")
	}
	verdict := "no damage"
	if len(report.Damage) > 0 {
		verdict = fmt.Sprintf("damage in %d place(s)", len(report.Damage))
	}
	fmt.Fprintf(&text, "Read %d batches in %d file(s): %s.\n", report.Batches, report.Files, verdict)
	_, err := fmt.Fprint(std.out, escapeControls(text.String()))
	return err
}

type storeRepairCommand struct {
	stoppedStore
	confirmation
	JSON bool `help:"Print the report as JSON."`
}

func (c *storeRepairCommand) Run(ctx context.Context, std streams) error {
	config, ok := c.journal(std)
	if !ok {
		return usageError{errors.New("only a journal can be repaired; restore another store from an export or from its database's backup")}
	}
	if err := c.confirm(ctx, std, "Give up whatever cannot be read in %s?", config.Dir); err != nil {
		return err
	}
	report, err := journal.Repair(ctx, config)
	if err != nil {
		return err
	}
	if len(report.Damage) > 0 {
		defer fmt.Fprintf(std.err, "Repaired. Any files that were replaced are in %s.\n", filepath.Join(config.Dir, "damaged"))
	}
	return printJournalReport(std, report, c.JSON)
}

type storeDDLCommand struct {
	Dialect sqlstore.Dialect `arg:"" enum:"mysql,postgresql" help:"mysql (also for MariaDB) or postgresql."`
}

func (c *storeDDLCommand) Run(std streams) error {
	ddl, err := sqlstore.DDL(c.Dialect)
	if err == nil {
		_, err = fmt.Fprint(std.out, ddl)
	}
	return err
}
