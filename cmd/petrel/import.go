package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/petrel/petrel/broker/importer"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/snapshot"
	"github.com/petrel/petrel/broker/store/sqlstore"
)

// importGCPercent keeps the heap near the size of ActiveMQ's index, which has no pointers and so costs a collection nothing.
const importGCPercent = 40

type importCommand struct {
	stoppedStore
	ActiveMQ, Password, Scheduler string
	DryRun                        bool
	JSON                          bool
	File                          string
}

func (c *importCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import [FILE]",
		Short: "Fill a new store from an export, or from a stopped ActiveMQ.",
		Long: `Fill a new store from an export, or from a stopped ActiveMQ.

Without FILE, or with -, it reads an export from standard input.

With --activemq it reads the KahaDB, mKahaDB or database of an ActiveMQ that was stopped or killed,
and changes nothing there. It takes the queues, durable subscriptions, scheduled jobs and prepared
XA transactions. It lists anything that Petrel cannot take, and then the exit code is 4.
Give an mKahaDB its --config, which says where its stores are.

It fills only a store that is empty and has no broker, so it overwrites nothing, and it leaves the
store empty if it fails. To bring the queues into a running broker, serve the imported store on
another port and use petrel migrate.`,
		Example: `petrel import --data /var/lib/petrel backup.jsonl
gunzip < backup.jsonl.gz | petrel import --store leveldb
petrel import --activemq /var/lib/activemq/data --dry-run
petrel import --activemq 'jdbc:mysql://db/activemq?user=mq' --scheduler /var/lib/activemq/data/main/scheduler`,
		Args: arguments(0, (*verbatim)(&c.File)),
	}
	flags := cmd.Flags()
	c.File = "-"
	c.bind(flags)
	flags.StringVar(&c.ActiveMQ, "activemq", "", "Read ActiveMQ's data directory or kahadb folder `DIR`, or the jdbc: URL of its database.")
	envFlag(flags, &c.Password, "activemq-password", "PETREL_ACTIVEMQ_PASSWORD", "That database's `PASSWORD`, if it is not in the URL.")
	flags.StringVar(&c.Scheduler, "scheduler", "", "The `DIR` of ActiveMQ's scheduler store, if it is not in the data directory.")
	flags.BoolVar(&c.DryRun, "dry-run", false, "Read and check everything, and write nothing.")
	flags.BoolVar(&c.JSON, "json", false, "Print the report as JSON.")
	return cmd
}

func (c *importCommand) Validate() error {
	switch {
	case c.ActiveMQ != "" && c.File != "-":
		return errors.New("name either an export or --activemq")
	case c.ActiveMQ == "" && c.Scheduler != "":
		return errors.New("--scheduler goes with --activemq")
	}
	return nil
}

func (c *importCommand) Run(ctx context.Context, std streams) error {
	switch {
	case c.ActiveMQ != "":
		return c.importActiveMQ(ctx, std)
	case c.DryRun:
		return verifyExport(ctx, std, c.File, c.JSON)
	}
	var summary snapshot.Summary
	err := withInput(std, c.File, func(in io.Reader) error {
		return c.with(ctx, std, false, func(s store.Store) (err error) {
			summary, err = snapshot.Restore(ctx, in, s)
			return err
		})
	})
	if err != nil {
		return err
	}
	return reportExport(std, c.JSON, "Imported", summary)
}

func (c *importCommand) source(std streams) (importer.Source, error) {
	if !strings.HasPrefix(strings.ToLower(c.ActiveMQ), "jdbc:") {
		return importer.Source{Dir: c.ActiveMQ, Scheduler: c.Scheduler, Config: c.Config, Properties: c.Define}, nil
	}
	database, notes, err := sqlstore.ParseURL(c.ActiveMQ)
	for _, note := range notes {
		warnings(std).Warn(note)
	}
	database.Password = cmp.Or(database.Password, c.Password)
	return importer.Source{Database: &database, Scheduler: c.Scheduler}, err
}

func (c *importCommand) importActiveMQ(ctx context.Context, std streams) error {
	source, err := c.source(std)
	if err != nil {
		return usageError{err}
	}
	defer debug.SetGCPercent(debug.SetGCPercent(importGCPercent))
	meter := progressMeter{out: std.err, inPlace: isTerminal(std.err)}
	defer meter.clear()
	source.Progress = func(p importer.Progress) {
		if !meter.isDue() {
			return
		}
		if p.Recovering != "" {
			meter.print("Recovering " + p.Recovering)
		} else {
			meter.print(fmt.Sprintf("%s of %s read", humanize.Comma(p.Done), counted(int(p.Total), "message")))
		}
	}
	old, err := importer.Open(ctx, source)
	if err != nil {
		return err
	}
	defer old.Close()
	var report importer.Report
	if c.DryRun {
		report, err = old.Check(ctx)
	} else {
		report, err = c.fill(ctx, std, old)
	}
	if err != nil {
		return fmt.Errorf("%w; nothing was imported", err)
	}
	meter.clear()
	if err := c.print(std.out, report); err != nil || len(report.Left) == 0 {
		return err
	}
	return errLeftBehind
}

func (c *importCommand) fill(ctx context.Context, std streams, old *importer.ActiveMQ) (report importer.Report, err error) {
	target, database, err := c.resolve()
	if err != nil {
		return report, err
	}
	if kind, dir, _ := strings.Cut(target.Store, ":"); database == nil && !strings.EqualFold(kind, "jdbc") {
		if err := old.CheckTarget(cmp.Or(dir, target.Data)); err != nil {
			return report, usageError{err}
		}
	}
	err = c.with(ctx, std, false, func(s store.Store) (err error) {
		report, err = old.Import(ctx, s)
		return err
	})
	return report, err
}

func (c *importCommand) print(out io.Writer, report importer.Report) error {
	if c.JSON {
		return json.NewEncoder(out).Encode(report)
	}
	var page table
	for _, read := range report.Sources {
		page.line("Read %s", read)
	}
	for _, d := range report.Destinations {
		page.row(d.Kind, d.Name, humanize.Comma(d.Messages))
	}
	verb := "Imported"
	if c.DryRun {
		verb = "Would import"
	}
	page.line("%s %s, %s, %s and %s.", verb, counted(int(report.Messages), "message"), counted(report.Subscriptions, "durable subscription"),
		counted(int(report.Jobs), "scheduled job"), counted(report.Prepared, "prepared transaction"))
	for _, note := range report.Notes {
		page.line("Note: %s.", note)
	}
	if len(report.Left) > 0 {
		page.line("")
		page.line("Not imported:")
	}
	for _, left := range report.Left {
		page.row("", left.Kind, left.Name, counted(int(left.Messages), "message"), left.Reason)
	}
	return page.writeTo(out)
}
