// Package dedup remembers which messages the broker has accepted, so that it can
// drop those that a client sends again. Its caller does the locking.
package dedup

import (
	"container/list"
	"encoding/binary"
	"fmt"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

const (
	// Space is where windows are stored.
	Space = "core-producer"
	// maxProducers is how many producers are remembered; the longest quiet goes first.
	maxProducers = 20_000

	// What a window, one of its runs and a connection's map of windows take in memory.
	windowMemory, runMemory, connectionMemory = 176, 16, 448
)

// Windows has a window of accepted sequence numbers for each producer that may
// resend. A window is stored in the batch of the messages that it covers.
type Windows struct {
	ledger *memory.Ledger
	// stage puts a value in the batch that is being gathered, or deletes it if its Data is nil.
	stage func(store.Value)

	byConnection map[string]map[message.ProducerID]*window
	recent       list.List // of *window, latest first
	last         *window
	changed      []*window
}

type window struct {
	id              message.ProducerID
	runs            runs
	place           *list.Element
	stored, changed bool
}

func (w *window) memory() int64 { return int64(windowMemory + runMemory*cap(w.runs)) }

// NewWindows returns an empty set of windows, which stores itself through stage.
func NewWindows(ledger *memory.Ledger, stage func(store.Value)) *Windows {
	return &Windows{ledger: ledger, stage: stage, byConnection: map[string]map[message.ProducerID]*window{}}
}

func (ws *Windows) find(id message.ProducerID) *window {
	if ws.last != nil && ws.last.id == id {
		return ws.last
	}
	ws.last = ws.byConnection[id.Connection][id]
	if ws.last != nil {
		ws.recent.MoveToFront(ws.last.place)
	}
	return ws.last
}

// Has reports whether a message has been accepted before.
func (ws *Windows) Has(id message.ID) bool {
	w := ws.find(id.Producer)
	return w != nil && w.runs.has(id.Sequence)
}

// Add records that a message is accepted. If the message is stored, so is that fact.
func (ws *Windows) Add(id message.ID, stored bool) { ws.add(id, stored, maxRuns) }

// AddForwarded is Add for a network link, which carries only some of a producer's messages.
func (ws *Windows) AddForwarded(id message.ID, stored bool) { ws.add(id, stored, maxForwardedRuns) }

func (ws *Windows) add(id message.ID, stored bool, limit int) {
	w := ws.find(id.Producer)
	if w == nil {
		w = ws.create(id.Producer, nil)
		if ws.recent.Len() > maxProducers {
			ws.remove(ws.recent.Back().Value.(*window))
		}
	}
	before := w.memory()
	w.runs = w.runs.with(id.Sequence, limit)
	ws.ledger.Charge(memory.Duplicates, w.memory()-before)
	if stored && !w.changed {
		w.changed, w.stored = true, true
		ws.changed = append(ws.changed, w)
	}
}

func (ws *Windows) create(id message.ProducerID, accepted runs) *window {
	if ws.byConnection[id.Connection] == nil {
		ws.byConnection[id.Connection] = map[message.ProducerID]*window{}
		ws.ledger.Charge(memory.Duplicates, int64(connectionMemory+len(id.Connection)))
	}
	w := &window{id: id, runs: accepted}
	w.place = ws.recent.PushFront(w)
	ws.byConnection[id.Connection][id] = w
	ws.ledger.Charge(memory.Duplicates, w.memory())
	return w
}

func (ws *Windows) remove(w *window) {
	connection := w.id.Connection
	ws.recent.Remove(w.place)
	delete(ws.byConnection[connection], w.id)
	ws.ledger.Release(memory.Duplicates, w.memory())
	if len(ws.byConnection[connection]) == 0 {
		delete(ws.byConnection, connection)
		ws.ledger.Release(memory.Duplicates, int64(connectionMemory+len(connection)))
	}
	ws.last, w.changed = nil, false
	if w.stored {
		ws.stage(store.Value{Space: Space, Name: w.id.String()})
	}
}

// Forget drops the windows of a connection that has said goodbye.
func (ws *Windows) Forget(scope *Scope, connection string) {
	for _, w := range ws.byConnection[scope.prefix+connection] {
		ws.remove(w)
	}
}

// StageChanged adds the changed windows to the batch that is about to leave.
func (ws *Windows) StageChanged() {
	for _, w := range ws.changed {
		if w.changed {
			w.changed = false
			ws.stage(store.Value{Space: Space, Name: w.id.String(), Data: w.record()})
		}
	}
	clear(ws.changed)
	ws.changed = ws.changed[:0]
}

func (w *window) record() []byte {
	data := make([]byte, 0, 32+len(w.id.Connection))
	data = append(binary.AppendVarint(data, int64(len(w.id.Connection))), w.id.Connection...)
	data = binary.AppendVarint(binary.AppendVarint(data, w.id.Session), w.id.Value)
	for _, r := range w.runs {
		data = binary.AppendVarint(binary.AppendVarint(data, r.first), r.last)
	}
	return data
}

// Restore takes back one value of Space.
func (ws *Windows) Restore(name string, data []byte) error {
	r := message.Reader{Rest: data}
	id := message.ProducerID{Connection: r.Text(""), Session: r.Number(), Value: r.Number()}
	var accepted runs
	for len(r.Rest) > 0 && !r.Short {
		accepted = append(accepted, run{r.Number(), r.Number()})
	}
	if r.Short {
		return fmt.Errorf("the stored window of producer %q is cut short", name)
	}
	ws.create(id, accepted).stored = true
	return nil
}

// Memory adds up what the windows should have charged.
func (ws *Windows) Memory() (bytes int64) {
	for connection, windows := range ws.byConnection {
		bytes += int64(connectionMemory + len(connection))
		for _, w := range windows {
			bytes += w.memory()
		}
	}
	return bytes
}
