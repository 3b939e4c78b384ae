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
	"github.com/spf13/cobra"

	"github.com/petrel/petrel/cmd/petrel/internal/bench"
	"github.com/petrel/petrel/jms"
)

type benchCommand struct {
	Connection connectionFlags

	Workload    bench.Workload
	Warmup      time.Duration
	JSON, Quiet bool
}

func (c *benchCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure a broker's rate and latency.",
		Long: `Measure a broker's rate and latency.

Messages go through a template and listener containers, as an application's do. Each is checked,
and the run fails if one is lost, repeated, reordered or altered. The clock runs until all are
confirmed and received. Producers stay at most about 4,000 messages or 64 MiB ahead of the slowest
consumer, so the rate is a sustained one. The destinations are deleted afterwards, if the user may.

In the mode async a callback confirms each send, and in sync the producer waits for that. With
transacted, producers and consumers commit in batches. Non-persistent messages are neither stored
nor confirmed, and with request each waits for its reply.

Latency runs from the send to the handler or the reply, and is rounded up by at most 2%. Without
--rate, it is mostly time spent queueing. With it, each message counts from when it was due, so a
stall shows in full.`,
		Example: `petrel bench
petrel bench --mode sync --producers 16 --consumers 4
petrel bench --mode non-persistent --topic --consumers 10
petrel bench --rate 5000 --size 100B --json
petrel bench --url tcp://activemq:61616 --warmup 20s`,
	}
	flags := cmd.Flags()
	w := &c.Workload
	w.Size = 1 << 10
	flags.StringVarP((*string)(&w.Mode), "mode", "m", string(bench.Async), "The `MODE` of sending: async, sync or transacted, which are persistent; non-persistent; or request.")
	flags.VarP((*byteSize)(&w.Size), "size", "s", "The `SIZE` of each body.")
	flags.IntVarP(&w.Producers, "producers", "p", 1, "Run `N` producers, each on its own connection.")
	flags.IntVarP(&w.Consumers, "consumers", "c", 1, "Run `N` consumers, each on its own connection. 0 leaves the messages on the broker.")
	flags.BoolVar(&w.Topic, "topic", false, "Use a topic, so that every consumer gets every message.")
	flags.IntVar(&w.Destinations, "destinations", 1, "Spread the messages over `N` queues or topics.")
	flags.IntVar(&w.Batch, "batch", 100, "Put `N` messages in a transaction.")
	flags.Float64VarP(&w.Rate, "rate", "r", 0, "Send `N` messages a second in all, not as many as possible.")
	flags.DurationVarP(&w.Duration, "duration", "d", 10*time.Second, "Send for this `TIME`.")
	flags.Int64VarP(&w.Count, "count", "n", 0, "Send `N` messages, however long it takes.")
	flags.DurationVar(&c.Warmup, "warmup", 0, "First run for this `TIME` without measuring, as a broker on a JVM needs.")
	flags.StringVar(&w.Prefix, "prefix", "petrel.bench", "The `START` of the destinations' names, which are new for each run.")
	flags.BoolVar(&c.JSON, "json", false, "Print the result as JSON.")
	flags.BoolVarP(&c.Quiet, "quiet", "q", false, "Print no progress.")
	c.Connection.bind(flags)
	return cmd
}

func (c *benchCommand) Validate() error { return c.Workload.Validate() }

func (c *benchCommand) Run(ctx context.Context, std streams) error {
	if c.Warmup > 0 {
		warmup := c.Workload
		warmup.Count, warmup.Duration, warmup.Consumers = 0, c.Warmup, max(warmup.Consumers, 1)
		if _, err := c.measure(ctx, std, "warm-up", warmup); err != nil {
			return err
		}
	}
	result, err := c.measure(ctx, std, "running", c.Workload)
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
		connections++
		if flags.ClientID != "" {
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

func (s *byteSize) Type() string   { return "size" }
func (s *byteSize) String() string { return humanize.IBytes(uint64(*s)) }

func (s *byteSize) Set(text string) error {
	n, err := humanize.ParseBytes(text)
	if err != nil || n > 1<<30 {
		return fmt.Errorf("%q is not a size of at most 1GiB, such as 100B or 64KiB", text)
	}
	*s = byteSize(n)
	return nil
}
