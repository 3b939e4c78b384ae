package conformance

import (
	"context"
	"errors"

	"github.com/stretchr/testify/assert"

	"github.com/petrel/petrel/jms"
)

var failoverCases = []testCase{
	{"FailoverMovesToAnotherBrokerAndReportsIt", 0, func(f *fixture) {
		first, second := f.proxy(), f.proxy()
		states := make(chan jms.State, 8)
		conn := f.connectTo(failover("randomize=false", first, second), jms.OnStateChange(func(s jms.State, _ error) { states <- s }))
		session := f.session(conn, jms.AutoAcknowledge)
		producer, consumer := f.producerIn(session, f.destination()), f.consumerIn(session, f.destination())
		f.Equal(jms.Connected, await(f, states))
		first.down.Store(true)
		first.cut()
		f.Equal(jms.Reconnecting, await(f, states))
		f.sendWith(producer, "x")
		f.expect(consumer, "x")
		f.Equal(jms.Connected, await(f, states))
		f.NoError(conn.Close())
		f.Equal(jms.Closed, await(f, states))
	}},
	{"FailoverReturnsToAPreferredBroker", 0, func(f *fixture) {
		preferred, backup := f.proxy(), f.proxy()
		preferred.down.Store(true)
		conn := f.connectTo(failover("priorityBackup=true", preferred, backup))
		consumer := f.consumerIn(f.session(conn, jms.AutoAcknowledge), f.destination())
		preferred.down.Store(false)
		f.until("it has moved", func() bool { return conn.Stats().Reconnects == 1 })
		backup.down.Store(true)
		backup.cut()
		f.expectOnly(consumer, f.destination())
		f.Equal(uint64(1), conn.Stats().Reconnects)
	}},
	{"FailoverWaitsAndGivesUpAsItsOptionsSay", 0, func(f *fixture) {
		p := f.proxy()
		patient := f.producer(f.connectTo(failover("", p)), f.destination())
		hasty := f.producer(f.connectTo(failover("timeout=20", p)), f.destination())
		quitter := f.connectTo(failover("maxReconnectAttempts=2", p), expectErrors)
		p.down.Store(true)
		p.cut()

		await(f, quitter.Done())
		f.ErrorContains(quitter.Err(), "2 attempts")
		_, err := f.factory(failover("startupMaxReconnectAttempts=2", p)).Connect(f.ctx)
		f.ErrorIs(err, jms.ErrUnreachable)
		_, err = f.factory(failover("", p)).Connect(f.briefly())
		f.ErrorIs(err, context.DeadlineExceeded)
		_, err = hasty.Send(f.ctx, jms.NewTextMessage("x"))
		f.ErrorIs(err, context.DeadlineExceeded)

		sending := background(func() error { _, err := patient.Send(f.ctx, jms.NewTextMessage("x")); return err })
		p.down.Store(false)
		f.NoError(await(f, sending))
	}},
	{"SendsThatNeverArrivedAreReplayedInOrder", jms.Queues, func(f *fixture) {
		p := f.proxy()
		producer := f.producer(f.connectTo(failover("", p)), f.queue())
		f.sendWith(producer, "0")
		p.deaf.Store(true)
		f.NoError(producer.SendAsync(f.ctx, jms.NewTextMessage("1"), func(_ jms.SendResult, err error) { assert.NoError(f.T, err) }))
		body := []byte("2")
		_, err := producer.Send(f.ctx, &jms.Message{Body: jms.TextBytes(body)}, jms.UseAsyncSend(true))
		f.NoError(err)
		body[0] = 'X' // The send has returned, so the memory is the program's again.
		p.cut()
		f.sendWith(producer, "3")
		f.NoError(producer.Flush(f.ctx))
		f.expectLeft(f.queue(), numbers(4)...)
	}},
	{"TrackedMessagesAreReplayedThoughNotPersistent", jms.Queues | jms.MessageIDs, func(f *fixture) {
		p := f.proxy()
		producer := f.producer(f.connectTo(failover("trackMessages=true", p)), f.queue(), jms.Persistent(false))
		f.sendWith(producer, "0")
		f.NoError(producer.Flush(f.ctx))
		p.deaf.Store(true)
		f.sendWith(producer, "1", "2")
		p.cut()
		f.NoError(producer.Flush(f.ctx))
		f.expectLeft(f.queue(), numbers(3)...)
	}},
	{"ASubscriberKeepsWhatItHadPrefetched", 0, func(f *fixture) {
		p := f.proxy()
		conn := f.connectTo(failover("", p))
		consumer := f.consumerIn(f.session(conn, jms.IndividualAcknowledge), f.topic())
		f.send(f.topic(), "a", "b")
		f.untilBuffered(consumer, 2)
		p.cut()
		f.until("it is back", func() bool { return conn.Stats().Reconnects == 1 })
		// RabbitMQ fails a send that meets the lost subscription while it is being
		// removed. Other subscribers get that message, so its outcome must be unknown.
		f.until("a send is confirmed", func() bool {
			_, err := f.producer(f.connect(expectErrors), f.topic()).Send(f.ctx, jms.NewTextMessage("end"))
			f.True(err == nil || errors.Is(err, jms.ErrOutcomeUnknown), "%v", err)
			return err == nil
		})
		f.NoError(f.expect(consumer, "a", "b", "end")[0].Acknowledge())
	}},
	{"ASendWhoseConfirmationWasLostArrivesOnce", jms.Queues | jms.MessageIDs | jms.DeliveryCounts, func(f *fixture) {
		p := f.proxy()
		producer := f.producer(f.connectTo(failover("", p)), f.queue())
		consumer := f.consumer(jms.AutoAcknowledge, f.queue())
		p.mute.Store(true)
		sending := background(func() error { _, err := producer.Send(f.ctx, jms.NewTextMessage("once")); return err })
		f.expect(consumer, "once")
		f.NoError(f.conn().Ping(f.ctx))
		p.cut()
		f.NoError(await(f, sending))
		f.expectOnly(consumer, f.queue())
	}},
	{"ADeliveryFromAnOlderConnectionComesAgain", jms.Queues, func(f *fixture) {
		p := f.proxy()
		conn := f.connectTo(failover("", p), jms.CheckForDuplicates(false))
		consumer := f.consumerIn(f.session(conn, jms.IndividualAcknowledge), f.queue())
		f.send(f.queue(), "x")
		old := f.receive(consumer)
		p.cut()
		again := f.expect(consumer, "x")[0]
		f.True(old.Stale())
		f.ErrorIs(old.Acknowledge(), jms.ErrConnectionLost)
		f.False(again.Stale())
		f.NoError(consumer.Close())
		f.expectLeft(f.queue(), "x")
	}},
	{"AMessageWhoseAcknowledgementWasLostIsNotHandledTwice", jms.Queues | jms.MessageIDs | jms.DeadLetterCauses, func(f *fixture) {
		p := f.proxy()
		conn := f.connectTo(failover("", p))
		consumer := f.consumerIn(f.session(conn, jms.AutoAcknowledge), f.queue())
		f.send(f.queue(), "handled", "prefetched")
		f.untilBuffered(consumer, 2)
		p.deaf.Store(true)
		f.expect(consumer, "handled")
		p.cut()
		f.until("it is back", func() bool { return conn.Stats().Reconnects == 1 })
		f.expect(consumer, "prefetched")
		f.Equal(uint64(1), conn.Stats().Duplicates)
		f.NoError(consumer.Close())
		f.expectLeft(f.queue())
	}},
	{"ATemporaryQueueIsRestored", jms.TemporaryDestinations, func(f *fixture) {
		p := f.proxy()
		conn := f.connectTo(failover("", p))
		queue, err := conn.NewTemporaryQueue(f.ctx)
		f.NoError(err)
		session := f.session(conn, jms.AutoAcknowledge)
		producer, consumer := f.producerIn(session, queue), f.consumerIn(session, queue)
		p.cut()
		f.until("it is back", func() bool { return conn.Stats().Reconnects == 1 })
		f.sendWith(producer, "x")
		f.expect(consumer, "x")
	}},
	{"AnInterruptedTransactionRollsBack", transacting, func(f *fixture) {
		onward := jms.Queue(f.name + "-onward")
		p := f.proxy()
		conn := f.connectTo(failover("", p))
		session := f.session(conn, jms.Transacted)
		producer, consumer := f.producerIn(session, onward), f.consumerIn(session, f.queue())
		f.send(f.queue(), "in")
		f.expect(consumer, "in")
		f.sendWith(producer, "before the break")
		p.cut()
		f.until("it is back", func() bool { return conn.Stats().Reconnects == 1 })
		_, err := producer.Send(f.ctx, jms.NewTextMessage("after the break"))
		f.ErrorIs(err, jms.ErrRolledBack)
		err = session.Commit(f.ctx)
		f.ErrorIs(err, jms.ErrRolledBack)
		f.NotErrorIs(err, jms.ErrOutcomeUnknown)

		f.expect(consumer, "in")
		f.sendWith(producer, "second try")
		f.NoError(session.Commit(f.ctx))
		f.NoError(session.Close())
		f.expectLeft(f.queue())
		f.expectLeft(onward, "second try")
	}},
	{"ACommitInDoubtSaysSo", transacting, func(f *fixture) {
		p := f.proxy()
		session := f.session(f.connectTo(failover("", p)), jms.Transacted)
		consumer := f.consumer(jms.AutoAcknowledge, f.queue())
		f.sendWith(f.producerIn(session, f.queue()), "x")
		p.mute.Store(true)
		committing := background(func() error { return session.Commit(f.ctx) })
		f.expect(consumer, "x")
		p.cut()
		err := await(f, committing)
		f.ErrorIs(err, jms.ErrOutcomeUnknown)
		f.NotErrorIs(err, jms.ErrRolledBack)
		f.expectOnly(consumer, f.queue())
	}},
}
