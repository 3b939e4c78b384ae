package main

import (
	"context"
	"errors"
	"io"
	"log/slog"

	"github.com/petrel/petrel/broker"
)

type serveCommand struct {
	Data           string   `default:"${dataDir}" placeholder:"DIR" help:"Where messages are stored. Default: ${default}."`
	Listen         []string `sep:"none" placeholder:"URI" help:"A port to open, as an ActiveMQ connector URI. Repeat it for more; only those given open."`
	AllowAnonymous bool     `help:"Let anyone in, also on an address that is not loopback."`
	Name           string   `placeholder:"NAME" help:"The broker's name. Default: localhost."`
	TLSCert        string   `name:"tls-cert" placeholder:"FILE" help:"Certificate chain for TLS ports: PEM, PKCS#12 or JKS."`
	TLSKey         string   `name:"tls-key" placeholder:"FILE" help:"Its PEM key, if that is a separate file."`
	TLSPassword    string   `name:"tls-password" env:"PETREL_TLS_PASSWORD" placeholder:"TEXT" help:"Password of a PKCS#12 or JKS file."`
	LogLevel       string   `default:"info" enum:"debug,info,warn,error" help:"The least that is logged: ${enum}."`
	JSON           bool     `help:"Log in JSON."`
	Standby        bool     `help:"If another broker has the store, wait with no port open, and take over when it ends."`
	storeFlags
}

func (*serveCommand) Help() string {
	return `With no flags it opens ActiveMQ's usual ports on 127.0.0.1, OpenWire on 61616 among them, and stores in a journal. A port accepts clients once recovery is done. SIGINT or SIGTERM stops it cleanly.

Examples:

    petrel serve
    petrel serve --data /var/lib/petrel --listen tcp://127.0.0.1:61616
    petrel serve --listen 'tcp://0.0.0.0:61616?maximumConnections=1000' --allow-anonymous
    petrel serve --listen ssl://127.0.0.1:61617 --tls-cert cert.pem --tls-key key.pem
    petrel serve --store 'jdbc:postgresql://db/mq?user=petrel' --standby`
}

func (c *serveCommand) Run(ctx context.Context, std streams) error {
	config, err := c.config(std.out)
	if err != nil {
		return usageError{err}
	}
	use := storeUse{dataDir: c.Data, brokerName: c.Name, standby: c.Standby, log: config.Logger}
	if config.Store, err = c.engine(use); err != nil {
		return usageError{err}
	}
	defer config.Store.Close()
	c.warnOfOtherStores(use)
	b, err := broker.New(config)
	if err != nil {
		return usageError{err}
	}
	return b.Run(ctx)
}

func (c *serveCommand) config(log io.Writer) (broker.Config, error) {
	config := broker.Config{
		Name: c.Name, DataDir: c.Data, AllowAnonymous: c.AllowAnonymous,
		TLS: broker.TLS{KeyStore: c.TLSCert, KeyFile: c.TLSKey, KeyStorePassword: c.TLSPassword},
	}
	if c.Data == "" {
		return config, errors.New("--data is empty")
	}
	for _, uri := range c.Listen {
		config.Connectors = append(config.Connectors, broker.Connector{URI: uri})
	}
	if len(c.Listen) == 0 {
		config.Connectors = broker.DefaultConnectors()
	}
	var level slog.Level
	if err := level.UnmarshalText([]byte(c.LogLevel)); err != nil {
		return config, err
	}
	options := &slog.HandlerOptions{Level: level}
	if config.Logger = slog.New(slog.NewTextHandler(log, options)); c.JSON {
		config.Logger = slog.New(slog.NewJSONHandler(log, options))
	}
	return config, nil
}
