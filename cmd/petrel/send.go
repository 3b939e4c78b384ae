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

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/petrel/petrel/jms"
)

// maxInput bounds one body that is read from a file or a pipe.
const maxInput = 1 << 30

type sendCommand struct {
	Connection connectionFlags `embed:""`

	Destination jms.Destination `arg:"" help:"A queue's name, or topic://NAME."`
	Body        []string        `arg:"" optional:"" sep:"none" help:"A message each. With none, the body is read from standard input."`

	File  string `short:"f" placeholder:"FILE" help:"Read the body from a file."`
	Lines bool   `short:"l" xor:"form" help:"Send each line of the input as a message, but for blank ones."`
	Bytes bool   `xor:"form" help:"Send the input unchanged as a bytes message, not as text."`
	Count int    `short:"n" default:"1" help:"Send each message this many times."`
	JSON  bool   `help:"Print a JSON object for each message, not just its id."`

	Property      []property      `short:"P" sep:"none" placeholder:"NAME[:TYPE]=VALUE" group:"Headers" help:"A property, for selectors. TYPE is string (the default), bool, int, long or double."`
	Type          string          `placeholder:"TEXT" group:"Headers" help:"JMSType."`
	CorrelationID string          `placeholder:"ID" group:"Headers" help:"JMSCorrelationID."`
	ReplyTo       jms.Destination `placeholder:"DESTINATION" group:"Headers" help:"Where the receiver should answer."`
	Group         string          `placeholder:"ID" group:"Headers" help:"Message group, which one consumer gets in order."`
	Priority      *int            `placeholder:"0-9" group:"Headers" help:"Priority. Default: 4."`
	TTL           time.Duration   `name:"ttl" placeholder:"DURATION" group:"Headers" help:"Expire after this long."`
	NonPersistent bool            `group:"Headers" help:"Do not store it."`

	Delay  time.Duration `placeholder:"DURATION" group:"Schedule" help:"Deliver after this long."`
	Period time.Duration `and:"repeat" placeholder:"DURATION" group:"Schedule" help:"Time between repeats."`
	Repeat int           `and:"repeat" placeholder:"N" group:"Schedule" help:"Deliveries after the first."`
	Cron   string        `placeholder:"FIELDS" group:"Schedule" help:"Deliver at each tick of a five-field cron expression."`
}

func (*sendCommand) Help() string {
	return `It prints each message's id once the broker has confirmed it.

Examples:

    petrel send orders '{"id": 7}'
    petrel send topic://prices 101.5 -P symbol=ACME -P volume:int=300
    petrel send orders --lines --file orders.jsonl
    petrel send images --bytes < photo.jpg
    petrel send reminders 'wake up' --delay 10m`
}

func (c *sendCommand) Validate() error {
	if len(c.Body) > 0 && (c.File != "" || c.Lines) {
		return errors.New("--file and --lines read the bodies, so give none as arguments")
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
		producer, err := session.NewProducer(ctx, c.Destination)
		if err != nil {
			return err
		}
		return c.sendAll(ctx, std, producer)
	})
}

func (c *sendCommand) sendAll(ctx context.Context, std streams, producer *jms.Producer) error {
	sending, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	confirm := func(sent jms.SendResult, err error) {
		if err == nil {
			err = c.print(std.out, sent)
		}
		if err != nil {
			fail(err)
		}
	}
	opts := c.options()
	// Reading cannot be interrupted, so a signal must not wait for it.
	read := make(chan error, 1)
	go func() {
		read <- c.eachBody(std.in, func(body jms.Body) error {
			m := c.message(body)
			for range c.Count {
				if err := context.Cause(sending); err != nil {
					return err
				}
				if err := producer.SendAsync(sending, m, confirm, opts...); err != nil {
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
	flushErr := producer.Flush(ctx)
	return cmp.Or(context.Cause(sending), err, flushErr)
}

func (c *sendCommand) print(out io.Writer, sent jms.SendResult) error {
	if c.JSON {
		return json.NewEncoder(out).Encode(map[string]any{"id": sent.MessageID, "destination": sent.Destination, "timestamp": sent.Timestamp})
	}
	_, err := fmt.Fprintln(out, sent.MessageID)
	return err
}

func (c *sendCommand) eachBody(in io.Reader, send func(jms.Body) error) error {
	asBody := jms.Bytes
	if !c.Bytes {
		asBody, in = jms.TextBytes, withoutByteOrderMark(in)
	}
	switch {
	case len(c.Body) > 0:
		for _, text := range c.Body {
			if err := send(asBody([]byte(text))); err != nil {
				return err
			}
		}
		return nil
	case c.Lines:
		return eachLine(in, func(line []byte) error { return send(asBody(slices.Clone(line))) })
	}
	data, err := io.ReadAll(io.LimitReader(in, maxInput+1))
	if err != nil {
		return err
	}
	if len(data) > maxInput {
		return errors.New("the input is over 1 GiB, too much for one message")
	}
	return send(asBody(data))
}

// withoutByteOrderMark also turns UTF-16 that has one into UTF-8.
func withoutByteOrderMark(in io.Reader) io.Reader {
	return transform.NewReader(in, unicode.BOMOverride(transform.Nop))
}

func eachLine(in io.Reader, visit func(line []byte) error) error {
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, maxInput)
	for number := 1; lines.Scan(); number++ {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		if err := visit(lines.Bytes()); err != nil {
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

func (p *property) UnmarshalText(text []byte) (err error) {
	key, value, hasValue := strings.Cut(string(text), "=")
	name, kind, _ := strings.Cut(key, ":")
	if !hasValue || name == "" {
		return fmt.Errorf("%q is not NAME=VALUE or NAME:TYPE=VALUE", text)
	}
	switch p.name = name; strings.ToLower(kind) {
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
