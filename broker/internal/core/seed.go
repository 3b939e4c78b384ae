package core

import (
	"math"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/schedule"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/internal/selector"
)

// Seed writes the contents of a store that no Core is using, in the form that a
// Core recovers. It routes nothing, and applies no policy.
type Seed struct {
	stage    func(store.Op)
	lastSeq  uint64
	lastList store.ListID
	jobs     *schedule.Schedule
	prepared map[XID]*preparedRecord
}

// SeedList is a queue or a durable subscription of a Seed.
type SeedList struct {
	store.List
	extra    listExtra
	queue    address.Address
	selector *selector.Selector
}

// NewSeed returns a Seed that hands its operations to stage, and numbers what it adds from after the given numbers.
func NewSeed(lastSeq uint64, lastList store.ListID, stage func(store.Op)) *Seed {
	s := &Seed{stage: stage, lastSeq: lastSeq, lastList: lastList, prepared: map[XID]*preparedRecord{}}
	s.jobs = schedule.New(schedule.Config{Term: "import", Ledger: memory.NewLedger(math.MaxInt64), Stage: stage, NextSeq: s.nextSeq, NextList: s.nextList})
	return s
}

func (s *Seed) nextSeq() uint64 {
	s.lastSeq++
	return s.lastSeq
}

func (s *Seed) nextList() store.ListID {
	s.lastList++
	return s.lastList
}

func (s *Seed) describe(l *SeedList) {
	list := l.List
	list.Extra = toJSON(&l.extra)
	s.stage(store.Op{Kind: store.PutList, List: &list})
}

// AddQueue adds an empty queue, unless a Core would refuse its name.
func (s *Seed) AddQueue(a address.Address) (*SeedList, error) {
	if _, err := concreteParts(a); err != nil {
		return nil, err
	}
	l := &SeedList{List: store.List{ID: s.nextList(), Kind: store.Queue, Destination: a.String()}, queue: a}
	s.describe(l)
	return l, nil
}

// AddSubscription adds an empty durable subscription, unless a Core would refuse it.
func (s *Seed) AddSubscription(d Durable) (*SeedList, error) {
	_, filter, err := d.compile()
	if err != nil {
		return nil, err
	}
	l := &SeedList{List: d.list(), extra: listExtra{NoLocal: d.NoLocal}, selector: filter}
	l.ID = s.nextList()
	s.describe(l)
	return l, nil
}

// Selects reports whether the list's selector, if it has one, takes a message.
func (l *SeedList) Selects(m *message.Message) bool {
	return l.selector == nil || l.selector.Matches(m)
}

// AddMessage stores a message once, at the end of each list. The key that it returns names no list.
func (s *Seed) AddMessage(m *message.Message, prioritized bool, lists []*SeedList) store.Key {
	key := store.Key{Band: defaultBand, Seq: s.nextSeq()}
	if prioritized {
		key.Band = m.Priority
	}
	record := &store.Message{
		Head: m.AppendHead(make([]byte, 0, m.Size()-int64(len(m.Body)))), Body: m.Body,
		Deadline: max(m.Expiration, 0), Producer: m.ID.Producer.String(), ProducerSeq: m.ID.Sequence,
	}
	for _, l := range lists {
		before := l.extra
		l.extra.Expires = l.extra.Expires || m.Expiration > 0
		l.extra.DeadLetters = l.extra.DeadLetters || m.Destination == l.queue && isAddressedDeadLetter(m)
		if l.extra != before {
			s.describe(l)
		}
		record.Lists = append(record.Lists, l.ID)
	}
	s.stage(store.Op{Kind: store.AddMessage, Key: key, Message: record})
	return key
}

// AddJob stores a message that has a job, which fires next at a time in Unix ms.
func (s *Seed) AddJob(m *message.Message, at int64) { s.jobs.Add(m, at) }

// AddPrepared adds a prepared transaction, which any user may complete.
func (s *Seed) AddPrepared(xid XID) { s.record(xid) }

func (s *Seed) record(xid XID) *preparedRecord {
	if s.prepared[xid] == nil {
		s.prepared[xid] = &preparedRecord{Format: xid.Format, Global: []byte(xid.Global), Branch: []byte(xid.Branch)}
	}
	return s.prepared[xid]
}

// AddPreparedSend has a transaction's commit give a message to its destination, and to no other.
func (s *Seed) AddPreparedSend(xid XID, m *message.Message) {
	record := s.record(xid)
	record.Sends = append(record.Sends, m.Record())
}

// AddPreparedAck withholds a stored message until a transaction ends.
func (s *Seed) AddPreparedAck(xid XID, key store.Key) {
	record := s.record(xid)
	record.Acks = append(record.Acks, key)
}

// Finish stages what had to wait for the last message.
func (s *Seed) Finish() {
	for xid, record := range s.prepared {
		s.stage(store.Op{Kind: store.PutValue, Value: &store.Value{Space: preparedSpace, Name: xid.key(), Data: toJSON(record)}})
	}
	s.stage(store.Op{Kind: store.PutValue, Value: &store.Value{Space: formatSpace, Name: "format", Data: []byte(formatVersion)}})
}
