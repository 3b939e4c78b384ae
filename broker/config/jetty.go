package config

import (
	"cmp"
	"net"
	"net/netip"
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
	// Realm has the users behind Authenticate.
	Realm *auth.Realm
	// Viewers and Admins are the groups that may look, and that may also change things.
	Viewers, Admins []string
	// Admits is nil unless Jetty filters its clients by address.
	Admits  func(client netip.Addr) bool
	filters []*addressFilter
}

const (
	unknownLogin         = "the console's users come from a HashLoginService or a JAASLoginService"
	noClientCertificates = "the console does not ask for client certificates"
)

func isJetty(class string) bool {
	return strings.HasPrefix(class, "org.eclipse.jetty.") || strings.HasPrefix(class, "org.mortbay.") || strings.HasPrefix(class, "org.apache.activemq.web.") ||
		strings.HasSuffix(class, ".JettyServerBean")
}

// jettyBeans returns the elements under e, itself included, that are Jetty's.
func jettyBeans(e *element) (found []*element) {
	for inner := range e.descendants() {
		if isJetty(inner.get("class")) {
			found = append(found, inner)
		}
	}
	return found
}

// jetty gathers the few things that matter among Jetty's many beans.
type jetty struct {
	Console
	host  string
	port  int
	users auth.Config
	login *Setting
	// guard is a constraint that asks for a login.
	guard *Setting
	// adminsOnly says that the pages under /admin are closed to the other users.
	adminsOnly bool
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
		j.login.refuseFor(err)
		if err == nil {
			j.Realm, j.Authenticate = realm, realm.Authenticate
		}
	}
	if j.Admins == nil {
		j.Admins = j.Viewers
	}
	if j.adminsOnly {
		j.Viewers = j.Admins
	}
	if j.filters != nil {
		j.Admits = func(client netip.Addr) bool {
			return !slices.ContainsFunc(j.filters, func(f *addressFilter) bool { return !f.admits(client) })
		}
	}
	l.file.Console = &j.Console
}

// readFilter reads an InetAccessHandler, which other beans fill by calling its methods.
func (j *jetty) readFilter(l *loader, handler *node) {
	filter := new(addressFilter)
	j.filters = append(j.filters, filter)
	handler.take("handler")
	handler.passRest(Refused, "an address filter is read from the beans that call its include and exclude")
	for _, caller := range l.beans {
		for _, target := range caller.properties {
			if target.name == "targetObject" && len(target.texts) == 1 && l.byID[strings.TrimPrefix(target.texts[0], "#")] == handler.element {
				caller.dismiss(Applied, "")
				filter.call(caller.Setting, caller.text("targetMethod"), caller.list("arguments"))
			}
		}
	}
}

func (j *jetty) read(l *loader, e *element) {
	class := e.get("class")
	applied := func(note string) *node {
		n := l.node(e)
		n.dismiss(Applied, note)
		return n
	}
	switch {
	case strings.HasSuffix(class, ".JettyServerBean"):
		j.readServer(l, l.node(e))
	case strings.HasSuffix(class, "Connector") && j.port != 0:
		l.node(e).dismiss(Unsupported, "the console has one port, which is the first")
	case strings.HasSuffix(class, "Connector"):
		j.readAddress(l.node(e))
		for _, inner := range jettyBeans(e) {
			j.readKey(l, inner)
		}
	case strings.HasSuffix(class, ".HashLoginService"), strings.HasSuffix(class, ".HashUserRealm"):
		n := applied("the console's users")
		j.login = n.Setting
		if path := n.resource("config"); path != "" {
			j.users.Files = append(j.users.Files, auth.UsersFile(path))
		}
	case strings.HasSuffix(class, ".JAASLoginService"):
		n := applied("the console's users")
		n.refuseFor(l.readJAAS(&j.users, cmp.Or(n.text("loginModuleName"), "activemq")))
		j.login, j.users.Anonymous = n.Setting, nil
	case strings.HasSuffix(class, "LoginService"):
		l.node(e).dismiss(Refused, unknownLogin)
	case strings.HasSuffix(class, ".InetAccessHandler"):
		j.readFilter(l, applied("the addresses that may use the console"))
	case strings.HasSuffix(class, ".IPAccessHandler"):
		l.node(e).dismiss(Refused, "its lists are not read; write an InetAccessHandler, which Jetty has put in its place")
	case strings.HasSuffix(class, ".ConstraintMapping"):
		n := applied("who may use the console")
		constraint := n.take("constraint")
		forAdmins := len(constraint) == 1 && strings.HasPrefix(strings.Join(constraint[0].texts, ""), "#admin")
		j.adminsOnly = j.adminsOnly || forAdmins && slices.Contains(n.list("pathSpec"), "/admin/*")
	case strings.HasSuffix(class, ".Constraint"):
		n := applied("who may use the console")
		roles := n.list("roles")
		if n.flag("authenticate", false) {
			j.guard = n.Setting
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
	n.passIf(true, Refused, noClientCertificates, "needClientAuth")
}
