package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/petrel/petrel/broker/console"
)

func (p *parser) connectionCommands() *cobra.Command {
	return p.group(&cobra.Command{
		Use:   "connections",
		Short: "List or close clients' connections.",
	}, p.leaf(new(connectionsListCommand)), p.leaf(new(connectionsCloseCommand)))
}

func (c *adminClient) connections(ctx context.Context, search string) ([]console.Connection, error) {
	var page console.Page[console.Connection]
	err := c.call(ctx, "connections", url.Values{"limit": {wholeList}, "search": {search}}, nil, &page)
	return page.Items, err
}

func connectionTable(list []console.Connection) *table {
	var page table
	page.row("ID", "CLIENT ID", "USER", "PROTOCOL", "FROM", "SINCE", "CONSUMERS", "PRODUCERS")
	for _, c := range list {
		page.row(c.ID, c.ClientID, c.User, c.Protocol, c.RemoteAddress, c.Since.Local().Format(time.DateTime), strconv.Itoa(c.Consumers), strconv.Itoa(c.Producers))
	}
	return &page
}

type connectionsListCommand struct {
	API    apiFlags
	Search verbatim
	JSON   bool
}

func (c *connectionsListCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list [TEXT]",
		Short: "List the open connections.",
		Long: `List the open connections.

With TEXT, it lists those that have it in their id, client id, user, address or protocol.`,
		Example: `petrel connections list
petrel connections list 10.0.0.7 --json`,
		Args: arguments(0, &c.Search),
	}
	cmd.Flags().BoolVar(&c.JSON, "json", false, "Print the connections as JSON.")
	c.API.bind(cmd.Flags())
	return cmd
}

func (c *connectionsListCommand) Run(ctx context.Context, std streams) error {
	return c.API.use(func(api *adminClient) error {
		list, err := api.connections(ctx, string(c.Search))
		if err != nil {
			return err
		}
		if c.JSON {
			return json.NewEncoder(std.out).Encode(list)
		}
		return connectionTable(list).writeTo(std.out)
	})
}

type connectionsCloseCommand struct {
	API    apiFlags
	ID     verbatim
	OfUser string
	JSON   bool
	confirmation
}

func (c *connectionsCloseCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "close [ID]",
		Short: "Close a connection, or all of a user's.",
		Long: `Close a connection, or all of a user's.

ID is a connection's id or its client id. Unacknowledged messages go back to their queues, and open
transactions roll back. A client may connect again; remove its user to keep it out.`,
		Example: `petrel connections close ID:till7-40113-1767225600000-1:1
petrel connections close --of-user till --yes`,
		Args: arguments(0, &c.ID),
	}
	flags := cmd.Flags()
	flags.StringVar(&c.OfUser, "of-user", "", "Close every connection of the user with this `NAME`.")
	flags.BoolVar(&c.JSON, "json", false, "Print the count as JSON.")
	c.bind(flags)
	c.API.bind(flags)
	return cmd
}

func (c *connectionsCloseCommand) Validate() error {
	if (c.ID == "") == (c.OfUser == "") {
		return errors.New("give either an ID or --of-user")
	}
	return nil
}

func (c *connectionsCloseCommand) Run(ctx context.Context, std streams) error {
	return c.API.use(func(api *adminClient) error {
		chosen, err := c.choose(ctx, std, api)
		if err != nil {
			return err
		}
		var closed console.Changed
		for _, conn := range chosen {
			var one console.Changed
			if err := api.call(ctx, "disconnect", nil, map[string]string{"id": conn.ID}, &one); err != nil {
				return fmt.Errorf("stopped after %d: %w", closed.Count, err)
			}
			closed.Count += one.Count
		}
		if c.JSON {
			return json.NewEncoder(std.out).Encode(closed)
		}
		_, err = fmt.Fprintf(std.out, "Closed %s.\n", counted(closed.Count, "connection"))
		return err
	})
}

// choose returns the connections that match exactly, once that is confirmed.
func (c *connectionsCloseCommand) choose(ctx context.Context, std streams, api *adminClient) ([]console.Connection, error) {
	name := string(c.ID) + c.OfUser
	list, err := api.connections(ctx, name)
	if err != nil {
		return nil, err
	}
	list = slices.DeleteFunc(list, func(conn console.Connection) bool {
		if c.OfUser != "" {
			return conn.User != name
		}
		return conn.ID != name && conn.ClientID != name
	})
	if len(list) == 0 {
		return nil, fmt.Errorf("no connection matches %q; petrel connections list shows them", name)
	}
	if !c.Yes {
		if err := connectionTable(list).writeTo(std.err); err != nil {
			return nil, err
		}
	}
	return list, c.confirm(ctx, std, "Close %s?", counted(len(list), "connection"))
}
