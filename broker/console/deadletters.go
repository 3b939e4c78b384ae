package console

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
)

// groupedPerQueue bounds the reading that one look at the dead letters does.
const groupedPerQueue = 50_000

// DeadLetters are the messages in one queue that came from one destination for one cause.
type DeadLetters struct {
	Queue  address.Address `json:"queue"`
	Origin address.Address `json:"origin,omitzero"`
	// Cause is theirs, with # for each id and time.
	Cause string `json:"cause"`
	Count int    `json:"count"`
	// Partial says that only the start of a long queue was counted.
	Partial bool `json:"partial,omitempty"`
	// Latest is when the newest was sent, in Unix ms, and Example is the oldest's id.
	Latest  int64  `json:"latest"`
	Example string `json:"example"`
	// ExampleRef is the oldest's too. With UpTo, a [Selection] takes no more than were counted.
	ExampleRef Ref `json:"exampleRef"`
	UpTo       Ref `json:"upTo"`
	// CanManage and CanRetry say what the user who asked may do with them.
	CanManage bool `json:"canManage"`
	CanRetry  bool `json:"canRetry"`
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
		if d.Messages == 0 || !r.holdsDeadLetters(d) || !r.readsMessagesOf(d) {
			continue
		}
		found, err := r.groupsIn(d)
		if err != nil && !errors.Is(err, broker.ErrNoDestination) { // it may have been removed since
			return err
		}
		groups = append(groups, found...)
	}
	groups = slices.DeleteFunc(groups, func(g *DeadLetters) bool { return !r.matches(g.Cause, g.Origin.Name, g.Queue.Name) })
	slices.SortStableFunc(groups, func(a, b *DeadLetters) int { return cmp.Compare(b.Count, a.Count) })
	return replyPage(r, groups)
}

func (r *request) groupsIn(d broker.DestinationStats) (groups []*DeadLetters, err error) {
	known, newest := map[DeadLetters]*DeadLetters{}, map[*DeadLetters]uint64{}
	for m, err := range r.admin.Browse(broker.Selection{Queue: d.Address, Limit: groupedPerQueue}) {
		if err := errors.Join(err, r.Context().Err()); err != nil {
			return nil, err
		}
		key := DeadLetters{Queue: d.Address, Origin: m.OriginalDestination, Cause: causeOf(m.Message)}
		group := known[key]
		if group == nil {
			group = new(key)
			group.Partial, group.Example, group.ExampleRef = d.Messages > groupedPerQueue, m.ID.String(), r.refOf(m.Seq)
			group.CanManage, group.CanRetry = r.manages(d.Address), r.mayRetry(d.Address, key.Origin)
			known[key], groups = group, append(groups, group)
		}
		group.Count++
		group.Latest, newest[group] = max(group.Latest, m.Timestamp), max(newest[group], m.Seq)
	}
	for group, seq := range newest {
		group.UpTo = r.refOf(seq)
	}
	return groups, nil
}

func (u user) mayRetry(queue, origin address.Address) bool {
	return !origin.IsZero() && u.manages(queue) && u.may(write, origin)
}
