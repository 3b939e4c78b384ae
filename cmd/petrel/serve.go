package main

import (
	"context"
	"io"
	"log/slog"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store/snapshot"
)

// heapFloor is how much garbage may gather before a collection, beyond what GOGC
// allows. A broker that keeps up holds so little that it would otherwise collect
// hundreds of times a second.
const heapFloor = 24 << 20

type serveCommand struct {
	brokerFlags
	consoleFlags
	LogLevel slog.Level
	JSON     bool
	Standby  bool
}

func (c *serveCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the broker.",
		Long: `Run the broker.

With no flags it opens ActiveMQ's usual ports on 127.0.0.1, OpenWire on 61616 among them, serves
the console at http://127.0.0.1:8161, and stores in a journal. A port accepts clients once
recovery is done. SIGINT or SIGTERM stops it cleanly.`,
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
	flags.TextVar(&c.LogLevel, "log-level", slog.LevelInfo, "The lowest `LEVEL` that is logged: debug, info, warn or error.")
	flags.BoolVar(&c.JSON, "json", false, "Log in JSON.")
	return cmd
}

func (c *serveCommand) Run(ctx context.Context, std streams) error {
	log := c.logger(std.out)
	file, err := c.describe(log, c.consoleFlags)
	if err != nil {
		return refusal(err)
	}
	logSettings(log, file.Settings)
	if file.Broker.Store, err = c.storeOf(file, c.Standby); err != nil {
		return usageError{err}
	}
	defer file.Broker.Store.Close()
	file.Broker.Store = snapshot.NewLive(file.Broker.Store)
	b, err := broker.New(file.Broker)
	if err != nil {
		return refusal(err)
	}
	// Never written to, this takes no memory, but the collector counts it as live.
	defer runtime.KeepAlive(make([]byte, heapFloor))
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go returnGarbage(ctx)
	return c.runWithConsole(ctx, b, file.Console)
}

func (c *serveCommand) logger(out io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: c.LogLevel}
	if c.JSON {
		return slog.New(slog.NewJSONHandler(out, options))
	}
	return slog.New(slog.NewTextHandler(out, options))
}
