package auth

import (
	"fmt"
	"slices"
	"strings"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/internal/wellknown"
)

// Everyone is the group to which every user belongs, the anonymous one too.
const Everyone = "*"

// Permissions are those of ActiveMQ's authorizationPlugin. The rules that match
// a destination add up, and what none grants is forbidden.
type Permissions struct {
	Rules []Rule
	// Temporary is for all temporary destinations. Nil leaves them to every
	// user. Either way, only its own connection reads or removes one.
	Temporary *Grant
}

// Rule grants access to the queues or topics that Match: a name, a wildcard or
// a composite.
type Rule struct {
	Match address.Address
	Grant
}

// Grant lists the groups that may consume or browse (Read), send (Write), and
// create or remove a destination (Admin). A destination's first use creates it.
type Grant struct {
	Read, Write, Admin []string
	// Monitor lists the groups that may see its figures, but none of its messages.
	Monitor []string
}

type operations uint8

const (
	mayRead operations = 1 << iota
	mayWrite
	mayAdmin
	mayMonitor
	mayAll = mayRead | mayWrite | mayAdmin | mayMonitor
)

func operationsOf(operation broker.Operation) operations {
	switch operation {
	case broker.OperationRead:
		return mayRead
	case broker.OperationWrite:
		return mayWrite
	case broker.OperationAdmin:
		return mayAdmin
	case broker.OperationMonitor:
		return mayMonitor
	}
	return 0
}

func (g Grant) each(visit func(group string, granted operations)) {
	for granted, groups := range map[operations][]string{mayRead: g.Read, mayWrite: g.Write, mayAdmin: g.Admin, mayMonitor: g.Monitor} {
		for _, group := range groups {
			visit(group, granted)
		}
	}
}

// Identity is a user who has logged in.
type Identity struct {
	name   string
	groups []string
	rights []*groupRights

	// Renew finds the user again by these.
	realm   *Realm
	edition uint64
	origin  origin
}

// Name returns the user's name.
func (i *Identity) Name() string { return i.name }

// InGroup reports whether the user belongs to a group.
func (i *Identity) InGroup(group string) bool {
	return group == Everyone || slices.Contains(i.groups, canonical(group))
}

// May reports whether a rule grants the operation on a destination. It allocates
// nothing, and its time does not grow with the number of rules.
//
// One rule must cover all that a wildcard stands for. But as in ActiveMQ, a
// reader's "*" needs to meet only some granted name, since the broker then asks
// about each destination.
func (i *Identity) May(operation broker.Operation, a address.Address) bool {
	wanted := operationsOf(operation)
	for _, group := range i.rights {
		switch {
		case a.IsTemporary() && group.temporary&wanted != 0,
			a.Kind == address.KindQueue && group.queues.grants(wanted, a.Name, true),
			a.Kind == address.KindTopic && group.topics.grants(wanted, a.Name, true):
			return true
		}
	}
	return false
}

// MayCreate reports whether there is any name under which the user may create a queue, or a topic.
// The advisory topics do not count, since ActiveMQ's files let everybody create those.
func (i *Identity) MayCreate(kind address.Kind) bool {
	return slices.ContainsFunc(i.rights, func(group *groupRights) bool {
		return kind == address.KindQueue && group.createsQueues || kind == address.KindTopic && group.createsTopics
	})
}

// rights is Permissions, arranged by group.
type rights struct{ groups map[string]*groupRights }

type groupRights struct {
	queues, topics segment
	temporary      operations

	createsQueues, createsTopics bool
}

func compileRights(permissions *Permissions) (*rights, error) {
	r := &rights{map[string]*groupRights{}}
	if permissions == nil {
		*r.of(Everyone) = groupRights{segment{rest: mayAll}, segment{rest: mayAll}, mayAll, true, true}
		return r, nil
	}
	if permissions.Temporary == nil {
		r.of(Everyone).temporary = mayAll
	} else {
		permissions.Temporary.each(func(group string, granted operations) { r.of(group).temporary |= granted })
	}
	for _, rule := range permissions.Rules {
		for _, part := range rule.Match.Parts() {
			if part.Name == "" || part.Kind != address.KindQueue && part.Kind != address.KindTopic {
				return nil, fmt.Errorf("a rule must match queues or topics, not %q", part)
			}
			rule.each(func(group string, granted operations) {
				root, creates := &r.of(group).topics, &r.of(group).createsTopics
				if part.IsQueue() {
					root, creates = &r.of(group).queues, &r.of(group).createsQueues
				}
				root.add(part.Name, granted)
				if granted == mayAdmin && !strings.HasPrefix(part.Name, wellknown.AdvisoryPrefix) {
					*creates = true
				}
			})
		}
	}
	return r, nil
}

func (r *rights) of(group string) *groupRights {
	group = canonical(group)
	if r.groups[group] == nil {
		r.groups[group] = &groupRights{}
	}
	return r.groups[group]
}

func (r *rights) grantedTo(groups []string) (all []*groupRights) {
	for _, group := range append([]string{Everyone}, groups...) {
		if granted := r.groups[group]; granted != nil {
			all = append(all, granted)
		}
	}
	return all
}

// segment is a node in a tree of patterns, which branches at each dot.
type segment struct {
	// here is granted on the name that ends here, and rest on it and all below it.
	here, rest operations
	named      map[string]*segment
	any        *segment
}

func (s *segment) add(pattern string, granted operations) {
	for name := range strings.SplitSeq(pattern, ".") {
		switch name {
		case ">":
			s.rest |= granted
			return
		case "*":
			if s.any == nil {
				s.any = &segment{}
			}
			s = s.any
		default:
			if s.named == nil {
				s.named = map[string]*segment{}
			}
			if s.named[name] == nil {
				s.named[name] = &segment{}
			}
			s = s.named[name]
		}
	}
	s.here |= granted
}

func (s *segment) grants(wanted operations, name string, more bool) bool {
	switch {
	case s == nil:
		return false
	case s.rest&wanted != 0:
		return true
	case !more:
		return s.here&wanted != 0
	}
	first, name, more := strings.Cut(name, ".")
	if first == "*" && wanted == mayRead {
		for _, named := range s.named {
			if named.grants(wanted, name, more) {
				return true
			}
		}
	}
	return first != ">" && (s.named[first].grants(wanted, name, more) || s.any.grants(wanted, name, more))
}
