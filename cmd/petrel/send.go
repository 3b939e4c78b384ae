package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/petrel/petrel/jms"
)

// maxInput bounds one body that is read from a file or a pipe.
const maxInput = 1 << 30

type sendCommand struct {
	Connection connectionFlags

	Destination jms.Destination
	Body        []string

	File  string
	Lines bool
	Bytes bool
	Count int
	JSON  bool

	Property      []property
	Type          string
	CorrelationID string
	ReplyTo       jms.Destination
	Group         string
	Priority      *int
	TTL           time.Duration
	NonPersistent bool

	Delay  time.Duration
	Period time.Duration
	Repeat int
	Cron   string
}

func (c *sendCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "send DESTINATION [BODY...]",
		Short: "Send messages to a queue or topic.",
		Long: `Send messages to a queue or topic.

DESTINATION is a queue's name, or topic://NAME. Each BODY is a message; with none, the body is
read from standard input. It prints each message's id once the broker has confirmed it.
After a failure it says which messages arrived, which did not, and which are in doubt.`,
		Example: `petrel send orders '{"id": 7}'
petrel send topic://prices 101.5 -P symbol=ACME -P volume:int=300
petrel send orders --lines --file orders.jsonl
petrel send images --bytes < photo.jpg
petrel send reminders 'wake up' --delay 10m`,
		Args: func(cmd *cobra.Command, args []string) error {
			first := min(len(args), 1)
			c.Body = args[first:]
			return arguments(1, &c.Destination)(cmd, args[:first])
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&c.File, "file", "f", "", "Read the body from this `FILE`.")
	flags.BoolVarP(&c.Lines, "lines", "l", false, "Send each line of the input as a message, but for blank ones.")
	flags.BoolVar(&c.Bytes, "bytes", false, "Send the input unchanged as a bytes message, not as text.")
	cmd.MarkFlagsMutuallyExclusive("lines", "bytes")
	flags.IntVarP(&c.Count, "count", "n", 1, "Send each message `N` times.")
	flags.BoolVar(&c.JSON, "json", false, "Print a JSON object for each message, not just its id.")
	flags.DurationVarP(&c.Connection.timeout, "timeout", "t", 0, "Give up when the broker has not answered for this `TIME`.")

	flags.FuncP("property", "P", "Set the property `NAME[:TYPE]=VALUE`. TYPE is string (the default), bool, int, long or double.", func(text string) error {
		c.Property = append(c.Property, property{})
		return c.Property[len(c.Property)-1].parse(text)
	})
	flags.StringVar(&c.Type, "type", "", "Set JMSType to this `TEXT`.")
	flags.StringVar(&c.CorrelationID, "correlation-id", "", "Set JMSCorrelationID to this `ID`.")
	flags.TextVar(&c.ReplyTo, "reply-to", jms.Destination{}, "The `DESTINATION` at which the receiver should answer.")
	flags.StringVar(&c.Group, "group", "", "The `ID` of a message group, which one consumer gets in order.")
	flags.Func("priority", "The priority, `0-9`. Default: 4.", func(text string) error {
		priority, err := strconv.Atoi(text)
		c.Priority = &priority
		return errors.Unwrap(err)
	})
	flags.DurationVar(&c.TTL, "ttl", 0, "Expire after this `TIME`.")
	flags.BoolVar(&c.NonPersistent, "non-persistent", false, "Do not store it.")

	flags.DurationVar(&c.Delay, "delay", 0, "Deliver after this `TIME`.")
	flags.DurationVar(&c.Period, "period", 0, "The `TIME` between repeats.")
	flags.IntVar(&c.Repeat, "repeat", 0, "Deliver `N` more times after the first.")
	flags.StringVar(&c.Cron, "cron", "", "Deliver at each tick of this five-field cron `EXPRESSION`.")
	c.Connection.bind(flags)
	return cmd
}

func (c *sendCommand) Validate() error {
	if len(c.Body) > 0 && (c.File != "" || c.Lines) {
		return errors.New("--file and --lines read the bodies, so give none as arguments")
	}
	if (c.Period == 0) != (c.Repeat == 0) {
		return errors.New("--period and --repeat go together")
	}
	if c.Connection.timeout < 0 {
		return errors.New("--timeout cannot be negative")
	}
	if c.Count < 1 {
		return errors.New("--count must be at least 1")
	}
	return nil
}

func (c *sendCommand) Run(ctx context.Context, std streams) error {
	if c.File != "" {
		file, err := os.Open(c.File)
		if err != nil {
			return err
		}
		defer file.Close()
		std.in = file
	}
	return c.Connection.withSession(ctx, std, jms.AutoAcknowledge, func(session *jms.Session) error {
		opening, cancel := c.Connection.bounded(ctx)
		defer cancel()
		producer, err := session.NewProducer(opening, c.Destination)
		if err != nil {
			return err
		}
		return c.sendAll(ctx, std, producer)
	})
}

func (c *sendCommand) sendAll(ctx context.Context, std streams, producer *jms.Producer) error {
	waiting, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	sending, fail := context.WithCancelCause(waiting)
	defer fail(nil)
	outcomes := newSendOutcomes(c.Connection.timeout, giveUp)
	confirm := func(sent jms.SendResult, err error) {
		outcomes.answer(err)
		if err == nil {
			err = c.print(std.out, sent)
		}
		if err != nil {
			fail(err)
		}
	}
	opts, byLine := c.options(), c.Lines && c.Count == 1
	// Reading cannot be interrupted, so a signal must not wait for it.
	read := make(chan error, 1)
	go func() {
		number := 0
		read <- c.eachBody(std.in, func(line int, body jms.Body) error {
			m := c.message(body)
			for range c.Count {
				number++
				if byLine {
					number = line
				}
				if err := outcomes.send(sending, number, func() error { return producer.SendAsync(sending, m, confirm, opts...) }); err != nil {
					return err
				}
			}
			return nil
		})
	}()
	var err error
	select {
	case err = <-read:
	case <-sending.Done():
	}
	outcomes.awaitLastSend()
	shutdownErr := producer.Shutdown(waiting)
	err = cmp.Or(context.Cause(sending), err, shutdownErr)
	if err != nil {
		outcomes.report(std.err, byLine)
	}
	return err
}

func (c *sendCommand) print(out io.Writer, sent jms.SendResult) error {
	if c.JSON {
		return json.NewEncoder(out).Encode(map[string]any{"id": sent.MessageID, "destination": sent.Destination, "timestamp": sent.Timestamp})
	}
	_, err := fmt.Fprintln(out, sent.MessageID)
	return err
}

// eachBody gives a line's number with --lines, and otherwise 0.
func (c *sendCommand) eachBody(in io.Reader, send func(line int, body jms.Body) error) error {
	asBody := jms.Bytes
	if !c.Bytes {
		asBody, in = jms.TextBytes, withoutByteOrderMark(in)
	}
	switch {
	case len(c.Body) > 0:
		for _, text := range c.Body {
			if err := send(0, asBody([]byte(text))); err != nil {
				return err
			}
		}
		return nil
	case c.Lines:
		return eachLine(in, func(number int, line []byte) error { return send(number, asBody(slices.Clone(line))) })
	}
	data, err := io.ReadAll(io.LimitReader(in, maxInput+1))
	if err != nil {
		return err
	}
	if len(data) > maxInput {
		return errors.New("the input is over 1 GiB, too much for one message")
	}
	return send(0, asBody(data))
}

// withoutByteOrderMark also turns UTF-16 that has one into UTF-8.
func withoutByteOrderMark(in io.Reader) io.Reader {
	return transform.NewReader(in, unicode.BOMOverride(transform.Nop))
}

func eachLine(in io.Reader, visit func(number int, line []byte) error) error {
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, maxInput)
	for number := 1; lines.Scan(); number++ {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		if err := visit(number, lines.Bytes()); err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
	return lines.Err()
}

func (c *sendCommand) message(body jms.Body) *jms.Message {
	m := &jms.Message{Body: body, Type: c.Type, CorrelationID: c.CorrelationID, ReplyTo: c.ReplyTo, GroupID: c.Group}
	for _, p := range c.Property {
		m.SetProperty(p.name, p.value)
	}
	return m
}

// options holds only what was asked for, since a protocol refuses what it lacks.
func (c *sendCommand) options() (opts []jms.SendOption) {
	add := func(given bool, opt jms.SendOption) {
		if given {
			opts = append(opts, opt)
		}
	}
	add(c.NonPersistent, jms.Persistent(false))
	add(c.TTL != 0, jms.TimeToLive(c.TTL))
	add(c.Delay != 0, jms.Delay(c.Delay))
	add(c.Period != 0 || c.Repeat != 0, jms.Repeat(c.Period, c.Repeat))
	add(c.Cron != "", jms.Cron(c.Cron))
	if c.Priority != nil {
		opts = append(opts, jms.Priority(*c.Priority))
	}
	return opts
}

// property is a flag such as colour=red or size:int=9.
type property struct {
	name  string
	value any
}

func (p *property) parse(text string) (err error) {
	key, value, hasValue := strings.Cut(text, "=")
	name, kind, _ := strings.Cut(key, ":")
	if !hasValue || name == "" {
		return fmt.Errorf("%q is not NAME=VALUE or NAME:TYPE=VALUE", text)
	}
	p.name = name
	switch strings.ToLower(kind) {
	case "", "string":
		p.value = value
	case "bool", "boolean":
		p.value, err = strconv.ParseBool(value)
	case "int":
		var n int64
		n, err = strconv.ParseInt(value, 10, 32)
		p.value = int32(n)
	case "long":
		p.value, err = strconv.ParseInt(value, 10, 64)
	case "double":
		p.value, err = strconv.ParseFloat(value, 64)
	default:
		return fmt.Errorf("property %s: the type is string, bool, int, long or double, not %q", name, kind)
	}
	if err != nil {
		return fmt.Errorf("property %s: %q is not a valid %s", name, value, kind)
	}
	return nil
}
