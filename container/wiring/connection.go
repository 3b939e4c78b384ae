package wiring

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/petrel/petrel/internal/keystore"
	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// DefaultConnection is the connection of listeners that name none.
const DefaultConnection = "default"

// connectionSpec is a connection factory as declared.
type connectionSpec struct {
	reference
	url                          reference
	user, password, passwordFile string
	clientID                     string
	keys                         keystore.Files
	serverName                   string
	tlsAt                        *place // nil without a tls section
	options                      []jms.Option
	template                     []template.Option
	faulty                       bool // a mistake has been noted, so it cannot be built
}

var connectionSettings = settings[connectionSpec]{
	named("url", "The broker, such as tcp://host:61616 or failover:(ssl://a:61617,ssl://b:61617).",
		func(c *connectionSpec) *reference { return &c.url }),
	connectionText("user", "The login name.", func(c *connectionSpec) *string { return &c.user }),
	connectionText("password", "The password, usually as ${NAME}.", func(c *connectionSpec) *string { return &c.password }),
	connectionText("passwordFile", "A file that holds the password. It is read at each connect.",
		func(c *connectionSpec) *string { return &c.passwordFile }),
	connectionText("clientId", "The client id of durable subscriptions that give none of their own.",
		func(c *connectionSpec) *string { return &c.clientID }),
	value("connectTimeout", "How long one attempt to connect may take.", duration, func(c *connectionSpec, d time.Duration) {
		c.options = append(c.options, jms.ConnectTimeout(d))
	}),
	group("tls", "Keys and certificates for a TLS URL. Without them the system's authorities are trusted.", settings[connectionSpec]{
		connectionText("trustStore", "The authorities to trust: a PEM, PKCS#12 or JKS file.",
			func(c *connectionSpec) *string { return &c.keys.TrustStore }),
		connectionText("trustStorePassword", "The trust store's password.",
			func(c *connectionSpec) *string { return &c.keys.TrustStorePassword }),
		connectionText("keyStore", "The client's certificate: a PEM, PKCS#12 or JKS file.",
			func(c *connectionSpec) *string { return &c.keys.KeyStore }),
		connectionText("keyStorePassword", "The key store's password.",
			func(c *connectionSpec) *string { return &c.keys.KeyStorePassword }),
		connectionText("keyFile", "The PEM file of the client's key, if that is not in the key store.",
			func(c *connectionSpec) *string { return &c.keys.KeyFile }),
		connectionText("keyPassword", "The key's password, if it is not the key store's.",
			func(c *connectionSpec) *string { return &c.keys.KeyPassword }),
		connectionText("keyAlias", "Which key of the key store to use.",
			func(c *connectionSpec) *string { return &c.keys.KeyAlias }),
		connectionText("serverName", "The name in the broker's certificate, if it is not the URL's host.",
			func(c *connectionSpec) *string { return &c.serverName }),
	}),
	group("template", "Settings of the connection's template, which also sends its listeners' replies.", settings[connectionSpec]{
		templateOption("defaultDestination", "Where a call with no destination goes.", destination, template.DefaultDestination),
		templateOption("receiveTimeout", "How long Receive waits. 0 is no limit.", duration, template.ReceiveTimeout),
		templateOption("requestTimeout", "How long a Request with no deadline waits. 0 is no limit.", duration, template.RequestTimeout),
		sendDefault("persistent", "Whether messages survive a broker's restart.", boolean, template.Persistent),
		sendDefault("priority", "The priority of messages, from 0 to 9.", integer(0), template.Priority),
		sendDefault("timeToLive", "How soon messages expire. 0 is never.", duration, template.TimeToLive),
		sendDefault("deliveryDelay", "How long the broker holds messages back.", duration, template.Delay),
	}),
}

func templateOption[V any](name, doc string, s shape[V], with func(V) template.Option) setting[connectionSpec] {
	return value(name, doc, s, func(c *connectionSpec, v V) { c.template = append(c.template, with(v)) })
}

func sendDefault[V any](name, doc string, s shape[V], with func(V) template.SendOption) setting[connectionSpec] {
	return templateOption(name, doc, s, func(v V) template.Option { return template.Defaults(with(v)) })
}

func connectionText(name, doc string, field func(*connectionSpec) *string) setting[connectionSpec] {
	return value(name, doc, text, func(c *connectionSpec, s string) { *field(c) = s })
}

// readConnection reads one connection. One that a test replaces is still checked
// for mistyped settings, but its production secrets need not be set.
func readConnection(r *reader, e entry, replaced bool) *connectionSpec {
	c := &connectionSpec{reference: reference{e.name(), r.at(e.key)}}
	if replaced {
		lenient := *r
		lenient.lookup = func(name string) (string, bool) {
			value, _ := r.lookup(name)
			return value, true
		}
		connectionSettings.read(&lenient, e, c)
		return c
	}
	before := len(*r.mistakes)
	found := connectionSettings.read(r, e, c)
	if section, ok := found["tls"]; ok && (c.keys != keystore.Files{} || c.serverName != "") {
		c.tlsAt = new(r.at(section.key))
	}
	switch {
	case len(*r.mistakes) > before:
	case c.url.name == "":
		r.fail(e.key, "connection %q needs a url", c.name)
	case c.password != "" && c.passwordFile != "":
		r.fail(found["passwordFile"].key, "give password or passwordFile, not both")
	case c.user == "" && c.password+c.passwordFile != "":
		r.fail(e.key, "connection %q has a password but no user", c.name)
	case c.passwordFile != "":
		if _, _, err := c.login(context.Background()); err != nil {
			r.fail(found["passwordFile"].key, "%w", err)
		}
	}
	c.faulty = len(*r.mistakes) > before
	return c
}

func (c *connectionSpec) login(context.Context) (user, password string, err error) {
	content, err := os.ReadFile(c.passwordFile)
	if err != nil {
		return "", "", fmt.Errorf("passwordFile: %w", err)
	}
	return c.user, strings.TrimRight(strings.TrimPrefix(string(content), "\ufeff"), "\r\n"), nil
}

// factory returns nil after noting why it cannot be made.
func (c *connectionSpec) factory(shared []jms.Option, ms *mistakes) *jms.ConnectionFactory {
	if c.faulty {
		return nil
	}
	options := append(append([]jms.Option{}, shared...), c.options...)
	if c.passwordFile != "" {
		options = append(options, jms.CredentialsFunc(c.login))
	} else if c.user != "" {
		options = append(options, jms.Credentials(c.user, c.password))
	}
	if c.clientID != "" {
		options = append(options, jms.ClientID(c.clientID))
	}
	if c.tlsAt != nil {
		if config, err := transport.ClientTLS(c.keys); err != nil {
			ms.addEach(*c.tlsAt, "tls", err)
		} else {
			config.ServerName = c.serverName
			options = append(options, jms.TLS(config))
		}
	}
	factory, err := jms.NewConnectionFactory(c.url.name, options...)
	ms.addEach(c.url.at, fmt.Sprintf("connection %q", c.name), err)
	return factory
}
