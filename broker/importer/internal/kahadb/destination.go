package kahadb

import (
	"hash/maphash"
	"math/bits"

	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// digest stands for a message's id, in a quarter of the memory.
type digest [2]uint64

var digestSeeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func digestOf(id []byte) digest {
	return digest{maphash.Bytes(digestSeeds[0], id), maphash.Bytes(digestSeeds[1], id)}
}

// entry is a message of a destination.
type entry struct {
	id digest
	at location
	// order is the index's number for it.
	order int64
	// holders is 1 in a queue, the subscriptions that wait for it in a topic, and 0 once it is gone.
	holders int32
}

// destination is the index of a queue or a topic.
type destination struct {
	name    wire.Destination
	entries []entry
	// byID gives the places of the entries that are held. It is made only if the journal asks for one.
	byID          map[digest]int
	subscriptions map[string]*subscription
}

type subscription struct {
	info *wire.SubscriptionInfo
	at   location
	// waiting has a bit for each of the topic's entries.
	waiting []uint64
}

func (s *subscription) waitsFor(i int) bool {
	return i/64 < len(s.waiting) && s.waiting[i/64]&(1<<(i%64)) != 0
}

func (d *destination) isTopic() bool {
	return d.name.Kind == wire.CodeTopic || d.name.Kind == wire.CodeTempTopic
}

func (d *destination) find(id digest) (int, bool) {
	if d.byID == nil {
		d.byID = make(map[digest]int, len(d.entries))
		for i, e := range d.entries {
			if e.holders > 0 {
				d.byID[e.id] = i
			}
		}
	}
	i, found := d.byID[id]
	return i, found
}

// add ignores a message that is there already, since the index may be ahead of its checkpoint.
func (d *destination) add(id digest, at location) {
	if _, found := d.find(id); found || d.isTopic() && len(d.subscriptions) == 0 {
		return
	}
	i := len(d.entries)
	d.entries, d.byID[id] = append(d.entries, entry{id: id, at: at}), i
	if !d.isTopic() {
		d.entries[i].holders = 1
	}
	for _, s := range d.subscriptions {
		d.hold(s, i)
	}
}

// update puts a new record, with a higher count of redeliveries, in a message's place.
func (d *destination) update(id digest, at location) {
	if i, found := d.find(id); found {
		d.entries[i].at = at
	} else {
		d.add(id, at)
	}
}

func (d *destination) hold(s *subscription, i int) {
	for len(s.waiting) <= i/64 {
		s.waiting = append(s.waiting, 0)
	}
	if !s.waitsFor(i) {
		s.waiting[i/64] |= 1 << (i % 64)
		d.entries[i].holders++
	}
}

func (d *destination) release(i int) {
	d.entries[i].holders--
	if d.entries[i].holders == 0 {
		delete(d.byID, d.entries[i].id)
	}
}

// remove acknowledges a message. An acknowledgement cannot be for one that was stored in a later file
// than its own, as when a dead letter is retried under its old id and the old acknowledgement is compacted.
func (d *destination) remove(id digest, subscriber string, firstFile int32) {
	i, found := d.find(id)
	if !found || d.entries[i].at.file > firstFile {
		return
	}
	if s := d.subscriptions[subscriber]; s != nil && s.waitsFor(i) {
		s.waiting[i/64] &^= 1 << (i % 64)
		d.release(i)
	} else if !d.isTopic() {
		d.release(i)
	}
}

// subscribe keeps the backlog of a subscription that exists: a clean-up writes its record again.
func (d *destination) subscribe(key string, info *wire.SubscriptionInfo, at location, retroactive bool) {
	s := d.subscriptions[key]
	if s == nil {
		s = &subscription{}
		d.subscriptions[key] = s
	}
	s.info, s.at = info, at
	for i := 0; retroactive && i < len(d.entries); i++ {
		if d.entries[i].holders > 0 {
			d.hold(s, i)
		}
	}
}

func (d *destination) unsubscribe(key string) {
	s := d.subscriptions[key]
	if s == nil {
		return
	}
	delete(d.subscriptions, key)
	for word, set := range s.waiting {
		for ; set != 0; set &= set - 1 {
			d.release(64*word + bits.TrailingZeros64(set))
		}
	}
}
