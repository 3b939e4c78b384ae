package migrate

import (
	"maps"
	"slices"
)

const queueKind, subscriptionKind, scheduledKind, transactionKind = "queue", "subscription", "scheduled", "transaction"

// Report is the outcome of a run.
type Report struct {
	// Total is the messages of queues and subscriptions.
	Total int     `json:"total"`
	Jobs  int     `json:"jobs"`
	Moved []Moved `json:"moved"`
	// Subscriptions are named CLIENT:NAME, and Scheduled is the jobs by destination.
	Subscriptions []Count  `json:"subscriptions"`
	Scheduled     []Count  `json:"scheduled"`
	Left          []Left   `json:"notMoved"`
	Notes         []string `json:"notes,omitempty"`
}

// Moved is how much of a queue this run has moved.
type Moved struct {
	Queue    string `json:"queue"`
	Messages int    `json:"messages"`
}

// Count is how much of anything this run has moved.
type Count struct {
	Name     string `json:"name"`
	Messages int    `json:"messages"`
}

// Left is something that stays at the source.
type Left struct {
	// Kind is queue, scheduled, subscription or transaction.
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// tally gathers a Report.
type tally struct {
	// moved is by kind and name.
	moved map[string]map[string]int
	left  []Left
	notes []string
}

func (t *tally) add(kind, name string, messages int) Count {
	if t.moved == nil {
		t.moved = map[string]map[string]int{queueKind: {}, subscriptionKind: {}, scheduledKind: {}}
	}
	t.moved[kind][name] += messages
	return Count{name, t.moved[kind][name]}
}

func (t *tally) leave(kind, name, reason string) { t.left = append(t.left, Left{kind, name, reason}) }

// forgetLeft precedes another try.
func (t *tally) forgetLeft(kinds ...string) {
	t.left = slices.DeleteFunc(t.left, func(l Left) bool { return slices.Contains(kinds, l.Kind) })
}

func (t *tally) report() Report {
	counts := func(kind string, total *int) []Count {
		all := []Count{}
		for _, name := range slices.Sorted(maps.Keys(t.moved[kind])) {
			all = append(all, Count{name, t.moved[kind][name]})
			*total += t.moved[kind][name]
		}
		return all
	}
	r := Report{Moved: []Moved{}, Left: append([]Left{}, t.left...), Notes: t.notes}
	for _, c := range counts(queueKind, &r.Total) {
		r.Moved = append(r.Moved, Moved{c.Name, c.Messages})
	}
	r.Subscriptions = counts(subscriptionKind, &r.Total)
	r.Scheduled = counts(scheduledKind, &r.Jobs)
	return r
}
