package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/broker/auth/ldap"
	"github.com/petrel/petrel/broker/auth/token"
	"github.com/petrel/petrel/broker/config"
	"github.com/petrel/petrel/internal/transport"
)

// placeFlags say where a broker has its settings and its data.
type placeFlags struct {
	Config, Data string
	Define       map[string]string
}

func (f *placeFlags) bind(flags *pflag.FlagSet) {
	flags.StringVar(&f.Config, "config", "", "An activemq.xml `FILE`. The other flags replace their part of it.")
	f.Define = map[string]string{}
	flags.FuncP("define", "D", "Give that file's placeholders a `NAME=VALUE`, as Java's -D does.", func(text string) error {
		name, value, ok := strings.Cut(text, "=")
		if !ok {
			return errors.New("it must be NAME=VALUE")
		}
		f.Define[name] = value
		return nil
	})
	flags.StringVar(&f.Data, "data", "", "The `DIR` in which messages are stored. Default: "+broker.DefaultDataDir+".")
}

// brokerFlags describe a broker. With --config, each replaces that part of the file.
type brokerFlags struct {
	placeFlags
	Listen         []string
	Users          string
	AllowAnonymous bool
	Name           string
	TLSCert        string
	TLSKey         string
	TLSPassword    string
	storeFlags
	// allowed is found once, so that a reload finds percentOfJvmHeap unchanged.
	allowed allowance
	// moreUsers join those of --users.
	moreUsers []auth.File
}

func (f *brokerFlags) bind(flags *pflag.FlagSet) {
	f.placeFlags.bind(flags)
	flags.StringArrayVar(&f.Listen, "listen", nil, "Open this ActiveMQ connector `URI`. Repeat it for more; only those given open.")
	envFlag(flags, &f.Users, "users", "PETREL_USERS", "Require a login, from this `FILE` of users; petrel passwd writes it.")
	flags.BoolVar(&f.AllowAnonymous, "allow-anonymous", false, "Run with no users, also on an address that is not loopback.")
	flags.StringVar(&f.Name, "name", "", "The broker's `NAME`. Default: localhost.")
	flags.StringVar(&f.TLSCert, "tls-cert", "", "The certificate chain for TLS ports: a PEM, PKCS#12 or JKS `FILE`.")
	flags.StringVar(&f.TLSKey, "tls-key", "", "Its PEM key, if that is a separate `FILE`.")
	envFlag(flags, &f.TLSPassword, "tls-password", "PETREL_TLS_PASSWORD", "The `PASSWORD` of a PKCS#12 or JKS file.")
	f.storeChoice.bind(flags)
	f.clusterFlags.bind(flags)
}

// describe returns the broker that the flags and the file ask for. If the file
// is refused, the result still has its settings.
func (f *brokerFlags) describe(log *slog.Logger, web consoleFlags) (*config.File, error) {
	if _, isSet := os.LookupEnv("PETREL_USERS"); isSet && f.Users == "" {
		return nil, errors.New("PETREL_USERS is empty; name a file of users in it, or unset it")
	}
	if f.allowed == 0 {
		f.allowed = findAllowance()
	}
	options := config.Options{
		Heap: f.allowed.heap(), LDAP: ldap.FromModule, OAuth2: token.FromModule,
		Properties: f.Define, DataDir: f.Data, AllowAnonymous: f.AllowAnonymous, Logger: log,
		TLS:       broker.TLS{KeyStore: f.TLSCert, KeyFile: f.TLSKey, KeyStorePassword: f.TLSPassword},
		SkipPorts: f.Listen != nil, SkipStore: !f.storeIsFromFile(), SkipConsole: web.Console == "off", CheckStore: f.checkStore,
	}
	if f.Users != "" {
		options.Users = []auth.File{auth.UsersFile(f.Users)}
	}
	options.Users = append(options.Users, f.moreUsers...)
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
	hasTLS := strings.HasPrefix(web.Console, "https://") || slices.ContainsFunc(file.Broker.Connectors, isTLS)
	if f.TLSCert+f.TLSKey != "" && !hasTLS {
		log.Warn("--tls-cert and --tls-key are for TLS ports, and every port is plain; add one, such as --listen ssl://127.0.0.1:61617")
	}
	return file, nil
}

// isTLS passes a URI that is wrong, for the broker to refuse.
func isTLS(c broker.Connector) bool {
	name, _, _ := strings.Cut(c.URI, ":")
	scheme, err := transport.ParseScheme(name)
	return err != nil || scheme.TLS
}

func withoutFile(_ string, options config.Options) (*config.File, error) {
	if len(options.Properties) > 0 {
		return nil, errors.New("-D is for the placeholders of --config")
	}
	file := &config.File{Broker: broker.Config{
		DataDir: cmp.Or(options.DataDir, broker.DefaultDataDir), Connectors: broker.DefaultConnectors(),
		TLS: options.TLS, AllowAnonymous: options.AllowAnonymous, Logger: options.Logger,
	}}
	if options.Users != nil {
		realm, err := auth.New(auth.Config{Files: options.Users, Logger: options.Logger})
		if err != nil {
			return nil, fmt.Errorf("--users: %w", err)
		}
		file.Realm, file.Broker.Authenticate = realm, realm.Authenticate
	}
	return file, nil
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
