// Package demo gives each example a broker: the one named by -url, or else one
// inside the example's own process.
package demo

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store/memory"
)

// Example is a program that uses the broker at url.
type Example func(ctx context.Context, url string, out io.Writer) error

// Main runs an example from the command line until it ends or is interrupted.
func Main(example Example) {
	url := flag.String("url", "", "the broker, such as tcp://localhost:61616 (default: one inside this process)")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "give the broker's address with -url")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := Run(ctx, *url, os.Stdout, example)
	interrupted := ctx.Err() != nil
	stop()
	if err != nil && (!interrupted || !errors.Is(err, context.Canceled)) {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Run runs an example on the broker at url or, if that is empty, on one of its own.
func Run(ctx context.Context, url string, out io.Writer, example Example) error {
	if url != "" {
		return example(ctx, url, out)
	}
	embedded, err := broker.Start(ctx, broker.Config{
		Store:      memory.New(),
		Connectors: []broker.Connector{{URI: "vm://"}},
		Logger:     slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	if err != nil {
		return err
	}
	return errors.Join(example(ctx, embedded.URL("vm"), out), embedded.Close())
}
