package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/journal"
	"github.com/petrel/petrel/broker/store/sqlstore"
)

func (p *parser) storeCommands() *cobra.Command {
	return p.group(&cobra.Command{
		Use:   "store",
		Short: "Verify or repair the store of a stopped broker.",
		Long: `Verify or repair the store of a stopped broker.

These work on the store itself, so stop its broker first. They take the --config, --data and
--store of petrel serve.`,
		Example: `petrel store verify --data /var/lib/petrel
petrel store repair --data /var/lib/petrel
petrel store ddl mysql`,
	}, p.leaf(new(storeVerifyCommand)), p.leaf(new(storeRepairCommand)), p.leaf(new(storeDDLCommand)))
}

type storeVerifyCommand struct {
	stoppedStore
	JSON bool
}

func (c *storeVerifyCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "verify",
		Short:   "Read a whole store and report any damage.",
		Example: `petrel store verify --data /var/lib/petrel`,
	}
	flags := cmd.Flags()
	c.bind(flags)
	flags.BoolVar(&c.JSON, "json", false, "Print the report as JSON.")
	return cmd
}

func (c *storeVerifyCommand) Run(ctx context.Context, std streams) error {
	config, err := c.journal(std)
	if err != nil {
		return err
	}
	if config != nil {
		report, err := journal.Verify(ctx, *config)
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
		_, err = fmt.Fprintf(std.out, "Read %s: no damage.\n", counted(int(entries), "message"))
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
	JSON bool
}

func (c *storeRepairCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "repair",
		Short:   "Save what can be saved of a damaged journal.",
		Example: `petrel store repair --data /var/lib/petrel`,
	}
	flags := cmd.Flags()
	c.stoppedStore.bind(flags)
	c.confirmation.bind(flags)
	flags.BoolVar(&c.JSON, "json", false, "Print the report as JSON.")
	return cmd
}

func (c *storeRepairCommand) Run(ctx context.Context, std streams) error {
	config, err := c.journal(std)
	if err != nil {
		return err
	}
	if config == nil {
		return usageError{errors.New("only a journal can be repaired; restore another store from an export or from its database's backup")}
	}
	if err := c.confirm(ctx, std, "Give up whatever cannot be read in %s?", config.Dir); err != nil {
		return err
	}
	report, err := journal.Repair(ctx, *config)
	if err != nil {
		return err
	}
	if len(report.Damage) > 0 {
		defer fmt.Fprintf(std.err, "Repaired. Any files that were replaced are in %s.\n", filepath.Join(config.Dir, "damaged"))
	}
	return printJournalReport(std, report, c.JSON)
}

type storeDDLCommand struct {
	Dialect sqlstore.Dialect
}

func (c *storeDDLCommand) define() *cobra.Command {
	return &cobra.Command{
		Use:   "ddl DIALECT",
		Short: "Print the SQL that creates the SQL store's tables.",
		Long: `Print the SQL that creates the SQL store's tables.

DIALECT is mysql, which is also for MariaDB, or postgresql.`,
		Example: `petrel store ddl postgresql`,
		Args:    arguments(1, (*verbatim)(&c.Dialect)),
	}
}

func (c *storeDDLCommand) Run(_ context.Context, std streams) error {
	ddl, err := sqlstore.DDL(c.Dialect)
	if err != nil {
		return usageError{err}
	}
	_, err = fmt.Fprint(std.out, ddl)
	return err
}
