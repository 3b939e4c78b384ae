package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/replicated"
)

type clusterCommand struct {
	Status clusterStatusCommand `cmd:"" help:"Show the members, their roles and their lag."`
	Add    clusterAddCommand    `cmd:"" help:"Make a running node a member, and wait until it votes."`
	Remove clusterRemoveCommand `cmd:"" help:"Take a member out, whether it runs or not."`
	Local  clusterLocalCommand  `cmd:"" help:"Run three nodes on this machine, to try a cluster."`
}

func (*clusterCommand) Help() string {
	return `These talk to any node of a replicated store, at its --cluster-bind address. A node that starts empty at a lost member's address replaces it with no command.

Examples:

    petrel cluster local
    petrel cluster status --node mq1:61619
    petrel cluster add mq4:61619 --node mq1:61619
    petrel cluster remove mq3:61619 --node mq1:61619`
}

// clusterNode is the node that a command asks.
type clusterNode struct {
	Node         string        `placeholder:"HOST:PORT" help:"Any node of the cluster. Default: 127.0.0.1:61619."`
	ClusterToken string        `env:"PETREL_CLUSTER_TOKEN" placeholder:"TEXT" help:"The token that the nodes share."`
	Timeout      time.Duration `default:"5m" placeholder:"TIME" help:"Stop waiting after this long; a change that has begun goes on. Default: ${default}."`
	JSON         bool          `help:"Print the status as JSON."`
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

func (c *clusterStatusCommand) Run(ctx context.Context, std streams) error {
	return c.ask(ctx, std, func(ctx context.Context, admin replicated.Admin) (store.Status, error) { return admin.Status(ctx) })
}

type clusterAddCommand struct {
	Address string `arg:"" help:"The new node's address. Start it first, with an empty directory."`
	clusterNode
}

func (c *clusterAddCommand) Run(ctx context.Context, std streams) error {
	return c.ask(ctx, std, func(ctx context.Context, admin replicated.Admin) (store.Status, error) {
		return admin.Add(ctx, c.Address)
	})
}

type clusterRemoveCommand struct {
	Member string `arg:"" help:"The member's id or address."`
	clusterNode
}

func (c *clusterRemoveCommand) Run(ctx context.Context, std streams) error {
	return c.ask(ctx, std, func(ctx context.Context, admin replicated.Admin) (store.Status, error) {
		return admin.Remove(ctx, c.Member)
	})
}
