package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/petrel/petrel/cmd/petrel/internal/bench"
	"github.com/petrel/petrel/jms"
)

type benchCommand struct {
	Connection connectionFlags `embed:""`

	Mode         bench.Mode    `short:"m" default:"async" enum:"async,sync,transacted,non-persistent,request" help:"How to send: ${enum}. The first three are persistent."`
	Size         byteSize      `short:"s" default:"1KiB" help:"Size of each body."`
	Producers    int           `short:"p" default:"1" help:"Producers, each on its own connection."`
	Consumers    int           `short:"c" default:"1" help:"Consumers, each on its own connection. 0 leaves the messages on the broker."`
	Topic        bool          `help:"Use a topic, so that every consumer gets every message."`
	Destinations int           `default:"1" help:"Spread the messages over this many queues or topics."`
	Batch        int           `default:"100" help:"Messages in a transaction."`
	Rate         float64       `short:"r" placeholder:"N" help:"Send this many messages a second in all, not as many as possible."`
	Duration     time.Duration `short:"d" default:"10s" help:"How long to send."`
	Count        int64         `short:"n" placeholder:"N" help:"Send this many messages, however long it takes."`
	Warmup       time.Duration `placeholder:"DURATION" help:"First run this long without measuring, as a broker on a JVM needs."`
	Prefix       string        `default:"petrel.bench" help:"Start of the destinations' names, which are new for each run."`
	JSON         bool          `help:"Print the result as JSON."`
	Quiet        bool          `short:"q" help:"Print no progress."`
}

func (*benchCommand) Help() string {
	return `Messages go through a template and listener containers, as an application's do. Each is checked, and the run fails if one is lost, repeated, reordered or altered. The clock runs until all are confirmed and received.

Without --rate, latency is mostly time spent queueing. With it, each message counts from when it was due, so a stall shows in full.

Examples:

    petrel bench
    petrel bench --mode sync --producers 16 --consumers 4
    petrel bench --mode non-persistent --topic --consumers 10
    petrel bench --rate 5000 --size 100B --json
    petrel bench --url tcp://activemq:61616 --warmup 20s`
}

func (c *benchCommand) workload() bench.Workload {
	return bench.Workload{
		Mode: c.Mode, Size: int(c.Size), Producers: c.Producers, Consumers: c.Consumers, Topic: c.Topic,
		Destinations: c.Destinations, Batch: c.Batch, Rate: c.Rate, Count: c.Count, Duration: c.Duration, Prefix: c.Prefix,
	}
}

func (c *benchCommand) Run(ctx context.Context, std streams) error {
	workload := c.workload()
	if err := workload.Validate(); err != nil {
		return usageError{err}
	}
	if c.Warmup > 0 {
		warmup := workload
		warmup.Count, warmup.Duration, warmup.Consumers = 0, c.Warmup, max(c.Consumers, 1)
		if _, err := c.measure(ctx, std, "warm-up", warmup); err != nil {
			return err
		}
	}
	result, err := c.measure(ctx, std, "running", workload)
	if err != nil {
		return err
	}
	if c.JSON {
		return json.NewEncoder(std.out).Encode(result)
	}
	_, err = io.WriteString(std.out, describeResult(result))
	return err
}

func (c *benchCommand) measure(ctx context.Context, std streams, phase string, w bench.Workload) (bench.Result, error) {
	connections := 0
	connect := func() (*jms.ConnectionFactory, error) {
		flags := c.Connection
		if connections++; flags.ClientID != "" {
			flags.ClientID = fmt.Sprintf("%s-%d", flags.ClientID, connections)
		}
		return flags.factory(std)
	}
	var last bench.Progress
	return bench.Run(ctx, connect, w, func(now bench.Progress) {
		if !c.Quiet {
			rate := float64(now.Sent-last.Sent) / (now.Elapsed - last.Elapsed).Seconds()
			fmt.Fprintf(std.err, "%s %4.0fs %12s sent %12s received %10s msg/s\n",
				phase, now.Elapsed.Seconds(), humanize.Comma(now.Sent), humanize.Comma(now.Received), humanize.Comma(int64(rate)))
		}
		last = now
	})
}

func describeResult(r bench.Result) string {
	var text strings.Builder
	fmt.Fprintf(&text, "workload  %s, %s bodies, producers %d, consumers %d, on %s\n",
		r.Mode, humanize.IBytes(uint64(r.Size)), r.Producers, r.Consumers, r.Destination)
	fmt.Fprintf(&text, "messages  %s in %.2f s\n", humanize.Comma(r.Messages), r.Seconds)
	fmt.Fprintf(&text, "rate      %s msg/s, %s/s\n", humanize.Comma(int64(math.Round(r.PerSecond))), humanize.IBytes(uint64(r.PerSecond*float64(r.Size))))
	if l := r.Latency; l != nil {
		fmt.Fprintf(&text, "latency   p50 %.3f  p90 %.3f  p99 %.3f  p99.9 %.3f  max %.3f ms\n", l.P50/1e3, l.P90/1e3, l.P99/1e3, l.P999/1e3, l.Max/1e3)
	}
	return text.String()
}

// byteSize is a flag such as 100B, 64KiB or 10MB.
type byteSize int

func (s *byteSize) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil || n > 1<<30 {
		return fmt.Errorf("%q is not a size of at most 1GiB, such as 100B or 64KiB", text)
	}
	*s = byteSize(n)
	return nil
}
