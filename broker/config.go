package broker

import (
	"crypto/tls"
	"log/slog"

	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/clock"
	"github.com/petrel/petrel/internal/keystore"
	"github.com/petrel/petrel/internal/transport"
)

// DefaultDataDir is where a broker keeps its files unless told otherwise.
const DefaultDataDir = "data"

// Config describes a broker. Its zero value is a broker with a journal in
// DefaultDataDir and no port.
type Config struct {
	policy.Messaging

	// Name is the broker's name. Default "localhost".
	Name string
	// Connectors are the ports to open. See DefaultConnectors and Broker.Listen.
	Connectors []Connector
	// NetworkConnectors link the broker to others. It accepts their links without any.
	NetworkConnectors []policy.NetworkConnector
	// ID is how other brokers know this one. By default it makes one up, and stores it at its first link.
	ID string
	// TLS is for every TLS port whose URI names no key of its own.
	TLS TLS

	// DataDir holds the journal, and the non-persistent backlogs that outgrow
	// memory. If it is empty and Store is the memory engine, no file is written.
	DataDir string
	// Store replaces the journal. The caller closes it once the broker has stopped.
	Store store.Engine

	// Authenticate checks a login. Nil lets everybody in and do everything.
	Authenticate func(Credentials) (Identity, error)
	// AllowAnonymous permits a port that is not on loopback without Authenticate.
	AllowAnonymous bool

	// Clock times schedules, expiry and redelivery. Default clock.System.
	Clock clock.Clock
	// Logger defaults to slog.Default(). The broker never waits for it: records go
	// through a queue of 4 MiB, and those that do not fit are dropped and counted.
	Logger *slog.Logger
}

// Connector is a port.
type Connector struct {
	// Name is for logs and for Broker.URL. It defaults to the scheme, or to
	// "openwire" for tcp and nio.
	Name string `json:"name"`
	// URI is as in ActiveMQ: tcp://127.0.0.1:61616?maximumConnections=1000.
	// Port 0 picks a free port, and vm:// without a name a free name.
	URI string `json:"uri"`
}

// DefaultConnectors returns ActiveMQ's usual five ports, on loopback.
func DefaultConnectors() []Connector {
	return []Connector{
		{URI: "tcp://127.0.0.1:61616"},
		{URI: "amqp://127.0.0.1:5672"},
		{URI: "stomp://127.0.0.1:61613"},
		{URI: "mqtt://127.0.0.1:1883"},
		{URI: "ws://127.0.0.1:61614"},
	}
}

// TLS names a broker's key, and the authorities of its clients' certificates.
// A file may be PEM, PKCS#12 or JKS, and is read again when it changes.
type TLS struct {
	// KeyStore holds the certificate chain and, unless KeyFile does, the key.
	KeyStore         string
	KeyStorePassword string
	// KeyFile is a PEM key that is kept apart from its certificate.
	KeyFile string
	// KeyPassword and KeyAlias are for a JKS store whose key has a password of
	// its own, or that has several keys.
	KeyPassword, KeyAlias string

	TrustStore         string
	TrustStorePassword string

	// Config, if set, is the base to which the files and a port's options apply.
	Config *tls.Config
}

func (t TLS) forPorts(log *slog.Logger) *transport.ServerTLS {
	return &transport.ServerTLS{Base: t.Config, Log: log, Files: keystore.Files{
		KeyStore: t.KeyStore, KeyStorePassword: t.KeyStorePassword, KeyFile: t.KeyFile,
		KeyPassword: t.KeyPassword, KeyAlias: t.KeyAlias,
		TrustStore: t.TrustStore, TrustStorePassword: t.TrustStorePassword,
	}}
}
