package core

// returns is the messages that are on their way back to a backlog's ready lines. Many
// come back in slices, and nothing is delivered meanwhile, since it could overtake them.
type returns struct {
	lines []*waitLine
	// consumers counts those that have closed and still hold some.
	consumers int
}

func (r *returns) areUnderWay() bool { return len(r.lines)+r.consumers > 0 }

// returnLine has each entry of a line made ready again.
func (b *backlog) returnLine(line *waitLine) {
	if line.len > 0 && !b.destroyed {
		b.returns.lines = append(b.returns.lines, line)
		b.touch()
	}
}

// finishReturns works until the Core's steps are down to end, and reports whether all have come back.
func (b *backlog) finishReturns(end int) bool {
	c, r := b.core, &b.returns
	for ; len(r.lines) > 0 && c.steps > end; c.steps-- {
		if e := r.lines[0].first(); e != nil {
			e.withdraw()
			e.makeReady()
			continue
		}
		r.lines[0].trim()
		r.lines[0] = nil
		r.lines = r.lines[1:]
		if !r.areUnderWay() {
			b.emptyIfOffline()
		}
	}
	return !r.areUnderWay()
}

// departure is what a consumer that has closed said of the messages that it held.
type departure struct {
	consumer *Consumer
	lastSeen uint64
	// seenTo is the slot of the last delivery that the application saw.
	seenTo uint64
	// inferred says that lastSeen is none that it holds: a session names one message for all its consumers.
	inferred, crashed bool
}

// leave gives back what a closed consumer holds of the backlogs that it read.
func (consumer *Consumer) leave(readers []*reader, lastSeen uint64, crashed bool) {
	c := consumer.conn.core
	d := departure{consumer: consumer, lastSeen: lastSeen, crashed: crashed, inferred: lastSeen != SeenNone && lastSeen != SeenAll}
	if d.inferred {
		if last := consumer.unacked.withSeq(lastSeen); last != nil {
			d.seenTo, d.inferred = last.slot, false
		} else if lastSeen == consumer.lastSettled.seq {
			d.seenTo = consumer.lastSettled.number
		}
	}
	for _, r := range readers {
		r.backlog.returns.consumers++
	}
	finish := func() {
		for _, r := range readers {
			b := r.backlog
			b.returns.consumers--
			b.offerRejected()
			b.emptyIfOffline()
			b.touch()
		}
	}
	if !d.returnSlice() {
		finish()
		return
	}
	c.spawn(func() {
		for d.returnSlice() && c.err == nil {
			c.yieldLock()
		}
		finish()
	})
}

// returnSlice gives back some messages, and reports whether there are more.
func (d departure) returnSlice() (more bool) {
	consumer := d.consumer
	for n := min(consumer.unacked.len, 2*turnSteps); n > 0; n-- {
		e := consumer.unacked.first()
		b := e.lane.backlog
		switch {
		case e.slot <= d.seenTo, d.inferred && e.reported, d.lastSeen == SeenAll && !consumer.conn.login.RetriesByCount:
			e.setRedeliveries(e.redeliveries + 1)
		case d.lastSeen == SeenAll, d.inferred && b.subscription != nil && e.seq <= d.lastSeen:
			e.setRedeliveries(max(e.redeliveries, 1))
		}
		consumer.release(e)
		switch {
		case d.crashed && !b.destroyed && e.countCrash(consumer.connection):
			e.conclude(fate{outcome: Poisoned, cause: e.trouble.crashCause()})
		case e.tx == nil:
			e.makeReady()
		}
	}
	return consumer.unacked.len > 0
}
