package main

import (
	"context"
	"encoding/json"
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
	Node         string
	ClusterToken string
	Timeout      time.Duration
	JSON         bool
}

func (c *clusterNode) bind(cmd *cobra.Command) *cobra.Command {
	flags := cmd.Flags()
	flags.StringVar(&c.Node, "node", "", "The `HOST:PORT` of any node of the cluster. Default: 127.0.0.1:61619.")
	envFlag(flags, &c.ClusterToken, "cluster-token", "PETREL_CLUSTER_TOKEN", "The `TOKEN` that the nodes share.")
	flags.DurationVar(&c.Timeout, "timeout", 5*time.Minute, "Stop waiting after this `TIME`; a change that has begun goes on.")
	flags.BoolVar(&c.JSON, "json", false, "Print the status as JSON.")
	return cmd
}

func (c clusterNode) ask(ctx context.Context, std streams, request func(context.Context, replicated.Admin) (store.Status, error)) error {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	status, err := request(ctx, replicated.Admin{Address: c.Node, SecurityToken: c.ClusterToken})
	if err != nil {
		return err
	}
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
	_, err = fmt.Fprint(std.out, escapeControls(text.String()))
	return err
}

type clusterStatusCommand struct{ clusterNode }

func (c *clusterStatusCommand) define() *cobra.Command {
	return c.bind(&cobra.Command{
		Use:     "status",
		Short:   "Show the members, their roles and their lag.",
		Example: `petrel cluster status --node mq1`,
	})
}

func (c *clusterStatusCommand) Run(ctx context.Context, std streams) error {
	return c.ask(ctx, std, func(ctx context.Context, admin replicated.Admin) (store.Status, error) { return admin.Status(ctx) })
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
	return c.ask(ctx, std, func(ctx context.Context, admin replicated.Admin) (store.Status, error) {
		return admin.Add(ctx, c.Address)
	})
}

type clusterRemoveCommand struct {
	Member string
	clusterNode
}

func (c *clusterRemoveCommand) define() *cobra.Command {
	return c.bind(&cobra.Command{
		Use:   "remove MEMBER",
		Short: "Take a member out, whether it runs or not.",
		Long: `Take a member out, whether it runs or not.

MEMBER is its id or its address.`,
		Example: `petrel cluster remove mq3 --node mq1`,
		Args:    arguments(1, (*verbatim)(&c.Member)),
	})
}

func (c *clusterRemoveCommand) Run(ctx context.Context, std streams) error {
	return c.ask(ctx, std, func(ctx context.Context, admin replicated.Admin) (store.Status, error) {
		return admin.Remove(ctx, c.Member)
	})
}
