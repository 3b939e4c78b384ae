package cluster

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// call is a send, or a consumer's commit, as its client saw it. Start and End
// are places in the order of all events.
type call struct {
	Node       string   `json:"node"`
	Connection int      `json:"connection"`
	Sent       string   `json:"sent,omitempty"`
	Received   []string `json:"received,omitempty"`
	Start      int      `json:"start"`
	End        int      `json:"end"`
	// Confirmed is false for a call whose outcome is unknown.
	Confirmed bool `json:"confirmed"`
}

// history is every call of every client. Goroutines may share it.
type history struct {
	mu    sync.Mutex
	clock int
	sends int
	calls []call
}

func (h *history) now() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.clock++
	return h.clock
}

func (h *history) record(c call, do func() error) error {
	c.Start = h.now()
	err := do()
	c.End, c.Confirmed = h.now(), err == nil
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls = append(h.calls, c)
	if c.Confirmed && c.Sent != "" {
		h.sends++
	}
	return err
}

func (h *history) confirmedSends() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.sends
}

// violations checks some calls against the messages that were left at the end.
func violations(calls []call, left []string) (found []string) {
	sent, taken, certain := map[string]bool{}, map[string]bool{}, map[string]int{}
	for _, c := range slices.Concat(calls, []call{{Received: left, Confirmed: true}}) {
		if c.Sent != "" {
			sent[c.Sent] = c.Confirmed
		}
		for _, name := range c.Received {
			taken[name] = true
			if c.Confirmed {
				certain[name]++
			}
		}
	}
	for name, confirmed := range sent {
		if confirmed && !taken[name] {
			found = append(found, "lost "+name)
		}
	}
	for name := range taken {
		if _, offered := sent[name]; !offered {
			found = append(found, "invented "+name)
		} else if certain[name] > 1 {
			found = append(found, "doubled "+name)
		}
	}
	slices.Sort(found)
	return append(found, rivalMasters(calls)...)
}

// rivalMasters relies on a connection ending with its master's term. If one had
// a call confirmed, then another node took and confirmed one, and then the first
// connection began a call that was confirmed too, both nodes were confirming.
func rivalMasters(calls []call) (found []string) {
	calls = slices.DeleteFunc(slices.Clone(calls), func(c call) bool { return !c.Confirmed })
	slices.SortFunc(calls, func(a, b call) int { return a.Start - b.Start })
	first, last := map[int]call{}, map[int]call{}
	for _, c := range calls {
		if _, seen := first[c.Connection]; !seen {
			first[c.Connection] = c
		}
		last[c.Connection] = c
	}
	for _, connection := range slices.Sorted(maps.Keys(first)) {
		from, to := first[connection], last[connection]
		i, _ := slices.BinarySearchFunc(calls, from.End, func(c call, at int) int { return c.Start - at })
		for ; i < len(calls) && calls[i].Start < to.Start; i++ {
			if c := calls[i]; c.Node != from.Node && c.End < to.Start {
				found = append(found, fmt.Sprintf("%s confirmed while %s was master", c.Node, from.Node))
				break
			}
		}
	}
	return found
}

func TestCheckerFindsEachKindOfViolation(t *testing.T) {
	sent := func(node, name string, start, end int) call {
		return call{Node: node, Connection: int(node[0]), Sent: name, Start: start, End: end, Confirmed: true}
	}
	one := sent("a", "1", 1, 2)
	require.Empty(t, violations([]call{one, {Sent: "in doubt"}}, []string{"1"}))
	require.Equal(t, []string{"lost 1"}, violations([]call{one}, nil))
	require.Equal(t, []string{"invented 2"}, violations([]call{one}, []string{"1", "2"}))
	require.Equal(t, []string{"doubled 1"}, violations([]call{one, {Received: []string{"1"}, Confirmed: true}}, []string{"1"}))
	require.Equal(t, []string{"b confirmed while a was master"}, rivalMasters([]call{one, sent("b", "2", 3, 4), sent("a", "3", 5, 6)}))
	require.Empty(t, rivalMasters([]call{one, sent("a", "2", 3, 6), sent("b", "3", 4, 5)}), "a late answer to an earlier call")
}
