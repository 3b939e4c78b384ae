package core

import (
	"errors"

	"github.com/petrel/petrel/broker/policy"
)

// browse feeds the consumer copies of what the queues hold now, a page at a
// time, through a backlog of its own.
func (consumer *Consumer) browse(queues []*destination) {
	c := consumer.conn.core
	own := c.newBacklog(&policy.Destination{})
	own.browsing, own.paging = true, true
	consumer.own = own
	consumer.attach(own)
	var snapshots []snapshot
	for _, d := range queues {
		snapshots = append(snapshots, d.queue.snapshot())
	}
	show := func(_ uint8, page []sighting) bool {
		l := own.lane(0)
		for _, seen := range page {
			if own.destroyed {
				return false
			}
			e := &entry{lane: l, seq: seen.seq, size: seen.msg.Size(), redeliveries: seen.redeliveries}
			e.hold(seen.msg)
			l.ready.push(e)
			l.loadedTo = SeenAll
			own.count++
			own.readyWeight += e.weight()
		}
		own.touch()
		// Waiting for the client is not work that Settle should wait for.
		c.busy--
		own.feederRests = true
		c.progress.Broadcast()
		err := c.unlockUntil(func() bool { return own.destroyed || !own.feederRests })
		own.wakeFeeder()
		return err == nil && !own.destroyed
	}
	c.spawn(func() {
		for _, s := range snapshots {
			if err := s.walk(consumer.selects, show); err != nil && !errors.Is(err, ErrNoDestination) && !consumer.closed {
				consumer.dismiss(err)
			}
		}
		own.paging = false
		if !consumer.closed {
			consumer.allowed = consumer.delivered // the end answers a pull
			consumer.conn.emit(Event{Kind: BrowseEnd, Consumer: consumer})
		}
	})
}

func (b *backlog) wakeFeeder() {
	if b.feederRests {
		b.feederRests = false
		b.core.busy++
		b.core.progress.Broadcast()
	}
}
