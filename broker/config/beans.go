package config

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/petrel/petrel/broker/internal/javaprops"
)

const maxFiles = 100

// collect gathers the top-level definitions under an element, and those of the
// files that it imports.
func (l *loader) collect(e *element) {
	switch e.name {
	case "beans":
		if profiles := e.get("profile"); profiles != "" && !l.isActive(profiles) {
			l.report(e.place, "beans").mark(NotNeeded, "its profile is not in spring.profiles.active")
			return
		}
		for _, child := range e.children {
			l.collect(child)
		}
	case "import":
		l.importFile(l.node(e))
	case "description":
	case "alias":
		l.byID[e.get("alias")] = l.byID[e.get("name")]
	default:
		l.beans = append(l.beans, l.node(e))
		l.index(e)
	}
}

func (l *loader) index(e *element) {
	if id := e.get("id"); id != "" {
		l.byID[id] = e
	}
	if name := e.get("name"); name != "" && e.name == "bean" {
		l.byID[name] = e
	}
	for _, child := range e.children {
		l.index(child)
	}
}

func (l *loader) isActive(profiles string) bool {
	active := javaprops.List(l.values.system("spring.profiles.active"))
	if active == nil {
		active = []string{"default"}
	}
	return slices.ContainsFunc(javaprops.List(strings.ReplaceAll(profiles, " ", ",")), func(profile string) bool {
		name, negated := strings.CutPrefix(profile, "!")
		return slices.Contains(active, name) != negated
	})
}

func (l *loader) importFile(n *node) {
	name := n.required("resource")
	if name == "" {
		return
	}
	path := filepath.Join(filepath.Dir(n.File), name)
	if strings.Contains(name, ":") || !exists(path) {
		path = l.values.find(name)
	}
	paths := []string{path}
	if strings.Contains(name, "*") {
		paths, _ = filepath.Glob(path) // a bad pattern matches nothing
		if paths == nil {
			paths, _ = filepath.Glob(filepath.Join(filepath.Dir(n.File), name))
		}
	}
	for _, path := range paths {
		if slices.ContainsFunc(l.paths, func(known string) bool { return sameFile(known, path) }) {
			n.mark(NotNeeded, "that file has been read already")
			continue
		}
		if len(l.paths) >= maxFiles {
			n.refuse("a configuration may have %d files", maxFiles)
			return
		}
		root, err := l.parse(path)
		_, malformed := errors.AsType[*syntaxError](err)
		switch {
		case err == nil:
			l.collect(root)
		case errors.Is(err, fs.ErrNotExist) && strings.Contains(strings.ToLower(filepath.Base(path)), "jetty"):
			n.mark(NotNeeded, "the file is absent, and Petrel's console does without it")
			n.about("resource").mark(NotNeeded, "")
		case !malformed:
			n.refuseFor(err)
		}
	}
}

func sameFile(a, b string) bool {
	first, _ := os.Stat(a) // nil is the same as nothing
	second, _ := os.Stat(b)
	return os.SameFile(first, second)
}

// readConfigurers reads the beans that say where placeholders get their values.
// The first of them to have a value gives it.
func (l *loader) readConfigurers() {
	for _, n := range l.beans {
		if !strings.HasSuffix(n.kind, "property-placeholder") && !strings.Contains(n.class, "Placeholder") {
			continue
		}
		n.used = true
		filesFirst := n.element.name == "bean" && !strings.Contains(n.class, "PropertySources")
		filesFirst = n.flag("localOverride", filesFirst) || n.flag("local-override", false)
		for _, name := range []string{"systemPropertiesModeName", "system-properties-mode", "systemPropertiesMode"} {
			if mode := n.text(name); mode != "" {
				filesFirst = mode != "2" && !strings.HasSuffix(mode, "OVERRIDE") && mode != "ENVIRONMENT"
			}
		}
		target := l.values.fallback
		if filesFirst {
			target = l.values.preferred
		}
		for name, value := range l.readProperties(n) {
			if _, taken := target[name]; !taken {
				target[name] = value
			}
		}
		if strings.Contains(n.class+n.kind, "ncryptable") {
			jasypt := l.standardEncryptor()
			if bean := n.object("constructor-arg"); bean != nil {
				jasypt.read(bean)
			}
			l.values.decrypt = jasypt.decrypt
		}
		n.pass(Refused, "placeholders are always written ${name:default}", "placeholderPrefix placeholderSuffix valueSeparator")
		n.passRest(NotNeeded, "it tunes Spring")
	}
}

// readProperties returns the values of a configurer, <props>, <util:properties>
// or PropertiesFactoryBean.
func (l *loader) readProperties(n *node) map[string]string {
	values := map[string]string{}
	if n.closed {
		return values
	}
	n.closed = true
	for _, child := range n.element.children {
		if child.name == "prop" {
			values[child.get("key")] = child.content()
		}
	}
	for _, p := range n.take("properties") {
		if len(p.texts) == 1 && !strings.HasPrefix(p.texts[0], "#") {
			inline, err := javaprops.Parse(p.texts[0])
			n.settingOf(p).refuseFor(err)
			maps.Copy(values, inline)
			p.texts = nil
		}
	}
	for _, source := range n.objects("properties") {
		if source.kind == "props" || source.kind == "properties" || source.simpleClass() == "PropertiesFactoryBean" {
			maps.Copy(values, l.readProperties(source))
		} else {
			source.dismiss(Unsupported, "Petrel cannot run a Java class; give its values in the environment or with -D")
		}
	}
	optional := n.flag("ignoreResourceNotFound", false) || n.flag("ignore-resource-not-found", false)
	for _, name := range []string{"location", "locations"} {
		for _, location := range n.list(name) {
			path := l.values.find(location)
			l.track(path)
			more, err := javaprops.Read(path)
			maps.Copy(values, more)
			if !optional || !errors.Is(err, fs.ErrNotExist) {
				n.about(name).refuseFor(err)
			}
		}
	}
	return values
}

// idleClasses are parts of the names of classes that do nothing to messages
// unless some other bean uses them.
var idleClasses = []string{
	"io.fabric8.insight.", "org.fusesource.insight.", "org.jolokia.", "org.jasypt.", "org.springframework.jmx.", "java.lang.", "java.util.",
	"DataSource", "HikariConfig", "ConnectionFactory", "PropertiesFactoryBean", "TransactionManager",
	"JmsComponent", "JmsConfiguration", "ActiveMQComponent", "JmsTemplate", "SpringContextHook",
}

// judgeOtherBeans says what becomes of the definitions that the broker does not use.
func (l *loader) judgeOtherBeans() {
	for _, n := range l.beans {
		if !n.used && (n.kind == "camelContext" || n.kind == "routeContext") {
			n.dismiss(Refused, "Petrel runs no Camel routes, so their messages would not move; run Camel as a client, or use a compositeQueue")
		}
	}
	for _, n := range l.beans {
		switch {
		case n.used:
		case slices.ContainsFunc(idleClasses, func(part string) bool { return strings.Contains(n.class, part) }),
			slices.Contains([]string{"annotation-config", "mbean-export", "mbean-server", "commandAgent"}, n.kind):
			n.dismiss(NotNeeded, "it serves only Java")
		case slices.Contains([]string{"queue", "topic", "connectionFactory", "redeliveryPolicy", "prefetchPolicy", "properties", "list"}, n.kind):
			n.dismiss(NotNeeded, "the broker does not refer to it")
		case n.kind == "jetty":
			n.dismiss(Unsupported, "the console is Petrel's own; --console sets its address")
		case n.element.name == "bean":
			n.is()
		default:
			n.dismiss(Refused, "it is outside <broker>, and nothing refers to it")
		}
	}
}
