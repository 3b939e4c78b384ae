package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/console"
	"github.com/petrel/petrel/jms"
)

// watchedRows is how many destinations fit a screen.
const watchedRows = 20

type statCommand struct {
	Admin adminFlags

	Destination address.Address

	Watch    bool
	Interval time.Duration
	JSON     bool
}

func (c *statCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stat [DESTINATION]",
		Short: "Show a broker's role, rates and queues.",
		Long: `Show a broker's role, rates and queues.

It shows the broker's role, a cluster's members and their lag, and each destination, or only
DESTINATION: a queue's name, topic://NAME or a wildcard. Through a messaging port it shows
counts only, and ActiveMQ needs its statisticsBrokerPlugin.`,
		Example: `petrel stat
petrel stat 'orders.>' --watch
petrel stat --console https://mq.example.com:8161 --user ops --json
petrel stat --url tcp://127.0.0.1:61616`,
		Args: arguments(0, &c.Destination),
	}
	flags := cmd.Flags()
	flags.BoolVarP(&c.Watch, "watch", "w", false, "Go on showing it until interrupted, deepest destination first.")
	flags.DurationVar(&c.Interval, "interval", 2*time.Second, "The `TIME` between two looks.")
	flags.BoolVar(&c.JSON, "json", false, "Print JSON, one line for each look.")
	c.Admin.bind(cmd)
	return cmd
}

func (c *statCommand) Validate() error {
	if c.Interval <= 0 {
		return errors.New("--interval must be more than 0")
	}
	return nil
}

// status is one look at a broker.
type status struct {
	Broker       console.Overview      `json:"broker"`
	Destinations []console.Destination `json:"destinations"`
}

func (c *statCommand) Run(ctx context.Context, std streams) error {
	return c.Admin.use(ctx, std,
		func(api *adminClient) error {
			return c.repeat(ctx, std, func() (status, error) { return c.askAPI(ctx, api) })
		},
		func(session *jms.Session) error {
			return c.repeat(ctx, std, func() (status, error) { return c.askPort(ctx, session.Connection()) })
		})
}

func (c *statCommand) askAPI(ctx context.Context, api *adminClient) (s status, err error) {
	page := console.Page[console.Destination]{Items: []console.Destination{}}
	err = api.call(ctx, "broker", nil, nil, &s.Broker)
	if err == nil && s.Broker.Stats != nil {
		err = api.call(ctx, "destinations", url.Values{"match": {c.Destination.String()}, "limit": {wholeList}}, nil, &page)
	}
	s.Destinations = page.Items
	return s, err
}

func (c *statCommand) askPort(ctx context.Context, conn *jms.Connection) (status, error) {
	whole, err := conn.BrokerStatistics(ctx)
	if err != nil {
		return status{}, err
	}
	s := status{Broker: console.Overview{Name: whole.Name}, Destinations: []console.Destination{}}
	for _, pattern := range c.patterns() {
		all, err := conn.DestinationStatistics(ctx, pattern)
		if err != nil {
			return s, err
		}
		for _, d := range all {
			a := address.Parse(d.Destination.String(), address.KindQueue)
			if a.IsTemporary() || !a.IsQueue() && strings.HasPrefix(a.Name, "ActiveMQ.") || !c.Destination.IsZero() && !c.Destination.Matches(a) {
				continue
			}
			s.Broker.Messages += d.Size
			s.Destinations = append(s.Destinations, console.Destination{DestinationStats: broker.DestinationStats{
				Address: a, Messages: d.Size, InFlight: d.InFlight, Consumers: int(d.Consumers), Producers: int(d.Producers),
				Counts: broker.Counts{Enqueued: uint64(d.Enqueued), Dispatched: uint64(d.Dispatched), Dequeued: uint64(d.Dequeued), Expired: uint64(d.Expired)},
			}})
		}
	}
	slices.SortFunc(s.Destinations, func(a, b console.Destination) int { return strings.Compare(a.Address.String(), b.Address.String()) })
	return s, nil
}

// patterns returns what to ask a messaging port about, with no destination matching twice.
func (c *statCommand) patterns() []jms.Destination {
	switch d := c.Destination; {
	case len(d.Parts()) == 1 && d.Kind == address.KindQueue:
		return []jms.Destination{jms.Queue(d.Name)}
	case len(d.Parts()) == 1 && d.Kind == address.KindTopic:
		return []jms.Destination{jms.Topic(d.Name)}
	}
	return []jms.Destination{jms.Queue(">"), jms.Topic(">")}
}

// repeat goes on through failures once a look has succeeded, as a broker may be restarting.
func (c *statCommand) repeat(ctx context.Context, std streams, look func() (status, error)) error {
	for first := true; ; first = false {
		s, err := look()
		switch {
		case c.Watch && ctx.Err() != nil:
			return nil
		case err != nil && first:
			return err
		case err != nil:
			fmt.Fprintln(std.err, "petrel:", oneLine(err.Error()))
		case !c.Watch && len(s.Destinations) == 0 && !c.Destination.IsZero() && !c.Destination.IsWildcard():
			if s.Broker.Store.Kind != "" && s.Broker.Stats == nil {
				return fmt.Errorf("%w: it is a standby, or is recovering its store", broker.ErrNotServing)
			}
			return fmt.Errorf("%w: %s", broker.ErrNoDestination, c.Destination)
		default:
			if err := c.print(std.out, s); err != nil || !c.Watch {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(c.Interval):
		}
	}
}

func (c *statCommand) print(out io.Writer, s status) error {
	if c.JSON {
		return json.NewEncoder(out).Encode(s)
	}
	var page table
	describeBroker(&page, s.Broker)
	shown := s.Destinations
	if c.Watch {
		slices.SortStableFunc(shown, func(a, b console.Destination) int { return int(b.Messages - a.Messages) })
		if isTerminal(out) {
			shown = shown[:min(len(shown), watchedRows)]
			fmt.Fprint(out, "\x1b[H\x1b[2J")
		}
	}
	describeDestinations(&page, shown, s.Broker.Stats != nil)
	if hidden := len(s.Destinations) - len(shown); hidden > 0 {
		page.line("and %d more", hidden)
	}
	if c.Watch {
		page.line("")
	}
	return page.writeTo(out)
}

func perSecond(rate float64) string { return humanize.Comma(int64(math.Round(rate))) }

func describeBroker(page *table, b console.Overview) {
	page.row("Broker", strings.TrimSpace(b.Name+" "+b.Version))
	if b.Store.Kind == "" {
		return
	}
	page.row("Role", strings.TrimSuffix(string(b.Store.Role)+": "+b.Store.Waiting, ": "))
	page.row("Store", strings.TrimSuffix(b.Store.Kind+" in "+b.Store.Location, " in "))
	if s := b.Stats; s != nil {
		size := func(n int64) string { return humanize.IBytes(uint64(n)) }
		page.row("Up since", s.Started.Local().Format(time.DateTime))
		page.row("Messages", fmt.Sprintf("%s held, %s scheduled; %s in and %s out a second",
			humanize.Comma(b.Messages), humanize.Comma(int64(s.Scheduled)), perSecond(b.In), perSecond(b.Out)))
		page.row("Clients", counted(s.Connections, "connection")+", "+counted(s.Parked, "send")+" waiting for room")
		page.row("Space", fmt.Sprintf("%s of memory, %s stored, %s on disk", size(s.Memory.Used), size(s.Store.Used), size(s.Disk)))
		describeLinks(page, s.Links)
		if resets := s.Totals.SubscriptionResets; resets > 0 {
			page.row("Warning", counted(int(resets), "durable subscription")+" started afresh with a new topic or selector; the log names them")
		}
		if s.DiskFull {
			page.row("Warning", "the disk is full")
		}
	}
	if len(b.Store.Members) > 0 {
		page.line("")
		page.row("MEMBER", "ADDRESS", "ROLE", "LAG", "STATE")
	}
	for _, m := range b.Store.Members {
		state := "reachable"
		if !m.Reachable {
			state = "unreachable"
		}
		page.row(m.ID, m.Address, string(m.Role), humanize.Comma(int64(m.Lag)), state)
	}
}

func describeDestinations(page *table, destinations []console.Destination, detailed bool) {
	row := func(counts []string, details ...string) {
		if detailed {
			counts = append(counts, details...)
		}
		page.row(counts...)
	}
	if len(destinations) > 0 {
		page.line("")
		row([]string{"DESTINATION", "MESSAGES", "IN FLIGHT", "CONSUMERS", "IN", "OUT"}, "IN/S", "OUT/S", "SIZE", "RETRYING")
	}
	for _, d := range destinations {
		name := strings.TrimPrefix(d.Address.String(), "queue://")
		if d.Paused {
			name += " (paused)"
		}
		if d.DeadLetters {
			name += " (dead letters)"
		}
		cells := []string{name}
		for _, n := range []int64{d.Messages, d.InFlight, int64(d.Consumers), int64(d.Enqueued), int64(d.Dequeued)} {
			cells = append(cells, humanize.Comma(n))
		}
		row(cells, perSecond(d.In), perSecond(d.Out), humanize.IBytes(uint64(d.Bytes)), humanize.Comma(d.Retrying))
	}
}
