package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/jms"
)

type browseCommand struct {
	Connection connectionFlags

	Queue jms.Destination

	Count    int
	Selector string
	Format   format
}

func (c *browseCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "browse QUEUE",
		Short: "Print a queue's messages without consuming them.",
		Long: `Print a queue's messages without consuming them.

It prints as receive does, and leaves the messages where they are. ActiveMQ shows no more than
its maxBrowsePageSize.`,
		Example: `petrel browse orders --count 10
petrel browse orders --selector "region = 'EU'" --json
petrel browse ActiveMQ.DLQ --json > dead-letters.jsonl`,
		Args: arguments(1, &c.Queue),
	}
	flags := cmd.Flags()
	flags.IntVarP(&c.Count, "count", "n", 0, "Stop after `N` messages.")
	flags.StringVarP(&c.Selector, "selector", "s", "", "Show only the messages that match this JMS `SELECTOR`.")
	c.Format.bind(cmd)
	c.Connection.bind(flags)
	return cmd
}

func (c *browseCommand) Validate() error {
	if c.Count < 0 {
		return errors.New("--count cannot be negative")
	}
	return nil
}

func (c *browseCommand) Run(ctx context.Context, std streams) error {
	err := c.Connection.asCommand(policy.CommandClientPrefix).withSession(ctx, std, jms.AutoAcknowledge, func(session *jms.Session) error {
		if c.Queue.IsQueue() && !c.Queue.IsTemporary() {
			if err := c.Connection.requireQueue(ctx, session.Connection(), c.Queue.Name()); err != nil {
				return err
			}
		}
		show, shown := c.Format.printer(std.out), 0
		for m, err := range session.Connection().Browse(ctx, c.Queue, jms.Selector(c.Selector)) {
			if err == nil {
				err = show(m)
			}
			shown++
			if err != nil || shown == c.Count {
				return err
			}
		}
		return nil
	})
	return excuseAbsence(std, c.Queue.Name(), err)
}
