package main

import (
	"context"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/config"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/broker/store/snapshot"
	"github.com/petrel/petrel/internal/logqueue"
)

type serveCommand struct {
	brokerFlags
	consoleFlags
	LogLevel slog.Level
	JSON     bool
	Standby  bool
	NewStore bool
}

func (c *serveCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the broker.",
		Long: `Run the broker.

With no flags it opens ActiveMQ's usual ports on 127.0.0.1, OpenWire on 61616 among them, serves
the console at http://127.0.0.1:8161, and stores in a journal. A port accepts clients once
recovery is done. SIGINT or SIGTERM stops it cleanly, and SIGHUP reloads its configuration.`,
		Example: `petrel serve
petrel serve --config /opt/activemq/conf/activemq.xml
petrel serve --listen tcp://0.0.0.0:61616 --users users.txt
petrel serve --data /var/lib/petrel --listen tcp://127.0.0.1:61616 --console 127.0.0.1:8161
petrel serve --listen 'tcp://0.0.0.0:61616?maximumConnections=1000' --allow-anonymous
petrel serve --listen ssl://127.0.0.1:61617 --tls-cert cert.pem --tls-key key.pem
petrel serve --store 'jdbc:postgresql://db/mq?user=petrel' --standby`,
	}
	flags := cmd.Flags()
	c.brokerFlags.bind(flags)
	c.consoleFlags.bind(flags)
	flags.BoolVar(&c.Standby, "standby", false, "If another broker has the store, wait with no port open, and take over when it ends.")
	flags.BoolVar(&c.NewStore, "new-store", false, "Start on a new store, although another in the data directory holds messages.")
	flags.TextVar(&c.LogLevel, "log-level", slog.LevelInfo, "The lowest `LEVEL` that is logged: debug, info, warn or error.")
	flags.BoolVar(&c.JSON, "json", false, "Log in JSON.")
	return cmd
}

func (c *serveCommand) Run(ctx context.Context, std streams) error {
	// Neither a log that is blocked nor one whose reader has gone stops the broker.
	signal.Ignore(syscall.SIGPIPE)
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	queue := logqueue.New(c.logHandler(std.out))
	defer queue.Flush()
	log := slog.New(queue)
	file, err := c.describe(log, c.consoleFlags)
	if err != nil {
		return refusal(err)
	}
	logSettings(log, file.Settings)
	asRead := *file
	file.Broker.Store, err = c.storeOf(file, c.Standby)
	if err != nil {
		return usageError{err}
	}
	defer file.Broker.Store.Close()
	chosen, others := c.neighbours(file)
	if _, inMemory := file.Broker.Store.(*memory.Engine); !inMemory && !c.NewStore && others != nil {
		file.Broker.Store, err = guard(ctx, file.Broker.Store, chosen, others)
		if err != nil {
			return err
		}
	}
	file.Broker.Store = snapshot.NewLive(file.Broker.Store)
	allowed, limits := c.allowed, &file.Broker.Limits
	limits.Memory = allowed.brokerLimit(limits.Memory, log)
	b, err := broker.New(file.Broker)
	if err != nil {
		return refusal(err)
	}
	if allowed != unlimited {
		log.Info("the process's memory is limited", "allowed", humanize.IBytes(uint64(allowed)), "memoryLimit", humanize.IBytes(uint64(limits.Memory)))
	}
	limiter := newSoftLimiter(allowed, limits.Memory)
	defer limiter.restore()
	var tending sync.WaitGroup
	defer tending.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	tending.Go(func() { tendHeap(ctx, limiter) })
	reloader := config.NewReloader(b, asRead, func() (*config.File, error) { return c.describe(log, c.consoleFlags) })
	tending.Go(func() { reloader.Watch(ctx) })
	tending.Go(func() { reloadAtEachSignal(ctx, reloader, hangups) })
	return c.runWithConsole(ctx, b, file.Console, reloader)
}

func (c *serveCommand) logHandler(out io.Writer) slog.Handler {
	options := &slog.HandlerOptions{Level: c.LogLevel}
	if c.JSON {
		return slog.NewJSONHandler(out, options)
	}
	return slog.NewTextHandler(out, options)
}
