package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/console"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/jms"
)

func (p *parser) dlqCommands() *cobra.Command {
	return p.group(&cobra.Command{
		Use:   "dlq",
		Short: "Deal with dead letters.",
	}, p.leaf(new(dlqRetryCommand)), p.leaf(new(dlqListCommand)))
}

type dlqListCommand struct {
	Admin adminFlags
	JSON  bool
}

func (c *dlqListCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "Count the dead letters in every queue, by origin and cause.",
		Long: `Count the dead letters in every queue, by origin and cause.

It covers ActiveMQ.DLQ, the queues that a policy names, and those that listeners name with
DeadLetterTo. It needs Petrel's console.`,
		Example: `petrel dlq list --json`,
	}
	cmd.Flags().BoolVar(&c.JSON, "json", false, "Print the groups as JSON.")
	c.Admin.bind(cmd)
	return cmd
}

func (c *dlqListCommand) Run(ctx context.Context, std streams) error {
	var groups console.Page[console.DeadLetters]
	err := c.Admin.use(ctx, std,
		func(api *adminClient) error {
			return api.call(ctx, "dead-letters", url.Values{"limit": {wholeList}}, nil, &groups)
		},
		func(*jms.Session) error {
			return usageError{errors.New("a messaging port does not tell which queues hold dead letters; pass --console")}
		})
	if err != nil {
		return err
	}
	if c.JSON {
		return json.NewEncoder(std.out).Encode(groups.Items)
	}
	var page table
	page.row("QUEUE", "MESSAGES", "FROM", "CAUSE")
	for _, group := range groups.Items {
		count := humanize.Comma(int64(group.Count))
		if group.Partial {
			count += "+"
		}
		page.row(group.Queue.Name, count, strings.TrimPrefix(group.Origin.String(), "queue://"), group.Cause)
	}
	return page.writeTo(std.out)
}

type dlqRetryCommand struct {
	Queue address.Address
	queueChange
}

func (c *dlqRetryCommand) define() *cobra.Command {
	c.Queue = address.Queue(policy.DefaultDeadLetterQueue)
	return c.bind(&cobra.Command{
		Use:   "retry [QUEUE]",
		Short: "Send dead letters back to where they came from.",
		Long: `Send dead letters back to where they came from.

QUEUE is ActiveMQ.DLQ unless it is given; petrel dlq list shows the others. Each message returns
only to the queue or the durable subscription where it failed. One that names neither stays, and
the command says so: sent to its topic, it would reach every subscriber again. On ActiveMQ, those
of durable subscriptions stay too.`,
		Example: `petrel dlq retry
petrel dlq retry --selector "JMSDestination = 'queue://orders'" --yes
petrel dlq retry DLQ.orders --selector "dlqDeliveryFailureCause LIKE '%timeout%'" --json`,
		Args: arguments(0, &c.Queue),
	})
}

func (c *dlqRetryCommand) Run(ctx context.Context, std streams) error {
	if err := c.ask(ctx, std, "Retry", c.Queue); err != nil {
		return err
	}
	return c.apply(ctx, std, "retry", "Retried", c.Queue, func(session *jms.Session) (int, error) {
		return session.Connection().ReplayDeadLetters(ctx, jms.Queue(c.Queue.Name), jms.Selector(c.Selector))
	})
}
