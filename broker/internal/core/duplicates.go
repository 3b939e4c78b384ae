package core

import (
	"container/list"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"sort"

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

const (
	producerSpace = "core-producer"
	// maxProducers is how many producers are remembered; the longest quiet goes first.
	maxProducers = 20_000
	// maxRuns is how many unbroken runs of sequences are remembered for each.
	maxRuns = 256
)

// producerWindows remembers which messages have been accepted from the clients
// that may resend. A window is stored in the batch of the messages that it covers.
type producerWindows struct {
	byConnection map[string]map[message.ProducerID]*window
	recent       list.List // of *window, latest first
	last         *window
	changed      []*window
}

// producerScope keeps each user's producers apart. A sender chooses its message
// ids, and could otherwise have another's future messages dropped as duplicates.
type producerScope struct {
	prefix string
	// The last connection id that was scoped, to spare an allocation.
	plain, scoped string
}

func scopeOf(who Identity) producerScope {
	if who == nil {
		return producerScope{}
	}
	sum := sha256.Sum256([]byte(who.Name()))
	prefix := fmt.Sprintf("%x/", sum[:16])
	return producerScope{prefix: prefix, scoped: prefix}
}

func (s *producerScope) of(id message.ID) message.ID {
	if s.plain != id.Producer.Connection {
		s.plain, s.scoped = id.Producer.Connection, s.prefix+id.Producer.Connection
	}
	id.Producer.Connection = s.scoped
	return id
}

type window struct {
	id message.ProducerID
	// runs holds the first and last sequence of each run, rising.
	runs            [][2]int64
	place           *list.Element
	stored, changed bool
}

func (p *producerWindows) find(id message.ProducerID) *window {
	if p.last == nil || p.last.id != id {
		if p.last = p.byConnection[id.Connection][id]; p.last != nil {
			p.recent.MoveToFront(p.last.place)
		}
	}
	return p.last
}

func (p *producerWindows) has(id message.ID) bool {
	w := p.find(id.Producer)
	if w == nil {
		return false
	}
	i := w.search(id.Sequence)
	return i < len(w.runs) && w.runs[i][0] <= id.Sequence
}

// search returns the first run that ends at or after seq.
func (w *window) search(seq int64) int {
	if n := len(w.runs); n == 0 || w.runs[n-1][1] < seq {
		return n
	}
	return sort.Search(len(w.runs), func(i int) bool { return w.runs[i][1] >= seq })
}

func (p *producerWindows) add(disk *pipeline, id message.ID, stored bool) {
	w := p.find(id.Producer)
	if w == nil {
		w = p.create(id.Producer)
		if p.recent.Len() > maxProducers {
			p.remove(disk, p.recent.Back().Value.(*window))
		}
	}
	w.add(id.Sequence)
	if stored && !w.changed {
		w.changed, w.stored = true, true
		p.changed = append(p.changed, w)
	}
}

func (w *window) add(seq int64) {
	i := w.search(seq)
	if i < len(w.runs) && w.runs[i][0] <= seq {
		return
	}
	extendsLeft, extendsRight := i > 0 && w.runs[i-1][1] == seq-1, i < len(w.runs) && w.runs[i][0] == seq+1
	switch {
	case extendsLeft && extendsRight:
		w.runs[i-1][1] = w.runs[i][1]
		w.runs = slices.Delete(w.runs, i, i+1)
	case extendsLeft:
		w.runs[i-1][1] = seq
	case extendsRight:
		w.runs[i][0] = seq
	default:
		w.runs = slices.Insert(w.runs, i, [2]int64{seq, seq})
	}
	if len(w.runs) > maxRuns {
		// Forgetting risks a duplicate, where closing the gap would risk a loss.
		w.runs = slices.Delete(w.runs, 0, 1)
	}
}

func (p *producerWindows) create(id message.ProducerID) *window {
	if p.byConnection == nil {
		p.byConnection = map[string]map[message.ProducerID]*window{}
	}
	if p.byConnection[id.Connection] == nil {
		p.byConnection[id.Connection] = map[message.ProducerID]*window{}
	}
	w := &window{id: id}
	w.place = p.recent.PushFront(w)
	p.byConnection[id.Connection][id] = w
	return w
}

func (p *producerWindows) remove(disk *pipeline, w *window) {
	p.recent.Remove(w.place)
	delete(p.byConnection[w.id.Connection], w.id)
	if len(p.byConnection[w.id.Connection]) == 0 {
		delete(p.byConnection, w.id.Connection)
	}
	p.last, w.changed = nil, false
	if w.stored {
		disk.stageValue(store.Value{Space: producerSpace, Name: w.id.String()})
	}
}

// forget drops the windows of a connection that has said goodbye.
func (p *producerWindows) forget(disk *pipeline, connection string) {
	for _, w := range p.byConnection[connection] {
		p.remove(disk, w)
	}
}

// stageChanged adds the changed windows to the batch that is about to leave.
func (p *producerWindows) stageChanged(disk *pipeline) {
	for _, w := range p.changed {
		if !w.changed {
			continue
		}
		w.changed = false
		data := make([]byte, 0, 32+len(w.id.Connection))
		data = append(binary.AppendVarint(data, int64(len(w.id.Connection))), w.id.Connection...)
		data = binary.AppendVarint(binary.AppendVarint(data, w.id.Session), w.id.Value)
		for _, run := range w.runs {
			data = binary.AppendVarint(binary.AppendVarint(data, run[0]), run[1])
		}
		disk.stageValue(store.Value{Space: producerSpace, Name: w.id.String(), Data: data})
	}
	p.changed = emptied(p.changed)
}

func (p *producerWindows) restore(name string, data []byte) error {
	r := message.Reader{Rest: data}
	w := p.create(message.ProducerID{Connection: r.Text(""), Session: r.Number(), Value: r.Number()})
	w.stored = true
	for len(r.Rest) > 0 && !r.Short {
		w.runs = append(w.runs, [2]int64{r.Number(), r.Number()})
	}
	if r.Short {
		return fmt.Errorf("the stored window of producer %q is cut short", name)
	}
	return nil
}
