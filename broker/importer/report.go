package importer

import (
	"cmp"
	"maps"
	"slices"

	"github.com/petrel/petrel/broker/internal/protocol/openwire"
)

// Report is what an import has read.
type Report struct {
	// Sources is the stores.
	Sources      []string `json:"sources"`
	Destinations []Count  `json:"destinations"`
	// Messages counts a message once, however many subscriptions hold it.
	Messages      int64 `json:"messages"`
	Subscriptions int   `json:"subscriptions"`
	Jobs          int64 `json:"jobs"`
	Prepared      int   `json:"preparedTransactions"`
	// Left is what Petrel cannot take.
	Left  []Count  `json:"notImported"`
	Notes []string `json:"notes,omitempty"`
}

// Count is the messages of a queue or a subscription, or those that are scheduled or prepared for a destination.
type Count struct {
	// Kind is queue, subscription, scheduled or prepared.
	Kind     string `json:"kind"`
	Name     string `json:"name"`
	Messages int64  `json:"messages"`
	// Reason says why they were left.
	Reason string `json:"reason,omitempty"`
}

var kinds = []string{queueKind, subscriptionKind, scheduledKind, preparedKind}

const queueKind, subscriptionKind, scheduledKind, preparedKind = "queue", "subscription", "scheduled", "prepared"

// counts is keyed by a Count with no messages.
type counts map[Count]*Count

// of returns the count of what was imported or, with a refusal, left.
func (c counts) of(kind, name string, refusal error) *Count {
	key := Count{Kind: kind, Name: name}
	if refusal != nil {
		key.Reason = refusal.Error()
	}
	if c[key] == nil {
		c[key] = new(key)
	}
	return c[key]
}

func (c counts) split() (imported, left []Count) {
	imported, left = []Count{}, []Count{}
	order := func(a, b *Count) int {
		return cmp.Or(slices.Index(kinds, a.Kind)-slices.Index(kinds, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Reason, b.Reason))
	}
	for _, count := range slices.SortedFunc(maps.Values(c), order) {
		switch {
		case count.Reason == "":
			imported = append(imported, *count)
		// ActiveMQ stores an empty queue for each wildcard that a consumer has used.
		case count.Messages == 0 && (count.Kind == queueKind || count.Reason == openwire.ErrLinkSubscription.Error()):
		default:
			left = append(left, *count)
		}
	}
	return imported, left
}
