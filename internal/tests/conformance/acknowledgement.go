package conformance

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/jms/driver"
)

// deadLettering is what a case needs to find its own dead letters.
const deadLettering = jms.Queues | jms.DeadLetters | jms.Selectors | jms.MessageProperties

var acknowledgementCases = []testCase{
	{"AutomaticModesConsumeWhatWasReceived", jms.Queues, func(f *fixture) {
		for _, mode := range []jms.AckMode{jms.AutoAcknowledge, jms.DupsOKAcknowledge} {
			f.send(f.queue(), "a", "b", "c")
			consumer := f.consumer(mode, f.queue())
			f.untilBuffered(consumer, 3)
			f.expect(consumer, "a", "b")
			f.NoError(consumer.Close())
			f.expectLeft(f.queue(), "c")
		}
	}},
	{"ClientModeAcknowledgesAllThatWasHandedOut", jms.Queues, func(f *fixture) {
		f.send(f.queue(), "a", "b", "c")
		consumer := f.consumer(jms.ClientAcknowledge, f.queue())
		f.NoError(f.expect(consumer, "a", "b")[0].Acknowledge())
		f.expect(consumer, "c")
		f.NoError(consumer.Close())
		f.expectLeft(f.queue(), "c")
	}},
	{"IndividualModeAcknowledgesInAnyOrder", jms.Queues, func(f *fixture) {
		f.send(f.queue(), "a", "b", "c", "d")
		consumer := f.consumer(jms.IndividualAcknowledge, f.queue())
		got := f.expect(consumer, "a", "b", "c", "d")
		for _, i := range []int{3, 1} {
			f.NoError(got[i].Acknowledge())
		}
		f.ErrorIs(got[1].Acknowledge(), jms.ErrSettled)
		f.NoError(consumer.Close())
		f.ErrorIs(got[0].Acknowledge(), jms.ErrClosed)
		f.expectLeft(f.queue(), "a", "c")
	}},
	{"OnlyWhatWasSeenComesBackAsRedelivered", jms.Queues | jms.DeliveryCounts, func(f *fixture) {
		f.send(f.queue(), "seen", "released", "prefetched")
		consumer := f.consumer(jms.IndividualAcknowledge, f.queue())
		f.untilBuffered(consumer, 3)
		framework.Release(f.expect(consumer, "seen", "released")[1])
		f.NoError(consumer.Close())
		got := f.expectLeft(f.queue(), "seen", "released", "prefetched")
		f.Equal([]int{2, 1, 1}, []int{got[0].DeliveryCount, got[1].DeliveryCount, got[2].DeliveryCount})
	}},
	{"RecoverRedeliversInOrderAndUnchanged", 0, func(f *fixture) {
		session := f.session(f.conn(), jms.ClientAcknowledge)
		consumer := f.consumerIn(session, f.destination(), promptly(5))
		f.send(f.destination(), "a", "b", "c")
		f.expect(consumer, "a", "b")[0].Body = jms.Text("changed by the program")
		f.NoError(session.Recover())
		got := f.expect(consumer, "a", "b", "c")
		f.Equal([]bool{true, true, false}, []bool{got[0].Redelivered(), got[1].Redelivered(), got[2].Redelivered()})
	}},
	{"ABatchMayBeLargerThanThePrefetch", jms.Queues | jms.PrefetchChanges, func(f *fixture) {
		f.send(f.queue(), numbers(20)...)
		consumer := f.consumer(jms.ClientAcknowledge, f.queue(), jms.Prefetch(3))
		f.NoError(f.expect(consumer, numbers(20)...)[0].Acknowledge())
		f.NoError(consumer.Close())
		f.expectLeft(f.queue())
	}},
	{"ASubscribersWindowWidensToo", jms.PrefetchChanges, func(f *fixture) {
		consumer := f.consumer(jms.IndividualAcknowledge, f.topic(), jms.Prefetch(1))
		f.NoError(framework.SetPrefetch(consumer, 2))
		f.send(f.topic(), numbers(8)...)
		f.untilBuffered(consumer, 2)
		f.expect(consumer, numbers(8)...)
	}},
	{"AStrictPrefetchBoundsWhatIsHeld", jms.Queues | driver.CountedPrefetch, func(f *fixture) {
		f.send(f.queue(), numbers(8)...)
		hoarder := f.consumer(jms.IndividualAcknowledge, f.queue(), jms.Prefetch(5), framework.StrictPrefetch)
		f.expect(hoarder, numbers(5)...)
		_, err := hoarder.Receive(f.briefly())
		f.ErrorIs(err, context.DeadlineExceeded)
		f.expectLeft(f.queue(), "5", "6", "7")
	}},
	{"ThePrefetchCanChangeAndAWaitingRetryWidensIt", jms.Queues | jms.PrefetchChanges, func(f *fixture) {
		f.send(f.queue(), numbers(6)...)
		consumer := f.consumer(jms.IndividualAcknowledge, f.queue(), jms.Prefetch(1), framework.StrictPrefetch)
		f.NoError(f.expect(consumer, "0")[0].Retry(time.Hour))
		f.NoError(f.expect(consumer, "1")[0].Acknowledge())
		f.expect(consumer, "2")
		f.NoError(framework.SetPrefetch(consumer, 2))
		f.expect(consumer, "3")
		f.expectLeft(f.queue(), "4", "5")
	}},
	{"PrefetchZeroTakesOnlyWhatIsAskedFor", jms.Queues | jms.Pulling, func(f *fixture) {
		puller := f.consumer(jms.AutoAcknowledge, f.queue(), jms.Prefetch(0))
		_, err := puller.TryReceive(f.ctx)
		f.ErrorIs(err, jms.ErrNoMessage)
		f.send(f.queue(), "a", "b", "c")
		f.expect(puller, "a", "b")
		f.expectLeft(f.queue(), "c")
		err = puller.Listen(f.ctx, nil)
		f.ErrorIs(err, jms.ErrInvalidOption)
		f.ErrorContains(err, "prefetch")
	}},
	{"ACancelledPullLosesNothing", jms.Queues | jms.Pulling, func(f *fixture) {
		puller := f.consumer(jms.AutoAcknowledge, f.queue(), jms.Prefetch(0))
		_, err := puller.Receive(f.briefly())
		f.ErrorIs(err, context.DeadlineExceeded)
		f.send(f.queue(), "a")
		f.expect(puller, "a")
	}},
	{"BatchedAcknowledgementsNeverPassUnfinishedWork", jms.Queues, func(f *fixture) {
		const count, workers = 400, 10
		producer := f.producer(f.connect(), f.queue(), jms.Persistent(false))
		f.sendWith(producer, numbers(count)...)
		f.NoError(producer.Flush(f.ctx))
		conn := f.connect()
		consumer := f.consumerIn(f.session(conn, jms.IndividualAcknowledge), f.queue(),
			jms.Prefetch(100), framework.StrictPrefetch, jms.OptimizeAcknowledge(true), jms.AcknowledgeInterval(time.Hour))
		work := make(chan *jms.Message)
		var group sync.WaitGroup
		for range workers {
			group.Go(func() {
				for m := range work {
					if text := m.Body.String(); text != "7" && text != "250" {
						assert.NoError(f.T, m.Acknowledge())
					}
				}
			})
		}
		for range count {
			work <- f.receive(consumer)
		}
		close(work)
		group.Wait()
		f.NoError(consumer.Close())
		f.LessOrEqual(conn.Stats().AckFrames, uint64(count/10))
		f.expectLeft(f.queue(), "7", "250")
	}},
	{"ATimerFlushesTheLastBatch", jms.Queues, func(f *fixture) {
		f.send(f.queue(), "a", "b", "c")
		p := f.proxy()
		conn := f.connectTo(p.url, expectErrors)
		consumer := f.consumerIn(f.session(conn, jms.AutoAcknowledge), f.queue(), jms.OptimizeAcknowledge(true), jms.AcknowledgeInterval(20*time.Millisecond))
		f.expect(consumer, "a", "b", "c")
		f.until("the batch is sent", func() bool { return conn.Stats().AckFrames > 0 })
		f.NoError(conn.Ping(f.ctx))
		p.cut()
		await(f, conn.Done())
		f.expectLeft(f.queue())
	}},
	{"ARetryWaitsWithoutHoldingUpTheRest", 0, func(f *fixture) {
		consumer := f.consumer(jms.IndividualAcknowledge, f.destination())
		f.send(f.destination(), "slow", "quick", "next")
		got := f.expect(consumer, "slow", "quick")
		f.NoError(got[0].Retry(time.Hour))
		f.NoError(f.expect(consumer, "next")[0].Acknowledge())
		f.NoError(got[1].Retry(time.Millisecond))
		f.Equal(2, f.expect(consumer, "quick")[0].DeliveryCount)
	}},
	{"AListenerIsRetriedInOrderThenDeadLettered", deadLettering, func(f *fixture) {
		for _, text := range []string{"error", "panic", "good"} {
			f.sendMessage(f.queue(), f.marked(text))
		}
		policy := jms.RedeliveryPolicy{MaxRedeliveries: 1, InitialDelay: 10 * time.Millisecond}
		consumer := f.consumer(jms.AutoAcknowledge, f.queue(), jms.Redelivery(policy))
		ctx, stop := context.WithCancel(f.ctx)
		defer stop()
		var calls []string
		f.NoError(consumer.Listen(ctx, func(_ context.Context, m *jms.Message) error {
			calls = append(calls, m.Body.String())
			switch m.Body.String() {
			case "error":
				return errors.New("out of stock")
			case "panic":
				panic("no such shelf")
			}
			stop()
			return nil
		}))
		f.Equal([]string{"error", "error", "panic", "panic", "good"}, calls)
		f.NoError(consumer.Close())
		dead := f.expect(f.deadLetters(), "error", "panic")
		if f.able.Has(jms.DeadLetterCauses) {
			f.Contains(dead[0].DeadLetterCause(), "out of stock")
			f.Contains(dead[1].DeadLetterCause(), "no such shelf")
		}
		f.expectLeft(f.queue())
	}},
	{"OneMessageIsDeadLetteredWithItsCauseAndOrigin", deadLettering | jms.DeadLetterCauses, func(f *fixture) {
		for _, text := range []string{"before", "bad", "after"} {
			f.sendMessage(f.queue(), f.marked(text))
		}
		consumer := f.consumer(jms.IndividualAcknowledge, f.queue())
		f.NoError(f.expect(consumer, "before", "bad", "after")[1].DeadLetter(errors.New("no such customer")))
		f.NoError(consumer.Close())
		dead := f.expect(f.deadLetters(), "bad")[0]
		f.Contains(dead.DeadLetterCause(), "no such customer")
		f.Equal(f.queue(), dead.OriginalDestination)
		f.expectLeft(f.queue(), "before", "after")
	}},
	{"DeadLettersAreReplayedToTheirOrigin", deadLettering | jms.DeadLetterCauses | jms.Transactions, func(f *fixture) {
		consumer := f.consumer(jms.IndividualAcknowledge, f.queue())
		for _, text := range []string{"a", "b"} {
			f.sendMessage(f.queue(), f.marked(text))
			f.NoError(f.receive(consumer).DeadLetter(errors.New("not now")))
		}
		f.NoError(consumer.Close())
		watcher := f.consumer(jms.IndividualAcknowledge, jms.DeadLetterQueue, f.markedOnly())
		f.expect(watcher, "a", "b")
		f.NoError(watcher.Close())

		f.sendMessage(jms.DeadLetterQueue, f.marked("with no origin"))
		moved, err := f.conn().ReplayDeadLetters(f.ctx, jms.DeadLetterQueue, f.markedOnly())
		f.NoError(err)
		f.Equal(2, moved)
		f.Empty(f.expectLeft(f.queue(), "a", "b")[0].DeadLetterCause())
		f.sendMessage(jms.DeadLetterQueue, f.marked("end"))
		f.expect(f.deadLetters(), "with no origin", "end")
	}},
}
