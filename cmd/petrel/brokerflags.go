package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/broker/config"
)

// brokerFlags describe a broker. With --config, each replaces that part of the file.
type brokerFlags struct {
	Config         string            `placeholder:"FILE" help:"An activemq.xml. The other flags replace their part of it."`
	Define         map[string]string `short:"D" mapsep:"none" placeholder:"NAME=VALUE" help:"A value for that file's placeholders, as Java's -D gives."`
	Data           *string           `placeholder:"DIR" help:"Where messages are stored. Default: ${dataDir}."`
	Listen         []string          `sep:"none" placeholder:"URI" help:"A port to open, as an ActiveMQ connector URI. Repeat it for more; only those given open."`
	Users          string            `env:"PETREL_USERS" placeholder:"FILE" help:"Require a login, from this file of users; petrel passwd writes it."`
	AllowAnonymous bool              `help:"Run with no users, also on an address that is not loopback."`
	Name           string            `placeholder:"NAME" help:"The broker's name. Default: localhost."`
	TLSCert        string            `name:"tls-cert" placeholder:"FILE" help:"Certificate chain for TLS ports: PEM, PKCS#12 or JKS."`
	TLSKey         string            `name:"tls-key" placeholder:"FILE" help:"Its PEM key, if that is a separate file."`
	TLSPassword    string            `name:"tls-password" env:"PETREL_TLS_PASSWORD" placeholder:"TEXT" help:"Password of a PKCS#12 or JKS file."`
	storeFlags
}

// describe returns the broker that the flags and the file ask for. If the file
// is refused, the result still has its settings.
func (f *brokerFlags) describe(log *slog.Logger, web consoleFlags) (*config.File, error) {
	options := config.Options{
		Properties: f.Define, AllowAnonymous: f.AllowAnonymous, Logger: log,
		TLS:       broker.TLS{KeyStore: f.TLSCert, KeyFile: f.TLSKey, KeyStorePassword: f.TLSPassword},
		SkipPorts: f.Listen != nil, SkipStore: !f.storeIsFromFile(), SkipConsole: web.Console == "off", CheckStore: f.checkStore,
	}
	if f.Data != nil {
		if options.DataDir = *f.Data; options.DataDir == "" {
			return nil, errors.New("--data is empty")
		}
	}
	if f.Users != "" {
		options.Users = []auth.File{auth.UsersFile(f.Users)}
	}
	load := config.Load
	if f.Config == "" {
		load = withoutFile
	}
	file, err := load(f.Config, options)
	if err != nil {
		return file, err
	}
	file.Broker.Name = cmp.Or(f.Name, file.Broker.Name)
	if f.Listen != nil {
		file.Broker.Connectors = nil
	}
	for _, uri := range f.Listen {
		file.Broker.Connectors = append(file.Broker.Connectors, broker.Connector{URI: uri})
	}
	return file, nil
}

func withoutFile(_ string, options config.Options) (*config.File, error) {
	if len(options.Properties) > 0 {
		return nil, errors.New("-D is for the placeholders of --config")
	}
	described := broker.Config{
		DataDir: cmp.Or(options.DataDir, broker.DefaultDataDir), Connectors: broker.DefaultConnectors(),
		TLS: options.TLS, AllowAnonymous: options.AllowAnonymous, Logger: options.Logger,
	}
	if options.Users != nil {
		realm, err := auth.New(auth.Config{Files: options.Users, Logger: options.Logger})
		if err != nil {
			return nil, fmt.Errorf("--users: %w", err)
		}
		described.Authenticate = realm.Authenticate
	}
	return &config.File{Broker: described}, nil
}

const exposureAdvice = `
To add a user:    petrel passwd --users users.txt NAME, then petrel serve --users users.txt ...
To let anyone in: petrel serve --allow-anonymous ...`

// refusal is the error for a broker that cannot start as it is described. The
// advice on open ports comes once, however many there are.
func refusal(err error) error {
	if errors.Is(err, broker.ErrAnonymous) {
		text := strings.ReplaceAll(err.Error(), broker.ErrAnonymous.Error(), "it is open to the network, and the broker has no users")
		return usageError{errors.New(text + exposureAdvice)}
	}
	return usageError{err}
}
