package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/petrel/petrel/broker/console"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/snapshot"
)

type exportCommand struct {
	stoppedStore
	Console string
	loginFlags
	JSON bool
	File string
}

func (c *exportCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export [FILE]",
		Short: "Back up a running or stopped broker as JSON Lines.",
		Long: `Back up a running or stopped broker as JSON Lines.

FILE must be new; without it, or with -, the export goes to standard output.

An export holds the persistent messages, durable subscriptions, scheduled jobs and prepared
transactions of one moment, in one format for every store. It reads a stopped broker's store, or
with --console a running broker, which goes on serving while it copies itself to a temporary file.`,
		Example: `petrel export --console 127.0.0.1:8161 backup.jsonl
petrel export --data /var/lib/petrel | gzip > backup.jsonl.gz
petrel export | petrel import --store 'jdbc:postgresql://db/mq?user=petrel'`,
		Args: arguments(0, (*verbatim)(&c.File)),
	}
	flags := cmd.Flags()
	c.File = "-"
	c.stoppedStore.bind(flags)
	flags.StringVar(&c.Console, "console", "", "Export the running broker whose console is at `ADDRESS`, such as "+console.DefaultAddress+".")
	c.loginFlags.bind(flags)
	flags.BoolVar(&c.JSON, "json", false, "Print the totals as JSON.")
	return cmd
}

func (c *exportCommand) Run(ctx context.Context, std streams) error {
	if c.Console != "" && c.Config+c.Data+c.Store != "" {
		return usageError{errors.New("--console is for a running broker, and --config, --data and --store for a stopped one")}
	}
	if c.File == "-" {
		totals, err := c.export(ctx, std, std.out)
		std.out = std.err
		return reportTotals(std, c.JSON, "Exported", totals, err)
	}
	file, err := os.OpenFile(c.File, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	totals, err := c.export(ctx, std, file)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(c.File))
	}
	return reportTotals(std, c.JSON, "Exported", totals, nil)
}

func (c *exportCommand) export(ctx context.Context, std streams, w io.Writer) (totals snapshot.Totals, err error) {
	if c.Console != "" {
		return c.download(ctx, w)
	}
	err = c.with(ctx, std, true, func(s store.Store) (err error) {
		totals, err = snapshot.Export(ctx, w, s)
		return err
	})
	if errors.Is(err, store.ErrInUse) {
		err = fmt.Errorf("%w; to export a running broker, pass --console", err)
	}
	return totals, err
}

func (c *exportCommand) download(ctx context.Context, w io.Writer) (totals snapshot.Totals, err error) {
	api, err := c.client(c.Console)
	if err != nil {
		return totals, err
	}
	defer api.http.CloseIdleConnections()
	response, err := api.request(ctx, "export", nil, struct{}{})
	if err != nil {
		return totals, err
	}
	defer response.Body.Close()
	if json.Unmarshal([]byte(response.Header.Get(console.TotalsHeader)), &totals) != nil {
		return totals, errors.New("the answer is not an export")
	}
	_, err = io.Copy(w, response.Body)
	return totals, err
}

func reportTotals(std streams, asJSON bool, verb string, totals snapshot.Totals, err error) error {
	switch {
	case err != nil:
	case asJSON:
		err = json.NewEncoder(std.out).Encode(totals)
	default:
		fmt.Fprintf(std.err, "%s %s (queues, subscriptions and schedules: %d; other records: %d).\n",
			verb, counted(int(totals.Messages), "message"), totals.Lists, totals.Values)
	}
	return err
}

type importCommand struct {
	stoppedStore
	JSON bool
	File string
}

func (c *importCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import [FILE]",
		Short: "Fill a new store from an export.",
		Long: `Fill a new store from an export.

Without FILE, or with -, it reads standard input.

It fills only a store that is empty and has no broker, so it overwrites nothing. To bring the
queues of an export into a running broker, serve the imported store on another port and use
petrel migrate.`,
		Example: `petrel import --data /var/lib/petrel backup.jsonl
gunzip < backup.jsonl.gz | petrel import --store leveldb`,
		Args: arguments(0, (*verbatim)(&c.File)),
	}
	flags := cmd.Flags()
	c.File = "-"
	c.bind(flags)
	flags.BoolVar(&c.JSON, "json", false, "Print the totals as JSON.")
	return cmd
}

func (c *importCommand) Run(ctx context.Context, std streams) error {
	in := std.in
	if c.File != "-" {
		file, err := os.Open(c.File)
		if err != nil {
			return err
		}
		defer file.Close()
		in = file
	}
	return c.with(ctx, std, false, func(s store.Store) error {
		totals, err := snapshot.Import(ctx, in, s)
		return reportTotals(std, c.JSON, "Imported", totals, err)
	})
}
