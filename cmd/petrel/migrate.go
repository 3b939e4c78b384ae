package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/petrel/petrel/cmd/petrel/internal/migrate"
	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/internal/uri"
)

const (
	maxMigrateBatch  = 10_000
	progressInterval = time.Second
)

// errLeftBehind ends a migration that went well but could not take everything.
var errLeftBehind = errors.New("not everything was moved")

type migrateCommand struct {
	From         string   `required:"" placeholder:"URL" help:"The OpenWire port of the broker to empty."`
	To           string   `required:"" placeholder:"URL" help:"The OpenWire port of the broker to fill."`
	FromUser     string   `env:"PETREL_FROM_USER" placeholder:"NAME" help:"User name at the source."`
	FromPassword string   `env:"PETREL_FROM_PASSWORD" placeholder:"TEXT" help:"Its password."`
	ToUser       string   `env:"PETREL_TO_USER" placeholder:"NAME" help:"User name at the target."`
	ToPassword   string   `env:"PETREL_TO_PASSWORD" placeholder:"TEXT" help:"Its password."`
	Queue        []string `placeholder:"NAME" help:"Move only these queues. Wildcards work."`
	Batch        int      `default:"1000" placeholder:"N" help:"The most messages in one transaction. Default: ${default}."`
	JSON         bool     `help:"Print the report as JSON."`
	confirmation
}

func (*migrateCommand) Help() string {
	return `Messages keep their ids, headers, properties and order. Each arrives exactly once, however often the command is interrupted and run again. Stop the source's producers and consumers first.

It lists what stays behind, such as scheduled jobs and durable subscriptions, and then the exit code is 4.

Examples:

    petrel migrate --from tcp://old:61616 --to tcp://new:61616
    petrel migrate --from tcp://old:61616 --to tcp://new:61616 --queue 'orders.>' --yes --json
    PETREL_FROM_PASSWORD=... petrel migrate --from ssl://old:61617 --from-user admin --to tcp://127.0.0.1:61616`
}

func (c *migrateCommand) check() error {
	if c.Batch < 1 || c.Batch > maxMigrateBatch {
		return fmt.Errorf("--batch is from 1 to %d", maxMigrateBatch)
	}
	if c.From == c.To {
		return errors.New("--from and --to are the same broker")
	}
	for _, address := range []string{c.From, c.To} {
		u, err := uri.Parse(address)
		if err != nil {
			return err
		}
		if scheme, err := transport.ParseScheme(u.Scheme); err != nil || scheme.Protocol != transport.OpenWire && scheme.Protocol != transport.Auto {
			return fmt.Errorf("%s is not one OpenWire port, such as tcp://HOST:61616", u)
		}
	}
	return nil
}

func (c *migrateCommand) Run(ctx context.Context, std streams) error {
	if err := c.check(); err != nil {
		return usageError{err}
	}
	if err := c.confirm(ctx, std, "Take the queued messages out of %s and put them in %s?", uri.Redact(c.From), uri.Redact(c.To)); err != nil {
		return err
	}
	meter := progressMeter{out: std.err, inPlace: isTerminal(std.err)}
	report, err := migrate.Run(ctx, migrate.Plan{
		From:   migrate.Broker{URL: c.From, User: c.FromUser, Password: c.FromPassword},
		To:     migrate.Broker{URL: c.To, User: c.ToUser, Password: c.ToPassword},
		Queues: c.Queue, Batch: c.Batch, Progress: meter.show,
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

func (p *progressMeter) show(now migrate.Moved) {
	elapsed := time.Since(p.lastAt)
	if elapsed < progressInterval {
		return
	}
	text := fmt.Sprintf("%s: %s moved", oneLine(now.Queue), humanize.Comma(int64(now.Messages)))
	if now.Queue == p.last.Queue {
		text += fmt.Sprintf(", %s a second", humanize.Comma(int64(float64(now.Messages-p.last.Messages)/elapsed.Seconds())))
	}
	p.last, p.lastAt = now, time.Now()
	if p.clear(); !p.inPlace {
		text += "\n"
	}
	fmt.Fprint(p.out, text)
}

func (p *progressMeter) clear() {
	if p.inPlace {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}
