package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/petrel/petrel/broker/console"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/snapshot"
)

type exportCommand struct {
	stoppedStore
	Console string
	loginFlags
	Verify bool
	JSON   bool
	File   string
}

func (c *exportCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export [FILE]",
		Short: "Back up a running or stopped broker as JSON Lines.",
		Long: `Back up a running or stopped broker as JSON Lines.

FILE must be new, and gets its name only when it is complete. Without it, or with -, the export
goes to standard output.

An export holds the persistent messages, durable subscriptions, scheduled jobs and prepared
transactions of one moment, in one format for every store. It reads a stopped broker's store, or
with --console a running broker, which goes on serving while it copies itself to a temporary file.
Its first line says when it was made, and from which broker and position.`,
		Example: `petrel export --console 127.0.0.1:8161 backup.jsonl
petrel export --data /var/lib/petrel | gzip > backup.jsonl.gz
petrel export --verify backup.jsonl
petrel export | petrel import --store 'jdbc:postgresql://db/mq?user=petrel'`,
		Args: arguments(0, (*verbatim)(&c.File)),
	}
	flags := cmd.Flags()
	c.File = "-"
	c.stoppedStore.bind(flags)
	flags.StringVar(&c.Console, "console", "", "Export the running broker whose console is at `ADDRESS`, such as "+console.DefaultAddress+".")
	c.loginFlags.bind(flags)
	flags.BoolVar(&c.Verify, "verify", false, "Export nothing, but check that FILE, or standard input, is a whole export, and describe it.")
	flags.BoolVar(&c.JSON, "json", false, "Print the totals and the origin as JSON.")
	return cmd
}

func (c *exportCommand) Run(ctx context.Context, std streams) error {
	stopped := c.Config+c.Data+c.Store != ""
	switch {
	case c.Verify && (stopped || c.Console != ""):
		return usageError{errors.New("--verify reads only FILE; to check a store, use petrel store verify")}
	case c.Verify:
		return verifyExport(ctx, std, c.File, c.JSON)
	case c.Console != "" && stopped:
		return usageError{errors.New("--console is for a running broker, and --config, --data and --store for a stopped one")}
	}
	var summary snapshot.Summary
	export := func(w io.Writer) (err error) {
		summary, err = c.export(ctx, std, w)
		return err
	}
	var err error
	if c.File == "-" {
		err = export(std.out)
		std.out = std.err
	} else {
		err = createWhole(c.File, export)
	}
	if err != nil {
		return err
	}
	return reportExport(std, c.JSON, "Exported", summary)
}

// createWhole writes a new file under another name, and gives it its own once it is on disk.
func createWhole(name string, write func(io.Writer) error) error {
	exists := &fs.PathError{Op: "create", Path: name, Err: fs.ErrExist}
	if _, err := os.Lstat(name); err == nil {
		return exists
	}
	file, err := os.CreateTemp(filepath.Dir(name), "."+filepath.Base(name)+".*.partial")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	// A link replaces no file that has appeared meanwhile, but not every file system has links.
	if err := os.Link(file.Name(), name); errors.Is(err, fs.ErrExist) {
		return exists
	} else if err != nil {
		if err := os.Rename(file.Name(), name); err != nil {
			return err
		}
	}
	dir, err := os.Open(filepath.Dir(name))
	if err != nil {
		return nil //nolint:nilerr // a drop folder may be closed to reading
	}
	defer dir.Close()
	if err := dir.Sync(); err != nil && runtime.GOOS != "windows" { // which cannot sync a directory
		return err
	}
	return nil
}

func (c *exportCommand) export(ctx context.Context, std streams, w io.Writer) (summary snapshot.Summary, err error) {
	if c.Console != "" {
		return c.download(ctx, w)
	}
	resolved, _, err := c.resolve()
	if err != nil {
		return summary, err
	}
	err = c.withEngine(ctx, std, true, func(engine store.Engine, s store.Store) (err error) {
		summary, err = snapshot.ExportFrom(ctx, w, s, snapshot.OriginOf(resolved.brokerName, engine.Status()))
		return err
	})
	if errors.Is(err, store.ErrInUse) {
		err = fmt.Errorf("%w; to export a running broker, pass --console", err)
	}
	return summary, err
}

// download verifies the export as it comes.
func (c *exportCommand) download(ctx context.Context, w io.Writer) (snapshot.Summary, error) {
	api, err := c.client(c.Console)
	if err != nil {
		return snapshot.Summary{}, err
	}
	defer api.http.CloseIdleConnections()
	response, err := api.request(ctx, "export", nil, struct{}{})
	if err != nil {
		return snapshot.Summary{}, err
	}
	defer response.Body.Close()
	if response.Header.Get(console.TotalsHeader) == "" {
		return snapshot.Summary{}, errors.New("the answer is not an export")
	}
	return snapshot.Verify(ctx, io.TeeReader(response.Body, w))
}

// withInput lends read a file, or for - standard input.
func withInput(std streams, name string, read func(io.Reader) error) error {
	if name == "-" {
		return read(std.in)
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return usageError{fmt.Errorf("%s is a directory and not an export; if it is ActiveMQ's, use petrel import --activemq %[1]s", name)}
	}
	return read(file)
}

func verifyExport(ctx context.Context, std streams, name string, asJSON bool) error {
	return withInput(std, name, func(in io.Reader) error {
		summary, err := snapshot.Verify(ctx, in)
		if err != nil {
			return err
		}
		std.err = std.out // the description is the result
		return reportExport(std, asJSON, "The export is whole, and holds", summary)
	})
}

func reportExport(std streams, asJSON bool, verb string, summary snapshot.Summary) error {
	if asJSON {
		return json.NewEncoder(std.out).Encode(summary)
	}
	var page table
	page.line("%s %s (queues, subscriptions and schedules: %d; other records: %d).", verb, counted(int(summary.Messages), "message"), summary.Lists, summary.Values)
	if o := summary.Origin; !o.Time.IsZero() {
		from := "a store"
		if o.Store != "" {
			from = strings.TrimSpace(fmt.Sprintf("the %s store %s", o.Store, o.Location))
		}
		if o.Broker != "" {
			from = fmt.Sprintf("broker %s, with %s,", o.Broker, from)
		}
		page.line("Made at %s from %s on %s, up to %s.", o.Time.Format(time.RFC3339), from, cmp.Or(o.Host, "an unnamed host"), o.Position)
	}
	for _, warning := range summary.Origin.Warnings {
		page.line("Warning: %s.", warning)
	}
	return page.writeTo(std.err)
}
