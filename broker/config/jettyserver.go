package config

import (
	"cmp"
	"errors"
	"io/fs"
	"iter"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/broker/internal/javaprops"
)

// jettyServer reads the console of ActiveMQ 6.3, whose JettyServerBean runs the
// files that jetty-spring.properties lists. They are in Jetty's own XML.
type jettyServer struct {
	*jetty
	loader     *loader
	properties map[string]string
	// handlers is the address filters by their ids, for a later <Ref>.
	handlers map[string]*addressFilter
	// roles is who may use each path.
	roles map[string][]string
}

func (j *jetty) readServer(l *loader, n *node) {
	n.dismiss(Applied, "the console's address, users and address filter")
	conf := cmp.Or(n.directory("jettyConfDirectory"), l.values.system("activemq.conf"))
	dir := cmp.Or(n.directory("jettyXmlDirectory"), filepath.Join(conf, "jetty"))
	s := jettyServer{jetty: j, loader: l, handlers: map[string]*addressFilter{}, roles: map[string][]string{}}
	var err error
	s.properties, err = javaprops.Read(filepath.Join(conf, "jetty-spring.properties"))
	if errors.Is(err, fs.ErrNotExist) && !exists(dir) {
		n.dismiss(NotNeeded, "Jetty's files are absent, and Petrel's console does without them")
		return
	} else if err != nil {
		n.refuseFor(err)
		return
	}
	for _, name := range []string{"activemq.home", "activemq.base"} {
		s.properties[name] = cmp.Or(s.properties[name], l.values.system(name))
	}
	s.properties["jetty.home"] = cmp.Or(s.properties["jetty.home"], s.properties["activemq.home"])
	s.properties["jetty.base"] = cmp.Or(s.properties["jetty.base"], s.properties["activemq.base"])

	names := s.files(n)
	if names == nil { // an emptied file would otherwise take the console's login away
		n.refuse("jetty-spring.properties lists no file in jettyXmlFiles")
	}
	for _, name := range names {
		root, err := l.parse(filepath.Join(dir, name))
		if err != nil {
			n.refuseFor(err)
			continue
		}
		for e := range root.descendants() {
			s.read(e)
		}
	}
	// Jetty listens on every interface. That is needless unless the filter lets another machine in.
	if j.host == "" && slices.ContainsFunc(j.filters, (*addressFilter).invitesOtherMachines) {
		j.host = "0.0.0.0"
	}
	for _, path := range []string{"/admin/*", "/*", "/"} {
		if j.Viewers == nil {
			j.Viewers = s.roles[path]
		}
	}
}

// files puts those for HTTPS first, since the console has one port.
func (s *jettyServer) files(n *node) []string {
	enabled := func(name string, standard bool) bool {
		return strings.EqualFold(cmp.Or(s.properties[name], strconv.FormatBool(n.flag(name, standard))), "true")
	}
	names := javaprops.List(s.properties["jettyXmlFiles"])
	if enabled("httpsEnabled", false) {
		names = append(names, javaprops.List(s.properties["jettyHttpsXmlFiles"])...)
	}
	if enabled("httpEnabled", true) {
		names = append(names, javaprops.List(s.properties["jettyHttpXmlFiles"])...)
	}
	return append(names, javaprops.List(s.properties["jettyExtraXmlFiles"])...)
}

func (s *jettyServer) read(e *element) {
	class := e.get("class")
	report := func(note string) *Setting {
		setting := s.loader.report(e.place, e.name)
		setting.Value, setting.Note = class, note
		return setting
	}
	switch {
	case e.name == "Ref" && s.handlers[e.get("refid")] != nil:
		s.readFilter(s.handlers[e.get("refid")], e)
	case e.name == "Call" && e.get("name") == "put":
		s.readConstraint(e)
	case e.name != "New":
	case strings.HasSuffix(class, "Connector") && s.port != 0:
		report("").mark(Unsupported, "the console has one port, which is the first")
	case strings.HasSuffix(class, "Connector"):
		port, err := strconv.ParseUint(s.setting(e, "port"), 10, 16)
		if setting := report("the console's address"); err != nil {
			setting.refuse("its port must be a number up to 65535")
		}
		s.host, s.port = s.setting(e, "host"), int(port)
	case strings.Contains(class, "SslContextFactory"):
		s.readKey(e, report("the console's key"))
	case strings.HasSuffix(class, ".JAASLoginService"):
		s.login = report("the console's users")
		s.login.refuseFor(s.loader.readJAAS(&s.users, cmp.Or(s.setting(e, "loginModuleName"), "activemq")))
		s.guard, s.users.Anonymous = s.login, nil
	case strings.HasSuffix(class, ".HashLoginService"):
		s.login = report("the console's users")
		s.guard, s.users.Files = s.login, append(s.users.Files, auth.UsersFile(s.loader.values.find(s.setting(e, "config"))))
	case strings.HasSuffix(class, "LoginService"):
		report("").refuse(unknownLogin)
	case strings.HasSuffix(class, ".InetAccessHandler"):
		filter := new(addressFilter)
		s.filters = append(s.filters, filter)
		if id := e.get("id"); id != "" {
			s.handlers[id] = filter
		}
		s.readFilter(filter, e)
	}
}

func (s *jettyServer) readFilter(filter *addressFilter, handler *element) {
	for _, call := range handler.children {
		if call.name == "Call" && call.get("name") != "setHandler" {
			filter.call(s.loader.report(call.place, "InetAccessHandler."+call.get("name")), call.get("name"), s.values(call))
		}
	}
}

// readConstraint reads put(path, constraint).
func (s *jettyServer) readConstraint(put *element) {
	for e := range put.descendants() {
		if !strings.Contains(e.get("class"), ".security.Constraint") {
			continue
		}
		setting := s.loader.report(put.place, "Constraint")
		setting.Value = s.value(put.children[0])
		switch name := e.get("name"); {
		case name == "ALLOWED":
			setting.mark(Unsupported, "a console with users asks for a login everywhere but at /healthz and /readyz")
		case !slices.Contains([]string{"/admin/*", "/*", "/"}, setting.Value):
			setting.mark(NotNeeded, "the roles for /admin/* hold for the whole console")
		case name == "from":
			s.guard, s.roles[setting.Value] = setting, s.values(e)
		case name == "ANY_USER":
			s.guard = setting
		default:
			setting.refuse("only Constraint.from, ANY_USER and ALLOWED are understood")
		}
		return
	}
}

func (s *jettyServer) readKey(e *element, report *Setting) {
	password := func(name string) string {
		plain, err := javaprops.Deobfuscate(s.setting(e, name))
		report.refuseFor(err)
		return plain
	}
	s.TLS = broker.TLS{
		KeyStore: s.setting(e, "keyStorePath"), KeyStorePassword: password("keyStorePassword"),
		KeyPassword: password("keyManagerPassword"), KeyAlias: s.setting(e, "certAlias"),
	}
	if strings.EqualFold(s.setting(e, "needClientAuth"), "true") {
		report.refuse(noClientCertificates)
	}
}

// setting returns what an object's <Set> of that name gives it, or "".
func (s *jettyServer) setting(object *element, name string) string {
	for _, set := range object.children {
		if set.name == "Set" && strings.EqualFold(set.get("name"), name) {
			return s.value(set)
		}
	}
	return ""
}

// value works out a text. Of Jetty's methods, it knows the one that makes a path absolute.
func (s *jettyServer) value(e *element) string {
	switch {
	case e.name == "Property":
		return cmp.Or(s.properties[e.get("name")], e.get("default"))
	case e.name == "SystemProperty" || e.name == "Env":
		return cmp.Or(s.loader.values.system(e.get("name")), e.get("default"))
	case e.get("property") != "":
		return s.properties[e.get("property")]
	case e.get("name") == "resolvePath" && len(e.children) == 2:
		path := s.value(e.children[1])
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(s.value(e.children[0]), path)
	}
	var text string
	for _, child := range e.children {
		text += s.value(child)
	}
	return text + e.content()
}

// values returns a call's arguments, with arrays spread out.
func (s *jettyServer) values(e *element) (all []string) {
	for _, child := range e.children {
		if child.name == "Arg" || child.name == "Array" || child.name == "Item" {
			all = append(all, s.values(child)...)
		}
	}
	if all == nil {
		return javaprops.List(s.value(e))
	}
	return all
}

// descendants yields e and all within it, in the order of the file.
func (e *element) descendants() iter.Seq[*element] {
	return func(yield func(*element) bool) { e.walk(yield) }
}

func (e *element) walk(yield func(*element) bool) bool {
	return yield(e) && !slices.ContainsFunc(e.children, func(child *element) bool { return !child.walk(yield) })
}
