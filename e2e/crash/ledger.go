package crash

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// A ledger is what the clients know of each message. Goroutines may share it.
type ledger struct {
	mu      sync.Mutex
	entries map[string]*entry
	// units are the messages that were offered together, to be kept all or none.
	units                 [][]*entry
	uncommitted, repeated []string

	countdown int
	reached   chan struct{}
	// progressed, if set, is called whenever messages are consumed.
	progressed func()
}

type entry struct {
	name      string
	confirmed bool
	// taken says that a consumer asked to commit it, and gone that the broker agreed.
	taken, gone bool
}

func newLedger() *ledger { return &ledger{entries: map[string]*entry{}} }

// after returns a channel that is closed when n more messages are confirmed.
func (l *ledger) after(n int) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.countdown, l.reached = n, make(chan struct{})
	return l.reached
}

// whileProgressing returns a context that ends once nothing has been consumed for
// so long. How long a whole backlog takes depends on the machine.
func (l *ledger) whileProgressing(parent context.Context, patience time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	stalled := time.AfterFunc(patience, func() { cancel(fmt.Errorf("nothing was consumed for %s", patience)) })
	l.mu.Lock()
	defer l.mu.Unlock()
	l.progressed = func() { stalled.Reset(patience) }
	return ctx, func() { stalled.Stop(); cancel(nil) }
}

// offered comes just before a send or commit, from when the broker may keep the messages.
func (l *ledger) offered(names ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var unit []*entry
	for _, name := range names {
		l.entries[name] = &entry{name: name}
		unit = append(unit, l.entries[name])
	}
	l.units = append(l.units, unit)
}

func (l *ledger) confirmed(names ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range names {
		l.entries[name].confirmed = true
		l.countdown--
		if l.countdown == 0 {
			close(l.reached)
		}
	}
}

func (l *ledger) delivered(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.entries[name] == nil {
		l.uncommitted = append(l.uncommitted, name)
	}
}

// consumed follows a consumer's commit, which is in doubt unless it is certain.
func (l *ledger) consumed(names []string, certain bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.progressed != nil {
		l.progressed()
	}
	for _, name := range names {
		if e := l.entries[name]; e != nil {
			if e.gone {
				l.repeated = append(l.repeated, name)
			}
			e.taken, e.gone = true, e.gone || certain
		}
	}
}

func (l *ledger) check(t *testing.T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var lost, torn []string
	confirmed := 0
	for _, unit := range l.units {
		for _, e := range unit {
			if e.confirmed {
				confirmed++
			}
			if e.confirmed && !e.taken {
				lost = append(lost, e.name)
			}
			if e.taken != unit[0].taken {
				torn = append(torn, e.name)
			}
		}
	}
	t.Logf("%d messages were offered, and %d confirmed", len(l.entries), confirmed)
	assert.Empty(t, lost, "confirmed and then lost")
	assert.Empty(t, l.uncommitted, "delivered though never committed")
	assert.Empty(t, torn, "kept without the rest of its transaction, or the reverse")
	assert.Empty(t, l.repeated, "delivered again after a committed acknowledgement")
}
