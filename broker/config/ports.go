package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/petrel/petrel/broker"
)

func (l *loader) readPorts(n *node) {
	config := &l.file.Broker
	config.TLS = l.options.TLS
	if l.options.SkipPorts {
		n.pass(NotNeeded, replaced, "transportConnectors transportConnectorURIs")
	}
	if config.TLS.KeyStore != "" || config.TLS.Config != nil {
		n.pass(NotNeeded, replaced, "sslContext")
	} else {
		config.TLS = l.readTLS(n.one("sslContext", "sslContext"))
	}
	if l.options.SkipPorts {
		return
	}
	ports := n.all("transportConnectors", "transportConnector")
	for _, port := range ports {
		l.addPort(port, "uri", broker.Connector{Name: port.text("name"), URI: withLinkStealing(port, port.required("uri"))})
		readPortLimit(port, "maximumConsumersAllowedPerConnection", &config.Limits.Consumers)
		readPortLimit(port, "maximumProducersAllowedPerConnection", &config.Limits.Producers)
		port.pass(Refused, javaGuard, "messageAuthorizationPolicy")
		port.pass(Unsupported, "the broker is not announced; clients list its address", "discoveryUri discoveryAgent")
		passNetworkOfPort(port)
		port.pass(NotNeeded, tunesJava, "disableAsyncDispatch displayStackTrace enableStatusMonitor taskRunnerFactory warnOnRemoteClose")
		port.passIf(false, Unsupported, "the port opens with the broker", "autoStart")
	}
	n.pass(Refused, "list the ports as <transportConnector> elements", "transportConnectorURIs")
	if len(ports) == 0 {
		const note = "it has no transportConnectors, so ActiveMQ's five usual ports open on 127.0.0.1"
		config.Connectors = broker.DefaultConnectors()
		n.mark(Different, note)
		if l.options.Logger != nil {
			l.options.Logger.Warn(n.File + ": " + note)
		}
	}
}

// withLinkStealing turns the attribute into the option of the same name.
func withLinkStealing(port *node, uri string) string {
	allowed := port.flag("allowLinkStealing", false)
	if uri == "" || !port.has("allowLinkStealing") || strings.Contains(uri, "allowLinkStealing=") {
		return uri
	}
	separator := "?"
	if strings.Contains(uri, "?") {
		separator = "&"
	}
	return fmt.Sprintf("%s%sallowLinkStealing=%t", uri, separator, allowed)
}

func readPortLimit(n *node, name string, limit *int) {
	*limit = max(*limit, n.count(name, 0))
	n.about(name).mark(Different, "the highest that any port names is the limit on all")
}

var (
	spaceAroundOptions = regexp.MustCompile(`\s*([?&])\s*`)
	spaceInOption      = regexp.MustCompile(`[?&]([\w.]+)\s+([\w.]+)=`)
)

func (l *loader) addPort(n *node, property string, port broker.Connector) {
	setting := n.about(property)
	port.URI = spaceAroundOptions.ReplaceAllString(port.URI, "$1")
	if split := spaceInOption.FindStringSubmatch(port.URI); split != nil {
		setting.refuse("there is a space inside an option (did you mean %q?)", split[1]+split[2])
		return
	}
	if scheme, _, _ := strings.Cut(port.URI, ":"); port.URI == "" {
		return
	} else if scheme == "xmpp" || scheme == "multicast" {
		setting.mark(Unsupported, "Petrel does not speak "+scheme+", so the port stays shut")
		return
	}
	config := &l.file.Broker
	config.Connectors = append(config.Connectors, port)
	alone := broker.Config{Connectors: []broker.Connector{port}, TLS: config.TLS, AllowAnonymous: true}
	b, err := trial(alone)
	if err != nil {
		setting.refuseFor(err)
		if strings.Contains(port.URI, "requireClientAuth") {
			setting.Note += "; needClientAuth=true is what demands a client's certificate"
		}
		return
	}
	if strings.Contains(port.URI, "mqtt-virtual-topic-subscriptions") {
		setting.mark(Different, "virtual topics' queues get what is published, but MQTT's own subscriptions do not become queues")
	}
	for _, note := range b.Notes() {
		_, note, _ = strings.Cut(note, ": ")
		setting.Note = strings.TrimPrefix(setting.Note+"; "+note, "; ")
	}
	alone.AllowAnonymous, alone.Authenticate = config.AllowAnonymous, config.Authenticate
	if _, err := trial(alone); errors.Is(err, broker.ErrAnonymous) {
		l.exposed = true
		setting.refuse("it is open to the network, and the broker has no users")
	}
}

// readTLS reads an sslContext, or else the system properties that Java would use.
func (l *loader) readTLS(n *node) broker.TLS {
	if n == nil {
		system := func(name string) string { return l.values.system("javax.net.ssl." + name) }
		return broker.TLS{
			KeyStore: system("keyStore"), KeyStorePassword: system("keyStorePassword"),
			TrustStore: system("trustStore"), TrustStorePassword: system("trustStorePassword"),
		}
	}
	n.pass(NotNeeded, "the format is told from the file's content", "keyStoreType trustStoreType")
	n.pass(NotNeeded, tunesJava, "keyStoreAlgorithm trustStoreAlgorithm provider secureRandom secureRandomAlgorithm")
	n.pass(NotNeeded, "TLS 1.2 and 1.3 are spoken; transport.enabledProtocols on a port narrows that", "protocol")
	n.pass(Refused, "revocation lists are not read, so a revoked certificate would be accepted", "crlPath")
	n.pass(Refused, javaGuard, "SSLContext keyManagers trustManagers")
	return broker.TLS{
		KeyStore: n.resource("keyStore"), KeyStorePassword: n.secret("keyStorePassword"),
		KeyPassword: n.secret("keyStoreKeyPassword"),
		TrustStore:  n.resource("trustStore"), TrustStorePassword: n.secret("trustStorePassword"),
	}
}
