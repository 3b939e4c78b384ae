package kahadb

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	"github.com/petrel/petrel/broker/importer/internal/source"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// localFormat marks a local transaction that mKahaDB has made an XA one, to commit it in several stores.
const localFormat = 61616

// store is one KahaDB, without the messages themselves.
type store struct {
	journal      *journal
	decoder      source.Decoder
	destinations map[wire.Destination]*destination
	// open and prepared are the transactions that have not ended.
	open, prepared map[wire.TransactionID][]operation
	// indexed says that the index has had the record that is being replayed, which then only rebuilds those transactions.
	// ActiveMQ applies it again, and so can drop the backlog of a subscription that was deleted and made anew.
	indexed bool
	notes   []string
}

// operation adds, updates or removes a message.
type operation struct {
	kind        byte
	destination wire.Destination
	id          digest
	subscriber  string
	at          location
	firstFile   int32
}

// Read recovers a KahaDB. In an mKahaDB, decided is the result of [Decided].
func Read(ctx context.Context, folder Folder, decided map[wire.TransactionID]bool) (*source.Contents, error) {
	j, err := openJournal(folder)
	if err != nil {
		return nil, err
	}
	defer j.close()
	s := &store{
		journal: j, destinations: map[wire.Destination]*destination{},
		open: map[wire.TransactionID][]operation{}, prepared: map[wire.TransactionID][]operation{},
	}
	from, err := s.readIndex()
	if err != nil {
		return nil, err
	}
	result, err := j.replay(ctx, cmp.Or(from.firstOpen, from.lastUpdate), func(c *command, at location, firstFile int32) error {
		s.indexed = at.compare(from.lastUpdate) <= 0
		return s.apply(c, at, firstFile)
	})
	if err != nil {
		return nil, err
	}
	s.indexed = false
	for id := range s.prepared {
		if decided != nil && id.FormatID == localFormat {
			s.end(id, decided[id])
		}
	}
	s.notes = append(s.notes, result.notes...)
	for _, d := range s.destinations {
		d.byID = nil
		d.forgetUnwritten(from.lastUpdate, result.end)
	}
	maps.DeleteFunc(s.destinations, func(name wire.Destination, _ *destination) bool { return isTemporary(name) })
	return s.contents(), nil
}

// forgetUnwritten drops the messages that reached the index after its checkpoint, but never
// the journal. Their sends were not confirmed.
func (d *destination) forgetUnwritten(checkpoint, end location) {
	for i := range d.entries {
		if e := &d.entries[i]; e.at.file == end.file && e.at.offset >= end.offset && e.at.compare(checkpoint) > 0 {
			e.holders = 0
		}
	}
}

func isTemporary(d wire.Destination) bool {
	return d.Kind == wire.CodeTempQueue || d.Kind == wire.CodeTempTopic
}

func (s *store) noteMissingIndex(name string) {
	if len(s.journal.files) > 0 {
		s.notes = append(s.notes, missingIndex(s.journal.pathOf(name)))
	}
}

func missingIndex(path string) string {
	return fmt.Sprintf("there is no %s, so the whole journal was replayed; as in ActiveMQ, that may bring back what was deleted", path)
}

func (s *store) destination(name wire.Destination) *destination {
	d := s.destinations[name]
	if d == nil {
		d = &destination{name: name, subscriptions: map[string]*subscription{}}
		s.destinations[name] = d
	}
	return d
}

func (s *store) apply(c *command, at location, firstFile int32) error {
	switch c.kind {
	case addMessage, updateMessage, removeMessage:
		return s.applyToMessage(c, at, firstFile)
	case prepare, commit, rollback:
		id, err := c.transaction()
		if operations := s.open[id]; c.kind == prepare && operations != nil {
			s.prepared[id] = operations
			delete(s.open, id)
		} else if c.kind != prepare {
			s.end(id, c.kind == commit)
		}
		return err
	case removeDestination:
		name, err := parseDestination(c.bytes[subjectDestination])
		if !s.indexed {
			delete(s.destinations, name)
		}
		return err
	case subscribe:
		if !s.indexed {
			return s.applyToSubscription(c, at)
		}
	}
	return nil
}

func (s *store) applyToMessage(c *command, at location, firstFile int32) error {
	name, nameErr := parseDestination(c.bytes[messageDestination])
	tx, err := c.transaction()
	if err := cmp.Or(nameErr, err); err != nil {
		return err
	}
	op := operation{kind: c.kind, destination: name, id: digestOf(c.bytes[messageID]), at: at, firstFile: firstFile}
	if c.kind == removeMessage {
		op.subscriber = string(c.bytes[removeSubscriber])
	} else if !s.indexed || s.destinations[name] != nil {
		op.destination = s.destination(name).name // a long transaction then shares one copy of the name
	}
	if tx.Kind == 0 || c.kind == updateMessage {
		s.execute(op)
	} else {
		s.open[tx] = append(s.open[tx], op)
	}
	return nil
}

func (s *store) execute(op operation) {
	d := s.destinations[op.destination]
	switch {
	case s.indexed:
	case d == nil: // it was removed before the commit
	case op.kind == addMessage:
		d.add(op.id, op.at)
	case op.kind == updateMessage:
		d.update(op.id, op.at)
	default:
		d.remove(op.id, op.subscriber, op.firstFile)
	}
}

func (s *store) end(id wire.TransactionID, committed bool) {
	from := s.open
	if from[id] == nil {
		from = s.prepared
	}
	for _, op := range from[id] {
		if committed {
			s.execute(op)
		}
	}
	delete(from, id)
}

func (s *store) applyToSubscription(c *command, at location) error {
	name, err := parseDestination(c.bytes[subjectDestination])
	if err != nil {
		return err
	}
	d, key := s.destination(name), string(c.bytes[subscriberKey])
	if !d.isTopic() {
		return fmt.Errorf("subscription %q is to a queue", key)
	}
	if known := d.subscriptions[key]; known != nil && known.at.compare(at) >= 0 { // the index is ahead of its checkpoint
		return nil
	}
	if c.bytes[subscriberInfo] == nil {
		d.unsubscribe(key)
		return nil
	}
	info, err := source.Decode[*wire.SubscriptionInfo](&s.decoder, c.bytes[subscriberInfo])
	if err != nil {
		return fmt.Errorf("subscription %q: %w", key, err)
	}
	d.subscribe(key, info, at, c.numbers[subscriberRetroactive] != 0)
	return nil
}

// Decided reads an mKahaDB's txStore, and returns the transactions that it had begun to commit.
func Decided(ctx context.Context, folder Folder) (map[wire.TransactionID]bool, error) {
	j, err := openJournal(folder)
	if err != nil {
		return nil, err
	}
	defer j.close()
	decided := map[wire.TransactionID]bool{}
	_, err = j.replay(ctx, location{}, func(c *command, _ location, _ int32) error {
		if c.kind != prepare && c.kind != commit {
			return nil
		}
		id, err := c.transaction()
		if c.kind == prepare {
			decided[id] = true
		} else {
			delete(decided, id)
		}
		return err
	})
	return decided, err
}
