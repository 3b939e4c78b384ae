package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/replicated"
)

func (p *parser) clusterCommands() *cobra.Command {
	return p.group(&cobra.Command{
		Use:   "cluster",
		Short: "Show or change the members of a replicated store, or run one to try.",
		Long: `Show or change the members of a replicated store, or run one to try.

These talk to any node of a replicated store, at its --cluster-bind address. A node that starts
empty at a lost member's address replaces it with no command.`,
		Example: `petrel cluster local
petrel cluster status --node mq1:61619
petrel cluster add mq4:61619 --node mq1:61619
petrel cluster remove mq3:61619 --node mq1:61619`,
	}, p.leaf(new(clusterStatusCommand)), p.leaf(new(clusterAddCommand)), p.leaf(new(clusterRemoveCommand)), p.leaf(new(clusterLocalCommand)))
}

// clusterNode is the node that a command asks.
type clusterNode struct {
	Node string
	clusterTokens
	Timeout time.Duration
	JSON    bool
}

func (c *clusterNode) bind(cmd *cobra.Command) *cobra.Command {
	flags := cmd.Flags()
	flags.StringVar(&c.Node, "node", "", "The `HOST:PORT` of any node of the cluster. Default: 127.0.0.1:61619.")
	c.clusterTokens.bind(flags)
	flags.DurationVar(&c.Timeout, "timeout", 5*time.Minute, "Stop waiting after this `TIME`; a change that has begun goes on.")
	flags.BoolVar(&c.JSON, "json", false, "Print the status as JSON.")
	return cmd
}

func (c clusterNode) ask(ctx context.Context, request func(replicated.Admin, context.Context) (store.Status, error)) (store.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	return request(replicated.Admin{Address: c.Node, SecurityToken: c.ClusterToken, OtherToken: c.OtherClusterToken}, ctx)
}

// change adds or removes a member, and prints the result.
func (c clusterNode) change(ctx context.Context, std streams, member string, how func(replicated.Admin, context.Context, string) (store.Status, error)) error {
	status, err := c.ask(ctx, func(admin replicated.Admin, ctx context.Context) (store.Status, error) {
		return how(admin, ctx, member)
	})
	if err != nil {
		return err
	}
	return c.print(std, status)
}

func (c clusterNode) print(std streams, status store.Status) error {
	if c.JSON {
		return json.NewEncoder(std.out).Encode(status)
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tADDRESS\tROLE\tLAG\tREACHABLE")
	for _, m := range status.Members {
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%t\n", m.ID, m.Address, m.Role, m.Lag, m.Reachable)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if status.Waiting != "" {
		fmt.Fprintf(&text, "This node is a standby: %s.\n", status.Waiting)
	}
	_, err := fmt.Fprint(std.out, escapeControls(text.String()))
	return err
}

type clusterStatusCommand struct{ clusterNode }

func (c *clusterStatusCommand) define() *cobra.Command {
	return c.bind(&cobra.Command{
		Use:   "status",
		Short: "Show the members, their roles and their lag.",
		Long: `Show the members, their roles and their lag.

The exit code is 1 if the node knows of no master that has a quorum.`,
		Example: `petrel cluster status --node mq1`,
	})
}

func (c *clusterStatusCommand) Run(ctx context.Context, std streams) error {
	status, err := c.ask(ctx, replicated.Admin.Status)
	if err == nil {
		err = c.print(std, status)
	}
	if err == nil && status.Trouble != "" {
		err = errors.New(status.Trouble)
	}
	return err
}

type clusterAddCommand struct {
	Address string
	clusterNode
}

func (c *clusterAddCommand) define() *cobra.Command {
	return c.bind(&cobra.Command{
		Use:   "add ADDRESS",
		Short: "Make a running node a member, and wait until it votes.",
		Long: `Make a running node a member, and wait until it votes.

Start the node at ADDRESS first, with an empty directory.`,
		Example: `petrel cluster add mq4 --node mq1`,
		Args:    arguments(1, (*verbatim)(&c.Address)),
	})
}

func (c *clusterAddCommand) Run(ctx context.Context, std streams) error {
	return c.change(ctx, std, c.Address, replicated.Admin.Add)
}

type clusterRemoveCommand struct {
	Member string
	clusterNode
	confirmation
}

func (c *clusterRemoveCommand) define() *cobra.Command {
	cmd := c.clusterNode.bind(&cobra.Command{
		Use:   "remove MEMBER",
		Short: "Take a member out, whether it runs or not.",
		Long: `Take a member out, whether it runs or not.

MEMBER is its id or its address. It asks first if the rest could not survive one more failure, or
if the node is in no quorum and so cannot tell.`,
		Example: `petrel cluster remove mq3 --node mq1`,
		Args:    arguments(1, (*verbatim)(&c.Member)),
	})
	c.confirmation.bind(cmd.Flags())
	return cmd
}

func (c *clusterRemoveCommand) Run(ctx context.Context, std streams) error {
	status, err := c.ask(ctx, replicated.Admin.Status)
	switch {
	case err != nil:
	case status.Trouble != "": // the removal would wait for a master, and then go ahead
		err = c.confirm(ctx, std, "The node cannot tell whether %s can be spared, since %s. Remove it once there is a master?", c.Member, status.Trouble)
	case replicated.EndsTolerance(status, c.Member):
		err = c.confirm(ctx, std, "Without %s, the cluster stops if any one more member fails. Remove it?", c.Member)
	}
	if err != nil {
		return err
	}
	return c.change(ctx, std, c.Member, replicated.Admin.Remove)
}
