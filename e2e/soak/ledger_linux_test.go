package soak

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/petrel/petrel/jms"
)

var padding = strings.Repeat(" ", 6000)

// A ledger is what the clients know of each message. Goroutines may share it.
type ledger struct {
	mu   sync.Mutex
	last int
	// epoch rises as each restart begins and ends, so it is odd during one.
	epoch    int
	entries  map[string]*entry
	received map[string]int
	faults   []string
}

type entry struct {
	confirmed, received bool
	epoch               int
}

func newLedger() *ledger { return &ledger{entries: map[string]*entry{}, received: map[string]int{}} }

// draft makes a message that the broker must not deliver until it is offered.
func (l *ledger) draft(flow string) *jms.Message {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last++
	return jms.NewTextMessage(fmt.Sprintf("%s#%d%s", flow, l.last, padding))
}

func nameOf(m *jms.Message) string {
	text, _ := m.Body.Text() // a body that is not text has no name, which receive reports
	return strings.Clone(strings.TrimSuffix(text, padding))
}

// offer runs a send or a commit. If it fails, the messages may or may not arrive.
func (l *ledger) offer(send func() error, messages ...*jms.Message) error {
	entries := make([]entry, len(messages))
	l.mu.Lock()
	for i, m := range messages {
		l.entries[nameOf(m)] = &entries[i]
	}
	l.mu.Unlock()
	err := send()
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range entries {
		entries[i].confirmed = err == nil
	}
	return err
}

// receive allows a repeat only across a restart, which may lose an acknowledgement.
func (l *ledger) receive(flow string, m *jms.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	name := nameOf(m)
	e := l.entries[name]
	switch {
	case e == nil || !strings.HasPrefix(name, flow+"#"):
		l.faults = append(l.faults, fmt.Sprintf("%s received %.40q, which was never committed to it", flow, name))
		return
	case !e.received:
		l.received[flow]++
	case e.epoch == l.epoch && l.epoch%2 == 0:
		l.faults = append(l.faults, name+" came twice with no restart between")
	}
	e.received, e.epoch = true, l.epoch
}

func (l *ledger) currentEpoch() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epoch
}

// failed notes a client's error, unless a restart since its start explains it.
func (l *ledger) failed(client string, since int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if since == l.epoch && since%2 == 0 {
		l.faults = append(l.faults, fmt.Sprintf("%s failed with no restart: %v", client, err))
	}
}

func (l *ledger) restart(do func()) {
	advance := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.epoch++
	}
	advance()
	do()
	advance()
}

// outstanding lists the confirmed messages that nobody has received.
func (l *ledger) outstanding() (names []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for name, e := range l.entries {
		if e.confirmed && !e.received {
			names = append(names, name)
		}
	}
	return names
}

func (l *ledger) check(t *testing.T, flows []flow) {
	lost := l.outstanding()
	assert.Empty(t, lost[:min(len(lost), 20)], "%d confirmed messages were lost", len(lost))
	l.mu.Lock()
	defer l.mu.Unlock()
	t.Logf("%d messages over %d restarts: %v", len(l.entries), l.epoch/2, l.received)
	assert.Empty(t, l.faults[:min(len(l.faults), 20)], "%d faults", len(l.faults))
	for _, f := range flows {
		assert.Positive(t, l.received[f.name], "nothing passed through %s", f.name)
	}
}
