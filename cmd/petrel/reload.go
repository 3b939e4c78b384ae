package main

import (
	"cmp"
	"context"
	"encoding/json"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/petrel/petrel/broker/config"
	"github.com/petrel/petrel/broker/console"
)

// apiFlags are for the commands that only Petrel's console can serve.
type apiFlags struct {
	Console string
	loginFlags
}

func (f *apiFlags) bind(flags *pflag.FlagSet) {
	envFlag(flags, &f.Console, "console", "PETREL_CONSOLE", "The `ADDRESS` of the broker's console. Default: "+console.DefaultAddress+".")
	f.loginFlags.bind(flags)
}

func (f apiFlags) use(work func(*adminClient) error) error {
	client, err := f.client(cmp.Or(f.Console, console.DefaultAddress))
	if err != nil {
		return err
	}
	defer client.http.CloseIdleConnections()
	return work(client)
}

type reloadCommand struct {
	API  apiFlags
	JSON bool
}

func (c *reloadCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Have a running broker read its configuration again.",
		Long: `Have a running broker read its configuration again.

It applies users, permissions, policies and virtual destinations, and lists the changes that need
a restart. If a file is refused, nothing changes and the command fails. SIGHUP does the same, with
the outcome in the broker's log.`,
		Example: `petrel reload
petrel reload --console mq2:8161 --user admin --json`,
	}
	cmd.Flags().BoolVar(&c.JSON, "json", false, "Print the outcome as JSON.")
	c.API.bind(cmd.Flags())
	return cmd
}

func (c *reloadCommand) Run(ctx context.Context, std streams) error {
	var outcome console.Reloaded
	err := c.API.use(func(api *adminClient) error { return api.call(ctx, "reload", nil, struct{}{}, &outcome) })
	if err != nil {
		return err
	}
	if c.JSON {
		return json.NewEncoder(std.out).Encode(outcome)
	}
	var page table
	page.line("Reloaded.")
	for _, name := range outcome.NeedRestart {
		page.line("Needs a restart: %s", name)
	}
	return page.writeTo(std.out)
}

func reloadAtEachSignal(ctx context.Context, reloader *config.Reloader, signals <-chan os.Signal) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			_, _ = reloader.Reload() // it logs the outcome
		}
	}
}
