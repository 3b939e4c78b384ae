package commit

import (
	"errors"
	"math"
	"time"

	"github.com/petrel/petrel/broker/store"
)

// roomPoll is how often a batch that had no room is tried again.
const roomPoll = 100 * time.Millisecond

// StandAlone says that all that was staged since a mark is one whole request, and
// reports whether that only removed entries. Such removals may go ahead of a
// batch that has no room, since they make room and depend on nothing in it.
func (p *Pipeline[A, S]) StandAlone(since Mark) bool {
	b := p.next
	if p.writes != since.writes || b.number != since.batch {
		return false
	}
	to := len(b.batch.Ops)
	from := to - int(p.ops-since.ops)
	if last := len(b.standalone) - 1; last >= 0 && b.standalone[last].to == from {
		b.standalone[last].to = to
	} else {
		b.standalone = append(b.standalone, span{from, to})
	}
	return true
}

// stall has the lock. It sends away those who wait for a turn, since a client
// that is not read cannot acknowledge anything either.
func (p *Pipeline[A, S]) stall() {
	p.stalled, p.usage.Full = true, true
	p.notePending()
	if p.store != nil {
		p.usage.Room = 1
	}
	p.turns.startBatch(math.MaxInt64)
}

// submitWhenThereIsRoom tries a batch again until the disk takes it, and meanwhile
// lets acks go ahead. It runs without the lock.
func (p *Pipeline[A, S]) submitWhenThereIsRoom(refused *batch[A, S]) {
	p.config.Log.Error("the disk has no room for a batch, so only acknowledgements are stored until it has")
	p.owner.Locked(p.stall)
	retry, acks := time.NewTicker(roomPoll), time.NewTicker(lazyDelay)
	defer retry.Stop()
	defer acks.Stop()
	var ahead overtaking[S]
	for acksFit := true; ; {
		select {
		case <-p.config.Stopped:
			p.underWay.Done()
			return
		case <-acks.C:
			acksFit = acksFit && p.submitAhead(&ahead, refused)
		case <-retry.C:
			// The early steps that were taken out must have their answer before any later one.
			acksFit = p.submitAhead(&ahead, refused)
			if (acksFit || len(ahead.steps) == 0) && p.submit(refused) {
				return
			}
		}
	}
}

// overtaking is what goes ahead of a batch that has no room.
type overtaking[S any] struct {
	removals []store.Op
	steps    []S
}

// takeFrom has the lock. The removals stay in b too, since repeating one does no harm.
func takeFrom[A, S any](b *batch[A, S], ahead *overtaking[S]) {
	for _, s := range b.standalone {
		ahead.removals = append(ahead.removals, b.batch.Ops[s.from:s.to]...)
	}
	b.standalone = b.standalone[:0]
	kept := 0
	for i, step := range b.steps {
		if b.early[i] {
			ahead.steps = append(ahead.steps, step)
			continue
		}
		b.steps[kept], b.early[kept] = step, false
		kept++
	}
	clear(b.steps[kept:])
	b.steps, b.early = b.steps[:kept], b.early[:kept]
}

// submitAhead stores the standalone removals that wait, and answers the early
// steps. It reports false if the disk had no room even for that.
func (p *Pipeline[A, S]) submitAhead(ahead *overtaking[S], refused *batch[A, S]) bool {
	p.owner.Locked(func() {
		if p.owner.Seal() {
			takeFrom(refused, ahead)
			takeFrom(p.next, ahead)
		}
	})
	if len(ahead.removals)+len(ahead.steps) == 0 {
		return true
	}
	result := make(chan error, 1)
	p.store.Submit(&store.Batch{Ops: ahead.removals}, func(err error) { result <- err })
	err := <-result
	if errors.Is(err, store.ErrFull) {
		return false
	}
	p.owner.Locked(func() {
		if err != nil {
			p.owner.Fail(err)
			return
		}
		p.owner.Complete(nil, ahead.steps)
	})
	*ahead = overtaking[S]{}
	return true
}
