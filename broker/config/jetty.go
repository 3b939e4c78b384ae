package config

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/auth"
)

// Console is what Jetty's beans say of the web console.
type Console struct {
	// Address is host:port. The host is 127.0.0.1 unless the file names one.
	Address string
	// TLS names a key if the port is for HTTPS.
	TLS broker.TLS
	// Authenticate is nil if Jetty asks for no login. It gives an [*auth.Identity].
	Authenticate func(broker.Credentials) (broker.Identity, error)
	// Viewers and Admins are the groups that may look, and that may also change things.
	Viewers, Admins []string
}

func isJetty(class string) bool {
	return strings.HasPrefix(class, "org.eclipse.jetty.") || strings.HasPrefix(class, "org.mortbay.") || strings.HasPrefix(class, "org.apache.activemq.web.")
}

// jettyBeans returns the elements under e, itself included, that are Jetty's.
func jettyBeans(e *element) (found []*element) {
	if isJetty(e.get("class")) {
		found = append(found, e)
	}
	for _, child := range e.children {
		found = append(found, jettyBeans(child)...)
	}
	return found
}

// jetty gathers the few things that matter among Jetty's many beans.
type jetty struct {
	Console
	host  string
	port  int
	users auth.Config
	login *node
	// guard is a constraint that asks for a login.
	guard *node
}

func (l *loader) readConsole() {
	var beans []*element
	var jettyFiles []string
	for _, n := range l.beans {
		if found := jettyBeans(n.element); found != nil && !n.used {
			beans, jettyFiles = append(beans, found...), append(jettyFiles, n.File)
			n.dismiss(NotNeeded, "it sets up Jetty")
		}
	}
	for _, n := range l.beans {
		if slices.Contains(jettyFiles, n.File) && strings.HasPrefix(n.class, "org.springframework.beans.factory.config.") && !n.used {
			n.dismiss(NotNeeded, "it sets up Jetty")
		}
	}
	if beans == nil || l.options.SkipConsole {
		return
	}
	j := jetty{users: auth.Config{Logger: l.options.Logger}}
	// The bean jettyPort sets the properties that a connector's host and port refer to.
	l.values.standard["jetty.host"], l.values.standard["jetty.port"] = "", "8161"
	for _, e := range beans {
		if strings.HasSuffix(e.get("class"), ".WebConsolePort") {
			j.readAddress(l.node(e))
			l.values.standard["jetty.host"], l.values.standard["jetty.port"] = j.host, strconv.Itoa(cmp.Or(j.port, 8161))
			j.host, j.port = "", 0
		}
	}
	for _, e := range beans {
		j.read(l, e)
	}
	j.Address = net.JoinHostPort(cmp.Or(j.host, l.values.system("jetty.host"), "127.0.0.1"), l.values.system("jetty.port"))
	if j.port != 0 {
		j.Address = net.JoinHostPort(cmp.Or(j.host, "127.0.0.1"), strconv.Itoa(j.port))
	}
	if j.guard != nil && j.login == nil {
		j.guard.refuse("it asks for a login, and no HashLoginService or JAASLoginService has the users")
	} else if j.guard != nil {
		realm, err := auth.New(j.users)
		if j.login.refuseFor(err); err == nil {
			j.Authenticate = realm.Authenticate
		}
	}
	if j.Admins == nil {
		j.Admins = j.Viewers
	}
	l.file.Console = &j.Console
}

func (j *jetty) read(l *loader, e *element) {
	class := e.get("class")
	applied := func(note string) *node {
		n := l.node(e)
		n.dismiss(Applied, note)
		return n
	}
	switch {
	case strings.HasSuffix(class, "Connector") && j.port != 0:
		l.node(e).dismiss(Unsupported, "the console has one port, which is the first")
	case strings.HasSuffix(class, "Connector"):
		j.readAddress(l.node(e))
		for _, inner := range jettyBeans(e) {
			j.readKey(l, inner)
		}
	case strings.HasSuffix(class, ".HashLoginService"), strings.HasSuffix(class, ".HashUserRealm"):
		j.login = applied("the console's users")
		if path := j.login.resource("config"); path != "" {
			j.users.Files = append(j.users.Files, auth.UsersFile(path))
		}
	case strings.HasSuffix(class, ".JAASLoginService"):
		j.login = applied("the console's users")
		j.login.refuseFor(l.readJAAS(&j.users, cmp.Or(j.login.text("loginModuleName"), "activemq")))
		j.users.Anonymous = nil
	case strings.HasSuffix(class, "LoginService"):
		l.node(e).dismiss(Refused, "the console's users come from a HashLoginService or a JAASLoginService")
	case strings.HasSuffix(class, ".InetAccessHandler"), strings.HasSuffix(class, ".IPAccessHandler"):
		l.node(e).dismiss(Refused, "the console does not filter by address; listen on 127.0.0.1 or use a firewall, and remove it")
	case strings.HasSuffix(class, ".Constraint"):
		n := applied("who may use the console")
		roles := n.list("roles")
		if n.flag("authenticate", false) {
			j.guard = n
		}
		if strings.HasPrefix(e.get("id"), "admin") {
			j.Admins = append(j.Admins, roles...)
		} else {
			j.Viewers = append(j.Viewers, roles...)
		}
	}
}

func (j *jetty) readAddress(n *node) {
	n.dismiss(Applied, "the console's address")
	j.host, j.port = n.text("host"), int(n.number("port", 0, 0, 65535))
}

// readKey reads an SslContextFactory, or the connector that refers to one.
func (j *jetty) readKey(l *loader, e *element) {
	if !strings.Contains(e.get("class"), "SslContextFactory") {
		for _, p := range e.children {
			if target := l.byID[p.get("ref")]; target != nil && strings.Contains(target.get("class"), "SslContextFactory") {
				j.readKey(l, target)
			}
		}
		return
	}
	n := l.node(e)
	n.dismiss(Applied, "the console's key")
	j.TLS = broker.TLS{KeyStore: n.resource("keyStorePath"), KeyStorePassword: n.secret("keyStorePassword"), KeyPassword: n.secret("keyManagerPassword")}
	n.passIf(true, Refused, "the console does not ask for client certificates", "needClientAuth")
}
