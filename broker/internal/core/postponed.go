package core

import "github.com/petrel/petrel/clock"

// postponed is a backlog's dead letters and redeliveries that the disk has no
// room to write. The messages behind them go on to their consumers.
type postponed struct {
	moves []fill
	// weight is the memory that they take.
	weight int64
	retry  alarm
}

// isFull says that the backlog must neither read nor take more messages for now.
func (p *postponed) isFull() bool { return p.weight >= busyWindow }

// postpone puts off the move of a whole entry that is in no list.
func (b *backlog) postpone(e *entry, move func()) {
	if e.place != nowhere {
		e.hollowOut()
	}
	p := &b.postponed
	p.moves, p.weight = append(p.moves, fill{e, move}), p.weight+e.msg.weight()
	if !p.retry.isSet() {
		b.core.setAlarmOn(clock.System{}, &p.retry, parkedPoll, b.resumeMoves)
	}
}

func (b *backlog) resumeMoves() {
	c, p := b.core, &b.postponed
	c.disk.refreshUsage()
	for size := int64(0); len(p.moves) > 0; {
		next := p.moves[0]
		if size += next.entry.size; !c.disk.canMove(size) {
			c.setAlarmOn(clock.System{}, &p.retry, parkedPoll, b.resumeMoves)
			break
		}
		p.moves[0] = fill{}
		p.moves, p.weight = p.moves[1:], p.weight-next.entry.msg.weight()
		next.entry.withBody(next.then)
	}
	b.touch()
}
