package network

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/javaprops"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/internal/wellknown"
)

const (
	defaultPrefetch = 1000
	defaultPriority = -5
	// advisoryPrefetch is how many advisories the other broker may send ahead of their acks.
	advisoryPrefetch = 1000

	advisoryPrefix      = wellknown.AdvisoryPrefix
	consumerAdvisories  = advisoryPrefix + "Consumer."
	virtualAdvisories   = advisoryPrefix + "VirtualDestination.Consumer."
	tempQueueAdvisories = advisoryPrefix + "TempQueue"
	tempTopicAdvisories = advisoryPrefix + "TempTopic"

	forceDurableOption = "forceDurable=true"
)

// settings is a connector's, with the defaults filled in and no composite left in its lists.
type settings policy.NetworkConnector

func newSettings(given policy.NetworkConnector) (*settings, error) {
	s := settings(given)
	s.Name, s.Prefetch = cmp.Or(s.Name, "NC"), cmp.Or(s.Prefetch, defaultPrefetch)
	s.MessageTTL, s.ConsumerTTL = cmp.Or(s.MessageTTL, 1), cmp.Or(s.ConsumerTTL, 1)
	s.Priority = cmp.Or(s.Priority, new(defaultPriority))
	switch {
	case s.Prefetch < 0 || s.Prefetch > math.MaxInt32:
		return nil, fmt.Errorf("the prefetch is %d, and must be from 1 to %d", s.Prefetch, math.MaxInt32)
	case min(s.MessageTTL, s.ConsumerTTL) < -1:
		return nil, errors.New("a TTL is a number of links, or -1 for any number")
	case *s.Priority < math.MinInt8 || *s.Priority > math.MaxInt8:
		return nil, fmt.Errorf("the priority is %d, and must be from -128 to 127", *s.Priority)
	}
	for _, list := range []*[]address.Address{&s.Included, &s.Static, &s.Excluded, &s.ForceDurable} {
		var parts []address.Address
		for _, a := range *list {
			if a.Kind.String() == "" || a.Name == "" {
				return nil, fmt.Errorf("the destination %q needs a kind and a name", a.Name)
			}
			parts = append(parts, a.Parts()...)
		}
		// Temporary destinations are followed by their advisories alone.
		*list = slices.DeleteFunc(parts, address.Address.IsTemporary)
	}
	return &s, nil
}

func covers(patterns []address.Address, a address.Address) bool {
	return slices.ContainsFunc(patterns, func(pattern address.Address) bool { return pattern.Matches(a) })
}

// permits reports whether the link carries a destination, or any that a wildcard matches.
func (s *settings) permits(a address.Address) bool {
	if a.IsTemporary() {
		return !s.NoTemporary
	}
	if covers(s.Excluded, a) {
		return false
	}
	return len(s.Included) == 0 || slices.ContainsFunc(s.Included, a.Overlaps) || slices.ContainsFunc(s.Static, a.Overlaps)
}

func within(ttl, hops int) bool { return ttl < 0 || hops <= ttl }

// advisoryTopics is the composite on which the other broker tells of its consumers.
func (s *settings) advisoryTopics() string {
	subjects := []string{">"}
	if len(s.Included) > 0 {
		subjects = nil
		for _, a := range s.Included {
			subjects = append(subjects, advisorySubject(a))
		}
	}
	var topics []string
	for _, subject := range subjects {
		topics = append(topics, consumerAdvisories+subject)
		if s.VirtualDemand {
			topics = append(topics, virtualAdvisories+subject)
		}
	}
	if s.AdvisoryTopics != "" {
		topics = []string{s.AdvisoryTopics}
	}
	if !s.NoTemporary {
		topics = append(topics, tempQueueAdvisories, tempTopicAdvisories)
	}
	return strings.Join(topics, ",")
}

func advisorySubject(a address.Address) string {
	if a.IsQueue() {
		return "Queue." + a.Name
	}
	return "Topic." + a.Name
}

func isAdvisory(a address.Address) bool {
	return a.Kind == address.KindTopic && strings.HasPrefix(a.Name, advisoryPrefix)
}

// isDemand reports whether a topic's messages are for a link itself to act on.
func isDemand(a address.Address) bool {
	return isAdvisory(a) && (strings.HasPrefix(a.Name, consumerAdvisories) || strings.HasPrefix(a.Name, virtualAdvisories) ||
		a.Name == tempQueueAdvisories || a.Name == tempTopicAdvisories)
}

// remoteLogin is the user on the other broker.
func (s *settings) remoteLogin() (user, password string) {
	if s.RemoteUser != "" {
		return s.RemoteUser, s.RemotePassword
	}
	return s.User, s.Password
}

// flag is a setting as a Java property, which may say the opposite.
type flag struct {
	name     string
	value    *bool
	inverted bool
}

func (s *settings) flags() []flag {
	return []flag{
		{"duplex", &s.Duplex, false},
		{"staticBridge", &s.StaticOnly, false},
		{"bridgeTempDestinations", &s.NoTemporary, true},
		{"useVirtualDestSubs", &s.VirtualDemand, false},
		{"conduitSubscriptions", &s.NoConduit, true},
		{"conduitNetworkQueueSubscriptions", &s.ConduitNetworkQueues, false},
		{"decreaseNetworkConsumerPriority", &s.KeepPriority, true},
		{"suppressDuplicateQueueSubscriptions", &s.ShortestQueueRoute, false},
		{"suppressDuplicateTopicSubscriptions", &s.EveryTopicRoute, true},
		{"dynamicOnly", &s.DynamicOnly, false},
		{"syncDurableSubs", &s.SyncDurable, false},
	}
}

func (s *settings) numbers() map[string]*int {
	return map[string]*int{"messageTTL": &s.MessageTTL, "consumerTTL": &s.ConsumerTTL, "prefetchSize": &s.Prefetch, "consumerPriorityBase": s.Priority}
}

func (s *settings) lists() map[string]*[]address.Address {
	return map[string]*[]address.Address{
		"dynamicallyIncludedDestinations": &s.Included, "staticallyIncludedDestinations": &s.Static, "excludedDestinations": &s.Excluded,
	}
}

// properties is the settings as the greeting carries them.
func (s *settings) properties(forPetrel bool) string {
	var text strings.Builder
	put := func(name, value string) {
		if value != "" {
			fmt.Fprintf(&text, "%s=%s\n", name, escapeProperty(value))
		}
	}
	put("name", s.Name)
	filter := s.AdvisoryTopics
	if filter == "" && !forPetrel && !s.NoTemporary && len(s.Included) > 0 {
		// ActiveMQ would listen only for the included destinations, and so miss the consumers of replies.
		filter = (&settings{VirtualDemand: s.VirtualDemand, NoTemporary: true}).advisoryTopics()
	}
	put("destinationFilter", filter)
	put("advisoryPrefetchSize", strconv.Itoa(advisoryPrefetch))
	if s.Duplex { // ActiveMQ's end of the link logs in to its own broker with these
		user, password := s.remoteLogin()
		put("userName", user)
		put("password", password)
	}
	for _, f := range s.flags() {
		put(f.name, strconv.FormatBool(*f.value != f.inverted))
	}
	for name, number := range s.numbers() {
		put(name, strconv.Itoa(*number))
	}
	for name, list := range s.lists() {
		var items []string
		for _, a := range *list {
			item := a.String()
			if covers(s.ForceDurable, a) {
				item += "?" + forceDurableOption
			}
			items = append(items, item)
		}
		if items != nil {
			put(name, "["+strings.Join(items, ", ")+"]")
		}
	}
	return text.String()
}

func escapeProperty(value string) string {
	var text strings.Builder
	for _, unit := range utf16.Encode([]rune(value)) {
		if unit <= ' ' || unit > '~' || unit == '\\' {
			fmt.Fprintf(&text, `\u%04x`, unit)
		} else {
			text.WriteByte(byte(unit))
		}
	}
	return text.String()
}

// parseSettings reads a greeting's properties.
func parseSettings(text string) (*settings, error) {
	values, err := javaprops.Parse(text)
	if err != nil {
		return nil, errors.New("they are not Java properties") // the cause may quote the password
	}
	s := &settings{
		Name: values["name"], User: values["userName"], Password: values["password"],
		AdvisoryTopics: values["destinationFilter"], Priority: new(defaultPriority),
	}
	for _, f := range s.flags() {
		if value, given := values[f.name]; given {
			*f.value = strings.EqualFold(value, "true") != f.inverted
		}
	}
	for name, number := range s.numbers() {
		value, given := values[name]
		if !given {
			continue
		}
		*number, err = strconv.Atoi(value)
		if err != nil {
			return nil, fmt.Errorf("%s is %.40q, and must be a number", name, value)
		}
	}
	for name, list := range s.lists() {
		for item := range strings.SplitSeq(strings.TrimSuffix(strings.TrimPrefix(values[name], "["), "]"), ",") {
			qualified, options, _ := strings.Cut(strings.TrimSpace(item), "?")
			if qualified == "" {
				continue
			}
			a := address.Parse(qualified, address.KindQueue)
			*list = append(*list, a)
			if strings.Contains(options, forceDurableOption) {
				s.ForceDurable = append(s.ForceDurable, a)
			}
		}
	}
	return newSettings(policy.NetworkConnector(*s))
}
