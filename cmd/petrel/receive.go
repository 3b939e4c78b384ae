package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/petrel/petrel/jms"
)

// receivePrefetch is small, so that a slow pipe does not keep a backlog from other consumers.
const receivePrefetch = 100

// errReaderLeft ends a receive whose pipe has been closed, as head does.
var errReaderLeft = errors.New("the reader has closed the pipe")

type receiveCommand struct {
	Connection connectionFlags

	Destination jms.Destination

	Count int
	// Counted tells --count 0 from the lack of a count.
	Counted  bool
	Timeout  time.Duration
	Selector string
	Durable  string
	Format   format

	conn *jms.Connection
}

func (c *receiveCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "receive DESTINATION",
		Short: "Consume messages and print them.",
		Long: `Consume messages and print them.

DESTINATION is a queue's name, or topic://NAME. Wildcards work.

It prints each body on a line, and acknowledges a message only once it is printed. Into a pipe,
unless --count says how many to take, it also waits until the reader has taken the message, and
stops when the reader does. With neither --count nor --timeout it runs until interrupted. The exit
code is 3 if the timeout came before any message, or before --count of them.`,
		Example: `petrel receive orders
petrel receive orders --count 1 --timeout 5s --json
petrel receive 'topic://prices.>' --selector "symbol = 'ACME'"
petrel receive topic://prices --client-id desk --durable prices
petrel receive images --count 1 --raw > photo.jpg`,
		Args: arguments(1, &c.Destination),
	}
	flags := cmd.Flags()
	flags.FuncP("count", "n", "Stop after `N` messages. 0 takes none.", func(text string) (err error) {
		c.Count, err = strconv.Atoi(text)
		c.Counted = true
		return err
	})
	flags.DurationVarP(&c.Timeout, "timeout", "t", 0, "Stop when none has come, or the broker has not answered, for this `TIME`.")
	flags.StringVarP(&c.Selector, "selector", "s", "", "Take only the messages that match this JMS `SELECTOR`.")
	flags.StringVar(&c.Durable, "durable", "", "Read a topic through the durable subscription of this `NAME`. It needs --client-id.")
	c.Format.bind(cmd)
	c.Connection.bind(flags)
	return cmd
}

func (c *receiveCommand) Validate() error {
	if c.Count < 0 || c.Timeout < 0 {
		return errors.New("--count and --timeout cannot be negative")
	}
	return nil
}

func (c *receiveCommand) Run(ctx context.Context, std streams) error {
	// A closed pipe must not end the process before its acknowledgements have left.
	signal.Ignore(syscall.SIGPIPE)
	c.Connection.timeout = c.Timeout
	return c.Connection.withSession(ctx, std, jms.IndividualAcknowledge, func(session *jms.Session) error {
		c.conn = session.Connection()
		subscribing, cancel := c.Connection.bounded(ctx)
		defer cancel()
		consumer, err := session.NewConsumer(subscribing, c.Destination, c.options()...)
		if err != nil {
			return err
		}
		if file, ok := asPipe(std.out); ok && !c.Counted {
			return c.receiveIntoPipe(ctx, consumer, file)
		}
		return c.receive(ctx, consumer, c.Format.printer(std.out))
	})
}

func asPipe(out io.Writer) (*os.File, bool) {
	file, ok := out.(*os.File)
	if !ok {
		return nil, false
	}
	info, err := file.Stat()
	return file, err == nil && info.Mode()&fs.ModeNamedPipe != 0
}

// receiveIntoPipe keeps one message in the pipe at a time. A reader takes all that
// is there, and one such as head then throws away what it does not need.
func (c *receiveCommand) receiveIntoPipe(ctx context.Context, consumer *jms.Consumer, file *os.File) error {
	show := c.Format.printer(file)
	reader, err := watchPipe(file)
	if err != nil {
		return usageError{fmt.Errorf("cannot tell what this pipe's reader takes (%w); say how many to take with --count, or write to a file", err)}
	}
	defer reader.restore()
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	watching.Go(func() {
		if reader.awaitClosed(ctx) {
			stop()
		}
	})
	err = c.receive(ctx, consumer, func(m *jms.Message) error {
		if err := show(m); err != nil {
			return err
		}
		return reader.awaitTaken(ctx)
	})
	if ctx.Err() != nil || errors.Is(err, errReaderLeft) || errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return err
}

func (c *receiveCommand) options() (opts []jms.ConsumerOption) {
	if c.Destination.IsQueue() {
		prefetch := receivePrefetch
		if c.Counted {
			prefetch = min(c.Count, prefetch)
		}
		opts = append(opts, jms.Prefetch(prefetch))
	}
	if c.Selector != "" {
		opts = append(opts, jms.Selector(c.Selector))
	}
	if c.Durable != "" {
		opts = append(opts, jms.Durable(c.Durable))
	}
	return opts
}

func (c *receiveCommand) receive(ctx context.Context, consumer *jms.Consumer, show printer) error {
	for received := 0; !c.Counted || received < c.Count; received++ {
		m, err := c.next(ctx, consumer)
		switch {
		case err == nil:
		case ctx.Err() != nil && !c.Counted:
			return nil
		case ctx.Err() != nil:
			return fmt.Errorf("interrupted after %d of %d messages", received, c.Count)
		case !errors.Is(err, context.DeadlineExceeded):
			return err
		case c.conn.State() != jms.Connected: // so the queue may not be empty
			return fmt.Errorf("the broker was lost, and was not back within the timeout of %v; %d received", c.Timeout, received)
		case !c.Counted && received > 0:
			return nil
		default:
			return fmt.Errorf("%w on %s after %v; %d received", jms.ErrNoMessage, c.Destination, c.Timeout, received)
		}
		if err := show(m); err != nil {
			return fmt.Errorf("message %s stays on the broker, because it could not be printed: %w", m.ID, err)
		}
		// After a reconnect the broker delivers it again.
		if err := m.Acknowledge(); err != nil && !errors.Is(err, jms.ErrConnectionLost) {
			return err
		}
	}
	return nil
}

func (c *receiveCommand) next(ctx context.Context, consumer *jms.Consumer) (*jms.Message, error) {
	if c.Timeout == 0 {
		return consumer.Receive(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	return consumer.Receive(ctx)
}
