package main

import (
	"context"
	"errors"

	"github.com/petrel/petrel/jms"
)

type browseCommand struct {
	Connection connectionFlags `embed:""`

	Queue jms.Destination `arg:"" help:"The queue's name."`

	Count    int    `short:"n" placeholder:"N" help:"Stop after this many messages."`
	Selector string `short:"s" placeholder:"EXPRESSION" help:"Show only the messages that match a JMS selector."`
	JSON     bool   `xor:"format" help:"Print a JSON object for each message, with its headers and properties."`
	Raw      bool   `xor:"format" help:"Print each body exactly, with no newline after it."`
}

func (*browseCommand) Help() string {
	return `It prints as receive does, and leaves the messages where they are. ActiveMQ shows no more than its maxBrowsePageSize.

Examples:

    petrel browse orders --count 10
    petrel browse orders --selector "region = 'EU'" --json
    petrel browse ActiveMQ.DLQ --json > dead-letters.jsonl`
}

func (c *browseCommand) Validate() error {
	if c.Count < 0 {
		return errors.New("--count cannot be negative")
	}
	return nil
}

func (c *browseCommand) Run(ctx context.Context, std streams) error {
	return c.Connection.withSession(ctx, std, jms.AutoAcknowledge, func(session *jms.Session) error {
		show, shown := newPrinter(std.out, c.JSON, c.Raw), 0
		for m, err := range session.Connection().Browse(ctx, c.Queue, jms.Selector(c.Selector)) {
			if err == nil {
				err = show(m)
			}
			if shown++; err != nil || shown == c.Count {
				return err
			}
		}
		return nil
	})
}
