package core

import (
	"encoding/binary"

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/clock"
)

// resumeRound is how many shelved messages are taken up at a time.
const resumeRound = 8192

// postponed is a backlog's dead letters and redeliveries that the disk has no
// room to write. The messages behind them go on to their consumers.
type postponed struct {
	moves []fill
	// weight is the memory that they take.
	weight int64
	// shelved is the stored messages that expired, of which there may be millions.
	// Each is three varints: its seq less that of the one before, band and size.
	shelved            []byte
	firstBase, lastSeq uint64
	retry              alarm
}

func (p *postponed) isEmpty() bool { return len(p.moves)+len(p.shelved) == 0 }

// isFull says that the backlog must neither read nor take more messages for now.
func (p *postponed) isFull() bool { return p.weight >= busyWindow }

// postpone puts off the move of a whole entry that is in no list.
func (b *backlog) postpone(e *entry, move func()) {
	if e.place != nowhere {
		e.hollowOut()
	}
	p := &b.postponed
	p.moves, p.weight = append(p.moves, fill{e, move}), p.weight+e.msg.Weight()
	b.retryMoves()
}

// shelve puts off the dead letter of an expired, stored entry, and lets go of the entry.
func (b *backlog) shelve(e *entry) {
	p := &b.postponed
	for _, n := range [...]int64{int64(e.seq - p.lastSeq), int64(e.lane.band), e.size} {
		p.shelved = binary.AppendVarint(p.shelved, n)
	}
	p.lastSeq, e.gone = e.seq, true
	e.letGo()
	b.retryMoves()
}

func (b *backlog) retryMoves() {
	if p := &b.postponed; !p.retry.isSet() && !p.isEmpty() {
		b.core.setAlarmOn(clock.System{}, &p.retry, parkedPoll, b.resumeMoves)
	}
}

func (b *backlog) resumeMoves() {
	c, p := b.core, &b.postponed
	c.disk.refreshUsage()
	var size int64
	for len(p.moves) > 0 {
		next := p.moves[0]
		if size += next.entry.size; !c.disk.fits(size) {
			break
		}
		p.moves[0] = fill{}
		p.moves, p.weight = p.moves[1:], p.weight-next.entry.msg.Weight()
		next.entry.withBody(next.then)
	}
	for len(p.shelved) > 0 && len(b.fills) < resumeRound {
		r := message.Reader{Rest: p.shelved}
		e := &entry{seq: p.firstBase + uint64(r.Number()), lane: b.lane(uint8(r.Number())), size: r.Number(), place: stored, hollow: true}
		if size += e.size; !c.disk.fits(size) {
			break
		}
		p.shelved, p.firstBase = r.Rest, e.seq
		e.hold(new(message.Message))
		e.withBody(func() { b.deadLetter(e, expiredCause, true) })
	}
	if len(p.shelved) == 0 {
		p.shelved = nil
	}
	b.retryMoves()
	b.touch()
}
