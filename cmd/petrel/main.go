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

	"github.com/alecthomas/kong"

	"github.com/petrel/petrel/broker"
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

type commands struct {
	Serve   serveCommand   `cmd:"" help:"Run the broker."`
	Check   checkCommand   `cmd:"" help:"Say what becomes of each setting in an activemq.xml."`
	Passwd  passwdCommand  `cmd:"" help:"Add, change or remove a user, or hash a password."`
	Send    sendCommand    `cmd:"" help:"Send messages to a queue or topic."`
	Receive receiveCommand `cmd:"" help:"Consume messages and print them."`
	Browse  browseCommand  `cmd:"" help:"Print a queue's messages without consuming them."`
	Stat    statCommand    `cmd:"" help:"Show a broker's role, rates and queues."`
	Purge   purgeCommand   `cmd:"" help:"Delete a queue's messages."`
	DLQ     dlqCommand     `cmd:"" name:"dlq" help:"Deal with dead letters."`
	Export  exportCommand  `cmd:"" help:"Back up a running or stopped broker as JSON Lines."`
	Import  importCommand  `cmd:"" help:"Fill a new store from an export."`
	Migrate migrateCommand `cmd:"" help:"Move the queued messages of a running ActiveMQ to another broker."`
	Bench   benchCommand   `cmd:"" help:"Measure a broker's rate and latency."`
	Store   storeCommand   `cmd:"" help:"Verify or repair the store of a stopped broker."`
	Cluster clusterCommand `cmd:"" help:"Show or change the members of a replicated store, or run one to try."`
	Version versionCommand `cmd:"" help:"Print the version."`
}

// streams are where a command reads and writes. Results go to out, and all else to err.
type streams struct {
	in       io.Reader
	out, err io.Writer
}

// usageError marks a mistake in the arguments that the parser cannot see.
type usageError struct{ error }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	os.Exit(run(ctx, os.Args[1:], streams{os.Stdin, os.Stdout, os.Stderr}))
}

func run(ctx context.Context, args []string, std streams) int {
	if len(args) == 0 {
		args = []string{"--help"}
	}
	helped := false
	parser := kong.Must(new(commands),
		kong.Name("petrel"),
		kong.Description("A message broker and its client, compatible with ActiveMQ Classic.\n\n"+
			"Exit codes: 0 success, 1 failure, 2 wrong usage, 3 no message came in time, 4 migrate left something behind."),
		kong.Vars{"dataDir": broker.DefaultDataDir},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.Writers(std.out, std.err),
		kong.Exit(func(int) { helped = true }),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.Bind(std),
	)
	command, err := parser.Parse(args)
	if helped {
		return exitOK
	}
	if err != nil {
		fmt.Fprintf(std.err, "petrel: %v\nRun with --help for usage.\n", err)
		return exitUsage
	}
	if err = command.Run(); err == nil {
		return exitOK
	}
	fmt.Fprintf(std.err, "petrel: %s\n", escapeControls(err.Error()))
	if _, ok := errors.AsType[usageError](err); ok {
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
