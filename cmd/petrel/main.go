// Command petrel runs the Petrel broker, and talks to it or to ActiveMQ.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/petrel/petrel/jms"
)

// The exit codes.
const (
	exitOK         = 0
	exitFailure    = 1
	exitUsage      = 2
	exitNoMessage  = 3
	exitLeftBehind = 4
)

// streams are where a command reads and writes. Results go to out, and all else to err.
type streams struct {
	in       io.Reader
	out, err io.Writer
}

// usageError marks a mistake in the arguments that the parser cannot see.
type usageError struct{ error }

func init() {
	cobra.EnableCommandSorting = false
	cobra.MousetrapHelpText = "" // on Windows, start from Explorer too
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	os.Exit(run(ctx, os.Args[1:], streams{os.Stdin, os.Stdout, os.Stderr}))
}

func (p *parser) commands() *cobra.Command {
	return p.group(&cobra.Command{
		Use: "petrel",
		Long: `A message broker and its client, compatible with ActiveMQ Classic.

Exit codes: 0 success, 1 failure, 2 wrong usage, 3 no message came in time,
4 migrate or import left something behind.`,
	},
		p.leaf(new(serveCommand)), p.leaf(new(checkCommand)), p.leaf(new(reloadCommand)), p.leaf(new(passwdCommand)),
		p.leaf(new(sendCommand)), p.leaf(new(receiveCommand)), p.leaf(new(browseCommand)),
		p.leaf(new(statCommand)), p.leaf(new(purgeCommand)), p.dlqCommands(), p.connectionCommands(),
		p.leaf(new(exportCommand)), p.leaf(new(importCommand)), p.leaf(new(migrateCommand)),
		p.leaf(new(benchCommand)), p.storeCommands(), p.clusterCommands(), p.leaf(new(entrypointCommand)), p.leaf(new(versionCommand)))
}

func run(ctx context.Context, args []string, std streams) int {
	chosen, err := parse(args, std.out)
	if err != nil {
		fmt.Fprintf(std.err, "petrel: %s\nRun with --help for usage.\n", escapeControls(err.Error()))
		return exitUsage
	}
	if chosen == nil {
		return exitOK
	}
	err = chosen.Run(ctx, std)
	if err == nil {
		return exitOK
	}
	fmt.Fprintf(std.err, "petrel: %s\n", escapeControls(err.Error()))
	if _, ok := errors.AsType[usageError](err); ok || errors.Is(err, jms.ErrInvalidOption) {
		return exitUsage
	}
	if errors.Is(err, jms.ErrNoMessage) {
		return exitNoMessage
	}
	if errors.Is(err, errLeftBehind) {
		return exitLeftBehind
	}
	return exitFailure
}
