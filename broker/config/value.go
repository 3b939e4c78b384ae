package config

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/javaprops"
	"github.com/petrel/petrel/internal/uri"
)

// single returns the one text of a property as it is written, and its report.
func (n *node) single(name string) (string, *Setting) {
	found := n.take(name)
	if found == nil {
		return "", nil
	}
	for _, again := range found[1:] {
		n.settingOf(again).refuse("it is given twice")
	}
	p, setting := found[0], n.settingOf(found[0])
	if len(p.texts) > 1 || p.elements != nil {
		setting.refuse("it must be one plain value")
		return "", nil
	}
	return strings.Join(p.texts, ""), setting
}

// text returns a property with its placeholders filled, or "" if it is absent
// or has been refused. The other readers return their fallback for that.
func (n *node) text(name string) string {
	raw, setting := n.single(name)
	if setting == nil {
		return ""
	}
	value, err := n.loader.values.expand(raw)
	setting.refuseFor(err)
	setting.Value = value
	if strings.Contains(value, "://") && name != "physicalName" {
		setting.Value = uri.Redact(value)
	}
	return value
}

// secret is text for a value that must not be shown.
func (n *node) secret(name string) string {
	raw, setting := n.single(name)
	if setting == nil {
		return ""
	}
	value, err := n.loader.values.expandSecret(raw)
	setting.refuseFor(err)
	return value
}

// required is text for a property without which the node means nothing.
func (n *node) required(name string) string {
	value := n.text(name)
	if value == "" && n.about(name).Status != Refused {
		n.refuse("it needs a %s", name)
	}
	return value
}

// list returns the items of a list, each of which may hold several between commas.
func (n *node) list(name string) (items []string) {
	for _, p := range n.take(name) {
		setting := n.settingOf(p)
		if p.elements != nil {
			setting.refuse("it must be plain values")
		}
		for _, raw := range p.texts {
			value, err := n.loader.values.expand(raw)
			setting.refuseFor(err)
			items = append(items, javaprops.List(value)...)
		}
		setting.Value = strings.Join(items, ",")
	}
	return items
}

// flag takes the words that Spring does.
func (n *node) flag(name string, fallback bool) bool {
	switch strings.ToLower(n.text(name)) {
	case "true", "yes", "on", "1":
		return true
	case "false", "no", "off", "0":
		return false
	case "":
	default:
		n.about(name).refuse("it must be true or false")
	}
	return fallback
}

func (n *node) number(name string, fallback, least, most int64) int64 {
	text := n.text(name)
	if text == "" {
		return fallback
	}
	value, err := strconv.ParseInt(text, 10, 64)
	if err != nil || value < least || value > most {
		n.about(name).refuse("it must be a whole number from %d to %d", least, most)
		return fallback
	}
	return value
}

// count reads a number that cannot be negative.
func (n *node) count(name string, fallback int) int {
	return int(n.number(name, int64(fallback), 0, math.MaxInt32))
}

// limit reads a count for which -1 means none.
func (n *node) limit(name string, fallback int) int {
	return int(n.number(name, int64(fallback), -1, math.MaxInt32))
}

func (n *node) factor(name string, fallback float64) float64 {
	text := n.text(name)
	if text == "" {
		return fallback
	}
	value, err := strconv.ParseFloat(text, 64)
	if err != nil || !(value >= 0 && value <= math.MaxInt32) {
		n.about(name).refuse("it must be a number that is not negative")
		return fallback
	}
	return value
}

// longest stands for Java's Long.MAX_VALUE and the like, with room to add a date to it.
const longest = 100 * 365 * 24 * time.Hour

// duration reads milliseconds, or a time such as 4s. ActiveMQ's -1 for "never" gives 0.
func (n *node) duration(name string, fallback time.Duration) time.Duration {
	text := n.text(name)
	if text == "" {
		return fallback
	}
	if millis, err := strconv.ParseInt(text, 10, 64); err == nil && millis >= -1 {
		return time.Duration(min(max(millis, 0), longest.Milliseconds())) * time.Millisecond
	}
	value, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
	if err != nil || value < 0 {
		n.about(name).refuse("it must be milliseconds, or a time such as 4s")
		return fallback
	}
	return min(value, longest)
}

// largest stands for "no limit", with room to add to it.
const largest = 1 << 60

var sizeText = regexp.MustCompile(`^(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?$`)

// size reads bytes. As in ActiveMQ, a kb is 1024.
func (n *node) size(name string, fallback int64) int64 {
	text := n.text(name)
	if text == "" {
		return fallback
	}
	match := sizeText.FindStringSubmatch(strings.ToLower(text))
	if match == nil {
		n.about(name).refuse("it must be a size such as 1048576, 32mb or 100 gb")
		return fallback
	}
	value, _ := strconv.ParseFloat(match[1], 64) // too large gives infinity
	if unit := match[2]; unit != "" {
		value = math.Ldexp(value, 10*(1+strings.Index("kmgt", unit)))
	}
	return int64(min(value, largest))
}

// directory reads a path. A relative one starts at the working directory, as in ActiveMQ.
func (n *node) directory(name string) string { return filePath(n.text(name)) }

// resource reads the name of a file that must be found.
func (n *node) resource(name string) string { return n.loader.values.find(n.text(name)) }

// destination reads a <queue> or a <topic>.
func (n *node) destination() address.Address {
	if !n.is("queue", "topic") {
		return address.Address{}
	}
	kind, property := address.KindQueue, "physicalName"
	if n.kind == "topic" {
		kind = address.KindTopic
	}
	for _, other := range []string{"name", "constructor-arg"} {
		if n.has(other) && !n.has(property) {
			property = other
		}
	}
	n.pass(NotNeeded, "physicalName names it", strings.Replace("name", property, "", 1))
	name, options, _ := strings.Cut(n.required(property), "?")
	if options != "" {
		n.about(property).mark(Applied, "the options after ? are for clients, and are dropped")
	}
	if name == "" {
		return address.Address{}
	}
	return address.Parse(name, kind)
}

// pattern reads which destinations an entry is for. It is zero if none is named.
func (n *node) pattern() address.Address {
	var named []address.Address
	if name := n.text("queue"); name != "" {
		named = append(named, address.Queue(name))
	}
	if name := n.text("topic"); name != "" {
		named = append(named, address.Topic(name))
	}
	if n.flag("tempQueue", false) {
		named = append(named, address.Address{Kind: address.KindTempQueue, Name: ">"})
	}
	if n.flag("tempTopic", false) {
		named = append(named, address.Address{Kind: address.KindTempTopic, Name: ">"})
	}
	if destination := n.object("destination"); destination != nil {
		named = append(named, destination.destination())
	}
	if len(named) == 0 {
		return address.Address{}
	}
	if len(named) > 1 {
		n.refuse("an entry is for a queue or for a topic; write one for each")
	}
	return named[0]
}

// requiredPattern is pattern for an entry that needs one.
func (n *node) requiredPattern() (address.Address, bool) {
	match := n.pattern()
	if match.IsZero() && n.about("queue").Status != Refused && n.about("topic").Status != Refused {
		n.refuse("it needs a queue or a topic")
	}
	return match, !match.IsZero()
}
