package journal

import (
	"context"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/ledger"
)

// dropSlice is the most entries of dropped lists that are released while writes wait.
const dropSlice = 8 << 10

// drop removes a list, and returns how many entries it released. A list with
// more than the budget leaves them for reclaimDropped.
func (x *index) drop(id store.ListID, budget int64) (released int64) {
	l := x.lists[id]
	if l == nil {
		return 0
	}
	x.charge(l.position, -l.cost())
	delete(x.lists, id)
	l.List, l.position = store.List{ID: id, Kind: ledger.Dropped}, 0
	x.touch(l)
	if length := ledger.Length(&l.ListSummary); length <= budget {
		x.finishDrop(l)
		return length
	}
	x.startDrop(l)
	return 0
}

func (x *index) startDrop(l *list) {
	l.released = new([store.Bands]uint64)
	x.dropping[l.ID] = l
	x.drops++
}

func (x *index) finishDrop(l *list) {
	for band := range uint8(store.Bands) {
		if l.Counts[band] > 0 {
			x.each(lane{l.ID, band}, 0, store.MaxSeq, func(it item) bool {
				x.release(l, band, it.entry)
				return true
			})
		}
	}
	x.touch(l)
	x.dropList(l.ID)
	delete(x.dropping, l.ID)
}

// shorten releases the next slice of a dropped list.
func (x *index) shorten(l *list) {
	if ledger.Length(&l.ListSummary) <= dropSlice {
		x.finishDrop(l)
		return
	}
	x.touch(l)
	left := dropSlice
	for band := range uint8(store.Bands) {
		if l.Counts[band] == 0 || left == 0 {
			continue
		}
		var page []item
		x.each(lane{l.ID, band}, l.released[band]+1, store.MaxSeq, func(it item) bool {
			page = append(page, it)
			return len(page) < left
		})
		for _, it := range page {
			x.swap(lane{l.ID, band}, it.seq, entry{flags: removed})
			x.release(l, band, it.entry)
			l.released[band] = it.seq
		}
		left -= len(page)
	}
	if left == dropSlice { // the counts promise more than there is
		x.finishDrop(l)
	}
}

// watchDrops reclaims dropped lists, beginning with those of an earlier term.
func (j *journal) watchDrops(ctx context.Context) {
	for {
		_ = j.reclaimDropped(ctx) // it fails only with the term
		select {
		case <-ctx.Done():
			return
		case <-j.dropped:
		}
	}
}

// reclaimDropped releases the entries of dropped lists. It logs nothing: after a
// crash, the work since the last checkpoint is done again.
func (j *journal) reclaimDropped(ctx context.Context) error {
	for ctx.Err() == nil {
		found := false
		j.writeMu.Lock()
		err := j.locked(func(x *index) {
			for _, l := range x.dropping {
				x.shorten(l)
				found = true
				break
			}
			j.pages = x.pages()
			j.live.Store(x.live)
		})
		due := j.checkpointIsDue()
		j.writeMu.Unlock()
		if err != nil || !found {
			return err
		}
		if due {
			j.tolerate(j.checkpoint())
		}
	}
	return ctx.Err()
}
