package core

import (
	"cmp"
	"hash/maphash"
	"iter"
	"slices"
	"sort"

	"github.com/petrel/petrel/broker/internal/message"
)

// unacked is a consumer's unsettled deliveries, in the order in which they were made.
type unacked struct {
	// slots is sorted by number. A settled delivery leaves a slot without an entry, but never first.
	slots   []slot
	numbers uint64
	len     int
	bytes   int64
	// shuffled says that the Seqs do not rise, so that finding one takes bySeq.
	shuffled bool
	// These lead to a slot's number. Each is made at first need, and then kept up.
	bySeq, byID map[uint64]uint64
}

// slot is one delivery. Its seq is what the consumer was told.
type slot struct {
	entry       *entry
	number, seq uint64
}

var idSeed = maphash.MakeSeed()

func hashOfID(id message.ID) uint64 {
	id.Text = ""
	return maphash.Comparable(idSeed, id)
}

func (e *entry) hashOfID() uint64 {
	if e.msg == nil {
		return e.idHash
	}
	return hashOfID(e.msg.ID)
}

func (e *entry) hasID(id message.ID) bool {
	if e.msg == nil {
		return e.idHash == hashOfID(id)
	}
	return id.Sequence == e.msg.ID.Sequence && id.Producer == e.msg.ID.Producer
}

func (u *unacked) add(e *entry, seq uint64) {
	u.numbers++
	e.slot = u.numbers
	u.shuffled = u.shuffled || len(u.slots) > 0 && u.slots[len(u.slots)-1].seq >= seq
	u.slots = append(u.slots, slot{e, e.slot, seq})
	u.len++
	u.bytes += e.size
	if u.bySeq != nil {
		u.bySeq[seq] = e.slot
	}
	if u.byID != nil {
		u.noteID(e)
	}
}

// noteID keeps the first of two deliveries with one id. The other is found when byID is made again.
func (u *unacked) noteID(e *entry) {
	hash := e.hashOfID()
	if _, taken := u.byID[hash]; !taken {
		u.byID[hash] = e.slot
	}
}

// position returns the index of the first slot at or after a number.
func (u *unacked) position(number uint64) int {
	if len(u.slots) == 0 || u.slots[0].number >= number {
		return 0
	}
	if i := number - u.slots[0].number; i < uint64(len(u.slots)) && u.slots[i].number == number {
		return int(i)
	}
	return sort.Search(len(u.slots), func(i int) bool { return u.slots[i].number >= number })
}

func (u *unacked) seqOf(e *entry) uint64 { return u.slots[u.position(e.slot)].seq }

func (u *unacked) first() *entry { return u.slots[0].entry }

func (u *unacked) remove(e *entry) {
	s := &u.slots[u.position(e.slot)]
	if s.entry != e {
		panic("core: a consumer does not hold an entry that it has")
	}
	s.entry = nil
	u.len--
	u.bytes -= e.size
	if u.len == 0 {
		*u = unacked{slots: u.slots[:0], numbers: u.numbers}
		if cap(u.slots) > 2*pageCount {
			u.slots = nil
		}
		return
	}
	delete(u.bySeq, s.seq)
	if u.byID != nil && len(u.byID) <= u.len {
		u.byID = nil // some id is there twice
	} else if u.byID != nil {
		delete(u.byID, e.hashOfID())
	}
	for u.slots[0].entry == nil {
		u.slots = u.slots[1:]
	}
	if len(u.slots) > 2*u.len+chunkSize {
		u.slots = slices.DeleteFunc(u.slots, func(s slot) bool { return s.entry == nil })
	}
}

// from yields the entries from a slot's number on. They may be removed meanwhile.
func (u *unacked) from(number uint64) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for i := u.position(number); i < len(u.slots); {
			s := u.slots[i]
			if s.entry == nil {
				i++
				continue
			}
			if !yield(s.entry) {
				return
			}
			i = u.position(s.number + 1)
		}
	}
}

// find returns the entry that a client means, or nil.
func (u *unacked) find(ref Ref) *entry {
	hasID := ref.ID.Producer.Connection != ""
	if ref.Seq != 0 {
		if e := u.withSeq(ref.Seq); !hasID || e != nil && e.hasID(ref.ID) {
			return e
		}
	}
	// A client that reconnected may quote the Seq of an earlier delivery of the same message.
	if !hasID || u.len == 0 {
		return nil
	}
	if u.first().hasID(ref.ID) {
		return u.first()
	}
	if u.byID == nil {
		u.byID = make(map[uint64]uint64, u.len)
		for e := range u.from(0) {
			u.noteID(e)
		}
	}
	return u.inSlot(u.byID[hashOfID(ref.ID)])
}

func (u *unacked) withSeq(seq uint64) *entry {
	switch {
	case u.len == 0:
		return nil
	case u.slots[0].seq == seq:
		return u.first()
	case !u.shuffled:
		if i, found := slices.BinarySearchFunc(u.slots, seq, func(s slot, seq uint64) int { return cmp.Compare(s.seq, seq) }); found {
			return u.slots[i].entry
		}
		return nil
	case u.bySeq == nil:
		u.bySeq = make(map[uint64]uint64, u.len)
		for _, s := range u.slots {
			if s.entry != nil {
				u.bySeq[s.seq] = s.number
			}
		}
	}
	return u.inSlot(u.bySeq[seq])
}

func (u *unacked) inSlot(number uint64) *entry {
	if number == 0 {
		return nil
	}
	return u.slots[u.position(number)].entry
}
