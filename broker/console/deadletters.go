package console

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"unicode"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/policy"
)

const (
	// groupedPerQueue bounds the reading that one look at the dead letters does.
	groupedPerQueue = 50_000
	maxCauseLength  = 200
	noCause         = "No cause was recorded"
)

// DeadLetters are the messages in one queue that came from one destination for one cause.
type DeadLetters struct {
	Queue  address.Address `json:"queue"`
	Origin address.Address `json:"origin,omitzero"`
	// Cause is the gist of theirs, with # for each number or id.
	Cause string `json:"cause"`
	Count int    `json:"count"`
	// Partial says that only the start of a long queue was counted.
	Partial bool `json:"partial,omitempty"`
	// Latest is when the newest was sent, in Unix ms, and Example is the oldest's id.
	Latest  int64  `json:"latest"`
	Example string `json:"example"`
}

// causeOf takes out of a cause what would differ between two messages that failed alike.
func causeOf(m *broker.Message) string {
	cause, _ := m.Property(core.CauseProperty).(string)
	// ActiveMQ's clients put their whole redelivery policy before the application's error.
	if _, inner, found := strings.Cut(cause, ", cause:"); found && inner != "null" {
		cause = inner
	} else {
		cause, _, _ = strings.Cut(cause, ":RedeliveryPolicy {")
	}
	cause, _, _ = strings.Cut(strings.TrimPrefix(cause, "java.lang.Throwable: "), "\n")
	words := strings.Fields(strings.ToValidUTF8(cause[:min(len(cause), maxCauseLength)], ""))
	for i, word := range words {
		if strings.ContainsFunc(word, unicode.IsDigit) {
			words[i] = strings.Replace(word, strings.Trim(word, `"'(),.:;`), "#", 1)
		}
	}
	return cmp.Or(strings.Join(words, " "), noCause)
}

// holdsDeadLetters also goes by the name, since a queue that was migrated, or
// filled by an earlier version, has no mark.
func (r *request) holdsDeadLetters(d broker.DestinationStats) bool {
	return d.DeadLetters || isDeadLetterQueue(d.Address, r.settings.Policies)
}

func isDeadLetterQueue(queue address.Address, policies []policy.Destination) bool {
	named := func(prefix, suffix string) bool {
		// A queue for each subscriber has the subscriber's name after the suffix.
		return prefix+suffix != "" && strings.HasPrefix(queue.Name, prefix) && strings.Contains(queue.Name, suffix)
	}
	return queue.IsQueue() && (named(policy.DefaultDeadLetterQueue, "") || slices.ContainsFunc(policies, func(p policy.Destination) bool {
		own := p.DeadLetter.Individual
		return p.DeadLetter.Shared == queue || own != nil && (named(own.QueuePrefix, own.QueueSuffix) || named(own.TopicPrefix, own.TopicSuffix))
	}))
}

// deadLetters lists the groups, largest first.
func deadLetters(r *request) error {
	var groups []*DeadLetters
	for _, d := range r.admin.Destinations() {
		if d.Messages == 0 || !r.holdsDeadLetters(d) || !r.sees(d.Address) {
			continue
		}
		known := map[DeadLetters]*DeadLetters{}
		for m, err := range r.admin.Browse(broker.Selection{Queue: d.Address, Limit: groupedPerQueue}) {
			if err := errors.Join(err, r.Context().Err()); err != nil {
				return err
			}
			key := DeadLetters{Queue: d.Address, Origin: m.OriginalDestination, Cause: causeOf(m.Message)}
			group := known[key]
			if group == nil {
				group = new(key)
				group.Partial, group.Example = d.Messages > groupedPerQueue, m.ID.String()
				known[key], groups = group, append(groups, group)
			}
			group.Count++
			group.Latest = max(group.Latest, m.Timestamp)
		}
	}
	groups = slices.DeleteFunc(groups, func(g *DeadLetters) bool { return !r.matches(g.Cause, g.Origin.Name, g.Queue.Name) })
	slices.SortStableFunc(groups, func(a, b *DeadLetters) int { return cmp.Compare(b.Count, a.Count) })
	return replyPage(r, groups)
}
