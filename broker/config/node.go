package config

import (
	"slices"
	"strings"

	"github.com/petrel/petrel/internal/suggest"
)

// node is an object with properties. Spring lets a file write one as an ActiveMQ
// element or as a <bean>, and a property as an attribute, a child or a
// <property>; a node reads the same in all these forms.
type node struct {
	*Setting
	loader  *loader
	element *element
	// kind is the element's name. For a <bean> it is that of the element that
	// stands for its class, or else "bean".
	kind, class string
	properties  []*property
	// asked are the names that would have been understood.
	asked []string
	// used says that something has read the node, and closed that nothing more
	// needs to be said of its properties.
	used, closed bool
}

type property struct {
	place
	name string
	// texts and elements are its values: one, or a list. A text "#id" refers to a bean.
	texts    []string
	elements []*element
	read     bool
	setting  *Setting
}

// elementNames has the ActiveMQ classes whose elements are not named after them.
var elementNames = map[string]string{
	"BrokerService": "broker", "XBeanBrokerService": "broker", "SpringSslContext": "sslContext",
	"ActiveMQQueue": "queue", "ActiveMQTopic": "topic",
	"KahaDBPersistenceAdapter": "kahaDB", "JDBCPersistenceAdapter": "jdbcPersistenceAdapter",
	"LeaseDatabaseLocker": "lease-database-locker", "DefaultDatabaseLocker": "database-locker", "SharedFileLocker": "shared-file-locker",
	"DefaultAuthorizationMap": "authorizationMap", "XBeanAuthorizationMap": "authorizationMap", "XBeanAuthorizationEntry": "authorizationEntry",
	"RedeliveryPlugin": "redeliveryPlugin", "DiscardingDeadLetterStrategy": "discarding",
}

// lifecycle has the attributes that tell Spring how to handle a bean.
var lifecycle = []string{"id", "class", "init-method", "destroy-method", "depends-on", "lazy-init", "scope", "singleton", "primary", "autowire"}

func (l *loader) node(e *element) *node {
	if n := l.nodes[e]; n != nil {
		return n
	}
	n := &node{Setting: l.report(e.place, e.name), loader: l, element: e, kind: e.name, class: e.get("class")}
	l.nodes[e], l.opened = n, append(l.opened, n)
	isBean := e.name == "bean"
	n.Value = n.class
	if isBean && strings.HasPrefix(n.class, "org.apache.activemq.") {
		simple := n.simpleClass()
		n.kind = elementNames[simple]
		if n.kind == "" && simple != "" {
			n.kind = strings.ToLower(simple[:1]) + simple[1:]
		}
	}
	for _, a := range e.attributes {
		name, value := strings.TrimPrefix(a.name, "p:"), a.value
		if target, isRef := strings.CutSuffix(name, "-ref"); isRef {
			name, value = target, "#"+value
		}
		if !slices.Contains(lifecycle, a.name) && (!isBean || a.name != "name") {
			n.properties = append(n.properties, &property{place: a.place, name: name, texts: []string{value}})
		}
	}
	for _, child := range e.children {
		p := &property{place: child.place, name: child.name}
		if child.name == "property" {
			p.name = child.get("name")
		}
		p.gather(child)
		if child.name != "description" {
			n.properties = append(n.properties, p)
		}
	}
	return n
}

func (p *property) gather(holder *element) {
	if value, ok := holder.attribute("value"); ok {
		p.texts = append(p.texts, value)
	} else if ref := holder.get("ref"); ref != "" {
		p.texts = append(p.texts, "#"+ref)
	} else if text := holder.content(); len(holder.children) == 0 && (text != "" || holder.name == "value") {
		p.texts = append(p.texts, text)
	}
	for _, child := range holder.children {
		switch child.name {
		case "list", "set", "array", "value":
			p.gather(child)
		case "ref":
			p.texts = append(p.texts, "#"+child.get("bean", "local"))
		case "null", "description":
		default:
			p.elements = append(p.elements, child)
		}
	}
}

func (n *node) simpleClass() string { return n.class[strings.LastIndexByte(n.class, '.')+1:] }

// take returns the properties of a name, which are then no longer unknown.
func (n *node) take(name string) (found []*property) {
	n.asked = append(n.asked, name)
	for _, p := range n.properties {
		if p.name == name {
			p.read, found = true, append(found, p)
		}
	}
	return found
}

func (n *node) has(name string) bool {
	return slices.ContainsFunc(n.properties, func(p *property) bool { return p.name == name })
}

func (n *node) settingOf(p *property) *Setting {
	p.read = true
	if p.setting == nil {
		owner := n.kind
		if n.element.name == "bean" && n.class != "" {
			owner = n.simpleClass()
		}
		p.setting = n.loader.report(p.place, owner+"."+p.name)
	}
	return p.setting
}

// about returns the report on a property. If there is no such property, what
// is said of it goes nowhere.
func (n *node) about(name string) *Setting {
	if found := n.take(name); found != nil {
		return n.settingOf(found[0])
	}
	return &Setting{}
}

// objects returns the objects that a property holds or refers to.
func (n *node) objects(name string) (objects []*node) {
	for _, p := range n.take(name) {
		elements := slices.Clone(p.elements)
		for _, raw := range p.texts {
			text, err := n.loader.values.expand(raw)
			id, isRef := strings.CutPrefix(text, "#")
			switch target := n.loader.byID[id]; {
			case err != nil:
				n.settingOf(p).refuseFor(err)
			case !isRef:
				n.settingOf(p).refuse("it must hold an element, or refer to a bean as #id")
			case target == nil:
				n.settingOf(p).refuse("there is no bean with the id %q", id)
			case target.name == "list":
				list := &property{}
				list.gather(target)
				elements = append(elements, list.elements...)
				n.loader.node(target).dismiss(Applied, "")
			default:
				elements = append(elements, target)
			}
		}
		for _, e := range elements {
			object := n.loader.node(e)
			object.used, objects = true, append(objects, object)
		}
	}
	return objects
}

// object is objects for a property that holds one at most.
func (n *node) object(name string) *node {
	objects := n.objects(name)
	if len(objects) == 0 {
		return nil
	}
	for _, extra := range objects[1:] {
		if extra.element.name == "bean" {
			extra.dismiss(Refused, misplacedBean)
		}
		extra.dismiss(Refused, "<"+name+"> holds one element, and this is a second")
	}
	return objects[0]
}

// all is objects for a property that holds one kind.
func (n *node) all(name, kind string) []*node {
	return slices.DeleteFunc(n.objects(name), func(object *node) bool { return !object.is(kind) })
}

// one is object for a property that holds one kind.
func (n *node) one(name, kind string) *node {
	if object := n.object(name); object != nil && object.is(kind) {
		return object
	}
	return nil
}

// is refuses a node that is of none of the kinds.
func (n *node) is(kinds ...string) bool {
	switch {
	case slices.Contains(kinds, n.kind):
		return true
	case n.element.name == "bean":
		n.dismiss(Refused, "Petrel cannot run a Java class, and cannot tell what would be lost without this one")
	default:
		n.dismiss(Refused, "it is unknown here"+n.loader.hint(n.kind, kinds))
	}
	return false
}

// dismiss says one thing of a node and all within it. The beans that it refers
// to are not refused a second time.
func (n *node) dismiss(status Status, note string) {
	n.mark(status, note)
	n.used, n.closed = true, true
	n.loader.excuse(n.element)
}

func (l *loader) excuse(e *element) {
	for _, a := range e.attributes {
		id, isRef := strings.CutPrefix(a.value, "#")
		if isRef || a.name == "ref" || e.name == "ref" || strings.HasSuffix(a.name, "-ref") {
			if target := l.nodes[l.byID[id]]; target != nil && !target.used {
				target.dismiss(NotNeeded, "it serves a setting that is not applied")
			}
		}
	}
	for _, child := range e.children {
		l.excuse(child)
	}
}

// pass says the same of each of the named properties that is present and not
// empty. The names are separated by spaces.
func (n *node) pass(status Status, note, names string) {
	for name := range strings.FieldsSeq(names) {
		for _, p := range n.take(name) {
			n.passOver(p, status, note)
		}
	}
}

// passRest is pass for the properties that nothing has read.
func (n *node) passRest(status Status, note string) {
	for _, p := range n.properties {
		if !p.read {
			n.passOver(p, status, note)
		}
	}
}

func (n *node) passOver(p *property, status Status, note string) {
	p.read = true
	if p.elements == nil && strings.Join(p.texts, "") == "" {
		return
	}
	n.settingOf(p).mark(status, note)
	holder := &element{children: p.elements}
	for _, text := range p.texts {
		holder.attributes = append(holder.attributes, attribute{value: text})
	}
	n.loader.excuse(holder)
}

// passIf is pass for flags that matter only when they have one value.
func (n *node) passIf(value bool, status Status, note, names string) {
	for name := range strings.FieldsSeq(names) {
		if n.flag(name, !value) == value {
			n.about(name).mark(status, note)
		}
	}
}

const misplacedBean = "a <bean> does not belong here; move it after </broker>, inside <beans>"

func (n *node) refuseUnread() {
	for _, p := range n.properties {
		switch {
		case p.read, n.closed:
		case p.name == "bean":
			n.settingOf(p).refuse(misplacedBean)
		default:
			n.settingOf(p).refuse("unknown setting%s", n.loader.hint(p.name, n.asked))
		}
	}
}

// hint stops after more mistakes than a person makes, since each costs a search.
func (l *loader) hint(name string, candidates []string) string {
	l.hints++
	if l.hints > 100 {
		return ""
	}
	return suggest.Hint(name, candidates)
}
