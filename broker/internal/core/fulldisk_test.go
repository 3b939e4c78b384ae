package core

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
	memstore "github.com/petrel/petrel/broker/store/memory"
)

// crowded is a store whose disk has room only for acks, or for nothing at all.
type crowded struct {
	*memstore.Engine
	onlyAcks, nothing atomic.Bool
	room              atomic.Int64
	// capacity, if set, refuses the messages that would pass it, and Usage gives no warning of that.
	capacity atomic.Int64
}

type crowdedTerm struct {
	store.Store
	disk *crowded
}

func (e *crowded) Acquire(ctx context.Context) (store.Store, error) {
	s, err := e.Engine.Acquire(ctx)
	return crowdedTerm{s, e}, err
}

func (s crowdedTerm) Usage() store.Usage {
	usage := s.Store.Usage()
	usage.Full, usage.Room = s.disk.onlyAcks.Load(), s.disk.room.Load()
	if usage.Full {
		usage.Room = 1
	}
	return usage
}

func (s crowdedTerm) Submit(batch *store.Batch, done func(error)) {
	var adds int64
	for _, op := range batch.Ops {
		if op.Kind == store.AddMessage {
			adds += op.Size()
		}
	}
	if capacity := s.disk.capacity.Load(); s.disk.nothing.Load() || capacity > 0 && adds > 0 && s.Usage().Live+adds > capacity {
		done(store.ErrFull)
	} else {
		s.Store.Submit(batch, done)
	}
}

func withCrowdedDisk(t *testing.T, test func(*testing.T, *rig, *crowded)) {
	synctest.Test(t, func(t *testing.T) {
		disk := &crowded{Engine: memstore.New()}
		r := newRigOn(t, disk, Config{Messaging: paged})
		defer r.stop()
		test(t, r, disk)
	})
}

func TestMovesLeaveTheLastRoomToAcks(t *testing.T) {
	withCrowdedDisk(t, func(t *testing.T, r *rig, disk *crowded) {
		c, idle, later := r.client(), address.Queue("idle"), address.Queue("later")
		for _, to := range []address.Address{orders, orders, idle, idle, idle} {
			m := c.bulky(to, "expired", true)
			m.Expiration = time.Now().Add(time.Second).UnixMilli()
			c.put(m)
		}
		c.send(orders, "rejected", "forwarded", "consumed")
		disk.onlyAcks.Store(true)
		c.put(c.message(later, "scheduled", delayProperty, int64(1000)))
		before := r.Stats().Store.Used
		r.advance(5 * time.Second)

		consumer := c.consume(orders)
		got := c.pick(Delivery)
		require.Equal(t, words("rejected forwarded consumed"), labels(got))
		c.settle(got[0], Poisoned)
		c.settle(got[2], Consumed)
		tx, err := c.Begin()
		require.NoError(t, err)
		require.NoError(t, consumer.Settle(Settlement{Last: Ref{Seq: got[1].Seq}, Single: true, Tx: tx}))
		c.Send(Send{Message: c.message(later, "forwarded"), Tx: tx})
		c.Commit(tx, c.token())
		r.advance(5 * time.Second)
		require.Empty(t, c.pick(Receipt))
		require.Empty(t, r.contents(dlq))
		require.Empty(t, r.contents(later))
		require.Less(t, r.Stats().Store.Used, before)

		disk.onlyAcks.Store(false)
		r.advance(5 * time.Second)
		require.NoError(t, c.answer())
		require.ElementsMatch(t, words("expired expired expired expired expired rejected"), r.contents(dlq))
		require.ElementsMatch(t, words("scheduled forwarded"), r.contents(later))
		r.restart()
		require.Empty(t, r.contents(orders))
		require.Len(t, r.contents(dlq), 6)
	})
}

func TestDiskWithNoRoomAtAllConfirmsNothingAndStillDelivers(t *testing.T) {
	for _, stopFirst := range []bool{false, true} {
		withCrowdedDisk(t, func(t *testing.T, r *rig, disk *crowded) {
			c := r.client()
			c.put(c.bulky(orders, "stored", true))
			disk.nothing.Store(true)
			for _, label := range words("refused parked") {
				c.Send(Send{Message: c.message(orders, label), Token: c.token()})
				time.Sleep(time.Second)
			}
			c.consume(orders)
			synctest.Wait()
			events := c.Take(nil)
			require.Len(t, events, 1)
			require.Equal(t, "stored", events[0].Message.CorrelationID)
			require.Equal(t, 1, r.Stats().Parked)

			if stopFirst {
				r.stop()
				disk.nothing.Store(false)
				r.start()
				require.Equal(t, words("stored"), r.contents(orders))
				return
			}
			disk.nothing.Store(false)
			r.advance(time.Second)
			require.Len(t, c.pick(Receipt), 2)
			require.Equal(t, words("refused parked"), c.received())
		})
	}
}

func TestRefusalsEndWhenTheDiskHasRoomAgain(t *testing.T) {
	withCrowdedDisk(t, func(t *testing.T, r *rig, disk *crowded) {
		r.config.Limits.FailIfNoSpace = true
		disk.onlyAcks.Store(true)
		r.restart()
		c := r.client()
		require.ErrorIs(t, c.try(c.message(orders, "refused")), ErrNoSpace)
		disk.onlyAcks.Store(false)
		c.send(orders, "taken")
	})
}

func TestBatchLargerThanTheRoomWaitsWhileOthersGoOn(t *testing.T) {
	withCrowdedDisk(t, func(t *testing.T, r *rig, disk *crowded) {
		disk.room.Store(25_000)
		c, other := r.client(), r.client()
		other.send(orders, "small")
		tx, err := c.Begin()
		require.NoError(t, err)
		for _, label := range words("a b c") {
			c.Send(Send{Message: c.bulky(orders, label, true), Tx: tx})
		}
		c.Commit(tx, c.token())
		huge := c.message(dlq, "huge")
		huge.Body = make([]byte, 30_000)
		c.Send(Send{Message: huge, Token: c.token()})
		require.Empty(t, c.pick(Receipt))
		require.Equal(t, 2, r.Stats().Parked)

		tx, err = other.BeginXA(XID{Global: "g"})
		require.NoError(t, err)
		other.Send(Send{Message: other.bulky(orders, "x", true), Tx: tx})
		other.Send(Send{Message: other.bulky(orders, "y", true), Tx: tx})
		_, err = other.Prepare(XID{Global: "g"})
		require.ErrorContains(t, err, "room for only")
		other.consume(orders)
		other.settle(other.pick(Delivery)[0], Consumed)
		other.Confirm(other.token())
		require.NoError(t, other.answer())

		disk.room.Store(100_000)
		r.advance(time.Second)
		require.Len(t, c.pick(Receipt), 2)
		require.Equal(t, words("a b c"), other.received())
	})
}

func TestAnyNumberOfExpiredMessagesIsPassedOnAFullDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const expired = busyWindow/message.Overhead + 1
		disk := &crowded{Engine: memstore.New()}
		r := newRigOn(t, disk, Config{})
		defer r.stop()
		c, soon := r.client(), time.Now().Add(time.Second).UnixMilli()
		for range expired {
			c.Send(Send{Message: &message.Message{ID: c.NewMessageID(), Destination: orders, Persistent: true, Expiration: soon}})
		}
		c.send(orders, "live")
		disk.onlyAcks.Store(true)
		r.restart()
		r.advance(2 * time.Second)
		c = r.client()
		c.consume(orders)
		require.Equal(t, words("live"), c.received())
		require.Less(t, r.ledger.Of(memory.Cache)+r.ledger.Of(memory.Entries), int64(2*pageCount*entryWeight), "one page waits for room")

		disk.onlyAcks.Store(false)
		r.advance(5 * time.Second)
		dead, _ := r.Destination(dlq)
		require.EqualValues(t, expired, dead.Messages)
		require.Equal(t, words("live"), r.contents(orders))
	})
}

func TestADiskThatFillsBetweenPrepareAndCommitCanBeDrained(t *testing.T) {
	for _, warned := range []bool{false, true} {
		withCrowdedDisk(t, func(t *testing.T, r *rig, disk *crowded) {
			xa, c, xid, out := r.client(), r.client(), XID{Global: "g"}, address.Queue("out")
			for _, label := range words("a b c") {
				c.put(c.bulky(orders, label, true))
			}
			tx, err := xa.BeginXA(xid)
			require.NoError(t, err)
			for _, label := range words("x y") {
				xa.Send(Send{Message: xa.bulky(out, label, true), Tx: tx})
			}
			_, err = xa.Prepare(xid)
			require.NoError(t, err)
			consumer := c.consume(orders)
			got := c.pick(Delivery)

			disk.capacity.Store(r.Stats().Store.Used - 5000)
			disk.onlyAcks.Store(warned)
			xa.CommitXA(xid, false, xa.token())
			for i, e := range got {
				<-time.After(time.Second)
				require.Empty(t, xa.takeNow(Receipt))
				if i == 0 {
					c.settle(e, Consumed)
					c.Confirm(c.token())
				} else {
					tx, err := c.Begin()
					require.NoError(t, err)
					require.NoError(t, consumer.Settle(Settlement{Last: Ref{Seq: e.Seq}, Tx: tx}))
					c.Commit(tx, c.token())
				}
				<-time.After(parkedPoll / 2)
				require.Len(t, c.takeNow(Receipt), 1, "the ack is stored and confirmed")
			}
			disk.onlyAcks.Store(false)
			r.advance(time.Second)
			require.NoError(t, xa.answer())
			r.requireIntakeAddsUp()
			r.restart()
			require.Equal(t, words("x y"), r.contents(out))
			require.Empty(t, r.contents(orders))
		})
	}
}

func TestPagesAreReadWhileAcksWaitBehindARefusedBatch(t *testing.T) {
	withCrowdedDisk(t, func(t *testing.T, r *rig, disk *crowded) {
		c := r.client()
		for _, label := range words("a b c d picked") {
			c.put(c.bulky(orders, label, true))
		}
		r.restart()
		c = r.client()
		c.subscribe(ConsumerOptions{Destination: orders, Selector: "JMSCorrelationID = 'picked'", Prefetch: 1})
		picked := c.pick(Delivery)[0]

		disk.nothing.Store(true)
		c.Send(Send{Message: c.message(dlq, "refused")})
		<-time.After(time.Second)
		c.settle(picked, Consumed)
		c.consume(orders)
		<-time.After(time.Second)
		require.Equal(t, words("a b c d"), labels(c.takeNow(Delivery)))
		disk.nothing.Store(false)
		r.advance(time.Second)
		r.checkInvariants()
	})
}
