package core

import (
	"slices"
	"sort"

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

// What is in this file runs without the lock.

// nearby is how many unwanted records a scan reads through, rather than start another.
const nearby = 8

// sources is the stores that have some of a lane's messages, by place.
type sources [spilled + 1]store.Store

// scan returns the records that a request selects, from both stores in one order.
func (from sources) scan(query store.Query, request pageRequest) (page, error) {
	p := page{through: query.UpTo}
	for at, source := range from {
		if source == nil {
			continue
		}
		query.UpTo = p.through
		found, through, err := scanStore(source, query, request.only)
		if err != nil {
			return p, err
		}
		p.through = through
		p.items = slices.Grow(p.items, len(found))
		var last *message.Message
		for i := range found {
			item := pageItem{seq: found[i].Seq, deadline: found[i].Deadline, place: place(at)}
			if !query.IndexOnly {
				item.decode(&found[i], last, request)
				last = item.msg
			}
			p.items = append(p.items, item)
		}
	}
	if from[stored] != nil && from[spilled] != nil {
		p.sort()
	}
	return p, nil
}

func (item *pageItem) decode(record *store.Entry, like *message.Message, request pageRequest) {
	item.size, item.damage = max(record.Size, int64(len(record.Payload))), record.Damage
	if item.damage == nil {
		item.msg, item.damage = message.Decode(record.Payload, like)
	}
	item.wanted = item.damage != nil || request.wants(item.msg)
	if item.damage == nil && item.wanted && (request.keep != nil || request.only != nil) {
		// A store may give a whole page in one buffer, which a rare match must not pin.
		item.msg, _ = message.Decode(slices.Clone(record.Payload), item.msg)
	}
}

// scanStore returns all that a query selects up to through, or of that only some seqs.
func scanStore(source store.Store, query store.Query, only []uint64) (found []store.Entry, through uint64, err error) {
	if only == nil {
		found, err = source.Scan(query)
		if len(found) == 0 {
			return nil, query.UpTo, err
		}
		return found, found[len(found)-1].Seq, err
	}
	end, _ := slices.BinarySearch(only, query.UpTo+1)
	only, through = only[:end], query.UpTo
	distance, err := measure(source, query, only)
	for err == nil && len(only) > 0 {
		if query.MaxBytes <= 0 {
			return found, only[0] - 1, nil
		}
		n := 1
		for n < len(only) && distance(only[n-1], only[n]) <= nearby {
			n++
		}
		query.After, query.UpTo = only[0]-1, only[n-1]
		var run []store.Entry
		run, err = source.Scan(query)
		if len(run) > 0 {
			n, _ = slices.BinarySearch(only, run[len(run)-1].Seq+1)
		}
		for _, record := range run {
			query.MaxBytes -= len(record.Payload)
			if _, wanted := slices.BinarySearch(only[:n], record.Seq); wanted {
				found = append(found, record)
			}
		}
		only = only[n:]
	}
	return found, through, err
}

// measure returns a function that says how many records apart two of the seqs are at most.
// Other lists take seqs too, so where they look far apart the store's index is asked.
func measure(source store.Store, query store.Query, seqs []uint64) (func(from, to uint64) uint64, error) {
	var index []store.Entry
	var err error
	if len(seqs) > 2 && seqs[len(seqs)-1]-seqs[0] > uint64(2*len(seqs)) {
		query.After, query.UpTo, query.MaxCount, query.IndexOnly = seqs[0]-1, seqs[len(seqs)-1], nearby*len(seqs), true
		index, err = source.Scan(query)
	}
	rank := func(seq uint64) int { return sort.Search(len(index), func(i int) bool { return index[i].Seq >= seq }) }
	return func(from, to uint64) uint64 {
		if len(index) > 0 && to <= index[len(index)-1].Seq {
			return uint64(rank(to) - rank(from))
		}
		return to - from
	}, err
}
