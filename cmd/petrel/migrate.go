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
	DryRun   bool
	JSON     bool
	confirmation
}

func (c *migrateCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Move a running ActiveMQ's queues, subscriptions and jobs to Petrel.",
		Long: `Move a running ActiveMQ's queues, durable subscriptions and scheduled jobs to Petrel.

Messages keep their ids, headers, properties and order, and the target's plugins and routes do not
apply to them again. Each arrives exactly once, however often the command is interrupted and run
again. Stop the source's producers and consumers first.

It lists what stays behind, such as prepared XA transactions, and then the exit code is 4.
If ActiveMQ can be stopped, petrel import --activemq is faster and takes those too.`,
		Example: `petrel migrate --from tcp://old:61616 --to tcp://new:61616 --dry-run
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
	flags.StringSliceVar(&c.Queue, "queue", nil, "Move only the queues `NAME,...`, and no subscription or job. Wildcards work.")
	flags.IntVar(&c.Batch, "batch", 1000, "Put at most `N` messages in one transaction.")
	flags.BoolVar(&c.DryRun, "dry-run", false, "List what would be moved and what would stay, and move nothing.")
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
	if !c.DryRun {
		if err := c.confirm(ctx, std, "Take the messages out of %s and put them in %s?", uri.Redact(c.From.URL), uri.Redact(c.To.URL)); err != nil {
			return err
		}
	}
	meter := progressMeter{out: std.err, inPlace: isTerminal(std.err)}
	report, err := migrate.Run(ctx, migrate.Plan{
		From: c.From, To: c.To, Queues: c.Queue, Batch: c.Batch, DryRun: c.DryRun, Progress: meter.show,
	})
	meter.clear()
	if err != nil && (c.DryRun || report.Total+report.Jobs == 0) {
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
	verb, least := "Moved", ""
	if c.DryRun { // a browse may stop short of a queue's end, and a subscription cannot be browsed
		verb, least = "Would move", "at least "
	}
	for _, moved := range report.Moved {
		page.row("queue", moved.Queue, least+humanize.Comma(int64(moved.Messages)))
	}
	for _, moved := range report.Subscriptions {
		count := humanize.Comma(int64(moved.Messages))
		if c.DryRun {
			count = "not counted"
		}
		page.row("subscription", moved.Name, count)
	}
	for _, moved := range report.Scheduled {
		page.row("scheduled", moved.Name, humanize.Comma(int64(moved.Messages)))
	}
	page.line("%s %s%s from %s and %s, and %s.", verb, least, counted(report.Total, "message"), counted(len(report.Moved), "queue"),
		counted(len(report.Subscriptions), "durable subscription"), counted(report.Jobs, "scheduled job"))
	for _, note := range report.Notes {
		page.line("Note: %s.", note)
	}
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
	last    migrate.Count
	lastAt  time.Time
}

func (p *progressMeter) isDue() bool { return time.Since(p.lastAt) >= progressInterval }

func (p *progressMeter) show(now migrate.Count) {
	if !p.isDue() {
		return
	}
	text := fmt.Sprintf("%s: %s moved", now.Name, humanize.Comma(int64(now.Messages)))
	if now.Name == p.last.Name {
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
