package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/petrel/petrel/cmd/petrel/internal/migrate"
	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/internal/uri"
)

const (
	maxMigrateBatch  = 10_000
	progressInterval = time.Second
)

// errLeftBehind ends a migration or an import that went well but could not take everything.
var errLeftBehind = errors.New("not everything was moved")

type migrateCommand struct {
	From, To migrate.Broker
	Queue    []string
	Batch    int
	JSON     bool
	confirmation
}

func (c *migrateCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Move the queued messages of a running ActiveMQ to another broker.",
		Long: `Move the queued messages of a running ActiveMQ to another broker.

Messages keep their ids, headers, properties and order. Each arrives exactly once, however often
the command is interrupted and run again. Stop the source's producers and consumers first.

It lists what stays behind, such as scheduled jobs and durable subscriptions, and then the exit
code is 4.`,
		Example: `petrel migrate --from tcp://old:61616 --to tcp://new:61616
petrel migrate --from tcp://old:61616 --to tcp://new:61616 --queue 'orders.>' --yes --json
PETREL_FROM_PASSWORD=... petrel migrate --from ssl://old:61617 --from-user admin --to tcp://127.0.0.1:61616`,
	}
	flags := cmd.Flags()
	flags.StringVar(&c.From.URL, "from", "", "The OpenWire `URL` of the broker to empty.")
	envFlag(flags, &c.From.User, "from-user", "PETREL_FROM_USER", "The user's `NAME` there.")
	envFlag(flags, &c.From.Password, "from-password", "PETREL_FROM_PASSWORD", "Its `PASSWORD`.")
	flags.StringVar(&c.To.URL, "to", "", "The OpenWire `URL` of the broker to fill.")
	envFlag(flags, &c.To.User, "to-user", "PETREL_TO_USER", "The user's `NAME` there.")
	envFlag(flags, &c.To.Password, "to-password", "PETREL_TO_PASSWORD", "Its `PASSWORD`.")
	flags.StringSliceVar(&c.Queue, "queue", nil, "Move only the queues `NAME,...`. Wildcards work.")
	flags.IntVar(&c.Batch, "batch", 1000, "Put at most `N` messages in one transaction.")
	flags.BoolVar(&c.JSON, "json", false, "Print the report as JSON.")
	c.bind(flags)
	return cmd
}

func (c *migrateCommand) Validate() error {
	if c.From.URL == "" || c.To.URL == "" {
		return errors.New("name the brokers with --from and --to")
	}
	if c.Batch < 1 || c.Batch > maxMigrateBatch {
		return fmt.Errorf("--batch is from 1 to %d", maxMigrateBatch)
	}
	if c.From.URL == c.To.URL {
		return errors.New("--from and --to are the same broker")
	}
	for _, end := range []*migrate.Broker{&c.From, &c.To} {
		u, err := uri.Parse(end.URL)
		if err != nil {
			return err
		}
		if u.User != nil && end.User == "" {
			password, _ := u.User.Password()
			end.User, end.Password = u.User.Username(), cmp.Or(end.Password, password)
		}
		if scheme, err := transport.ParseScheme(u.Scheme); err != nil || scheme.Protocol != transport.OpenWire && scheme.Protocol != transport.Auto {
			return fmt.Errorf("%s is not one OpenWire port, such as tcp://HOST:61616", u)
		}
	}
	return nil
}

func (c *migrateCommand) Run(ctx context.Context, std streams) error {
	if err := c.confirm(ctx, std, "Take the queued messages out of %s and put them in %s?", uri.Redact(c.From.URL), uri.Redact(c.To.URL)); err != nil {
		return err
	}
	meter := progressMeter{out: std.err, inPlace: isTerminal(std.err)}
	report, err := migrate.Run(ctx, migrate.Plan{
		From: c.From, To: c.To, Queues: c.Queue, Batch: c.Batch, Progress: meter.show,
	})
	meter.clear()
	if err != nil && len(report.Moved) == 0 {
		return err
	}
	if err := c.print(std.out, report); err != nil {
		return err
	}
	switch {
	case err != nil:
		return fmt.Errorf("%w; nothing is lost, and the same command goes on from here", err)
	case len(report.Left) > 0:
		return errLeftBehind
	}
	return nil
}

func (c *migrateCommand) print(out io.Writer, report migrate.Report) error {
	if c.JSON {
		return json.NewEncoder(out).Encode(report)
	}
	var page table
	for _, moved := range report.Moved {
		page.row(moved.Queue, humanize.Comma(int64(moved.Messages)))
	}
	page.line("Moved %s from %s.", counted(report.Total, "message"), counted(len(report.Moved), "queue"))
	if len(report.Left) > 0 {
		page.line("")
		page.line("Not moved:")
	}
	for _, left := range report.Left {
		page.row("", left.Kind, left.Name, left.Reason)
	}
	return page.writeTo(out)
}

type progressMeter struct {
	out     io.Writer
	inPlace bool
	last    migrate.Moved
	lastAt  time.Time
}

func (p *progressMeter) isDue() bool { return time.Since(p.lastAt) >= progressInterval }

func (p *progressMeter) show(now migrate.Moved) {
	if !p.isDue() {
		return
	}
	text := fmt.Sprintf("%s: %s moved", now.Queue, humanize.Comma(int64(now.Messages)))
	if now.Queue == p.last.Queue {
		text += fmt.Sprintf(", %s a second", humanize.Comma(int64(float64(now.Messages-p.last.Messages)/time.Since(p.lastAt).Seconds())))
	}
	p.last = now
	p.print(text)
}

func (p *progressMeter) print(text string) {
	p.lastAt, text = time.Now(), oneLine(text)
	p.clear()
	if !p.inPlace {
		text += "\n"
	}
	fmt.Fprint(p.out, text)
}

func (p *progressMeter) clear() {
	if p.inPlace {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}
