package main

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/console"
	"github.com/petrel/petrel/jms"
)

// queueChange is what the commands that change a queue's messages share.
type queueChange struct {
	Admin    adminFlags
	Selector string
	JSON     bool
	confirmation
}

func (c *queueChange) bind(cmd *cobra.Command) *cobra.Command {
	flags := cmd.Flags()
	flags.StringVarP(&c.Selector, "selector", "s", "", "Only the messages that match this JMS `SELECTOR`.")
	flags.BoolVar(&c.JSON, "json", false, "Print the count as JSON.")
	c.confirmation.bind(flags)
	c.Admin.bind(cmd)
	return cmd
}

// ask checks the queue, and has the change confirmed.
func (c queueChange) ask(ctx context.Context, std streams, verb string, queue address.Address) error {
	if queue.Kind != address.KindQueue || queue.IsWildcard() || len(queue.Parts()) != 1 {
		return usageError{fmt.Errorf("%q is not one queue", queue)}
	}
	which := "every message"
	if c.Selector != "" {
		which += " that matches " + c.Selector
	}
	return c.confirm(ctx, std, "%s %s in %s on %s?", verb, which, queue.Name, c.Admin.broker())
}

// apply makes the change, and prints how many messages it took.
func (c queueChange) apply(ctx context.Context, std streams, path, done string, queue address.Address, viaPort func(*jms.Session) (int, error)) error {
	var changed console.Changed
	err := c.Admin.use(ctx, std,
		func(api *adminClient) error {
			return api.call(ctx, path, nil, console.Selection{Source: console.Source{Queue: queue}, Selector: c.Selector, All: true}, &changed)
		},
		func(session *jms.Session) (err error) {
			if err := c.Admin.port().requireQueue(ctx, session.Connection(), queue.Name); err != nil {
				return err
			}
			changed.Count, err = viaPort(session)
			if err != nil && changed.Count > 0 {
				return fmt.Errorf("stopped after %d: %w", changed.Count, err)
			}
			return err
		})
	err = excuseAbsence(std, queue.Name, err)
	if changed.Left > 0 {
		defer fmt.Fprintf(std.err, "Left %s in %s: with a consumer, or with no queue or durable subscription that this user may return them to.\n",
			counted(changed.Left, "message"), oneLine(queue.Name))
	}
	switch {
	case err != nil:
	case c.JSON:
		err = json.NewEncoder(std.out).Encode(changed)
	default:
		_, err = fmt.Fprintf(std.out, "%s %s.\n", done, counted(changed.Count, "message"))
	}
	return err
}

type purgeCommand struct {
	Queue address.Address
	queueChange
}

func (c *purgeCommand) define() *cobra.Command {
	return c.bind(&cobra.Command{
		Use:   "purge QUEUE",
		Short: "Delete a queue's messages.",
		Long: `Delete a queue's messages.

Messages that are with a consumer stay. Through a messaging port it consumes the messages, until
Petrel says that it has no more, or another broker has sent none for a second.`,
		Example: `petrel purge orders
petrel purge orders --selector "JMSTimestamp < 1767225600000" --yes --json
petrel purge orders --url tcp://old:61616`,
		Args: arguments(1, &c.Queue),
	})
}

func (c *purgeCommand) Run(ctx context.Context, std streams) error {
	if err := c.ask(ctx, std, "Delete", c.Queue); err != nil {
		return err
	}
	c.Admin.purges = true
	return c.apply(ctx, std, "delete", "Deleted", c.Queue, func(session *jms.Session) (int, error) {
		return session.Connection().Purge(ctx, jms.Queue(c.Queue.Name), jms.Selector(c.Selector))
	})
}
