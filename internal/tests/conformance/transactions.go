package conformance

import (
	"errors"

	"github.com/petrel/petrel/jms"
)

const transacting = jms.Queues | jms.Transactions

var transactionCases = []testCase{
	{"SendsAppearOnlyAtCommit", transacting, func(f *fixture) {
		session := f.session(f.connect(), jms.Transacted)
		producer := f.producerIn(session, f.queue())
		f.NoError(session.Commit(f.ctx), "an empty transaction")
		f.sendWith(producer, "rolled back")
		f.NoError(session.Rollback(f.ctx))
		f.sendWith(producer, "a", "b")
		f.NoError(session.Connection().Ping(f.ctx))
		f.expectLeft(f.queue())
		f.NoError(session.Commit(f.ctx))
		f.sendWith(producer, "closed")
		f.NoError(session.Close())
		f.expectLeft(f.queue(), "a", "b")
	}},
	{"AReceiveAndASendCommitTogether", transacting, func(f *fixture) {
		onward := jms.Queue(f.name + "-onward")
		f.send(f.queue(), "a", "b", "c")
		session := f.session(f.connect(), jms.Transacted)
		consumer, producer := f.consumerIn(session, f.queue(), promptly(3)), f.producerIn(session, onward)
		f.expect(consumer, "a", "b")
		f.sendWith(producer, "first try")
		f.NoError(session.Rollback(f.ctx))
		f.Equal(2, f.expect(consumer, "a", "b")[1].DeliveryCount)
		f.sendWith(producer, "second try")
		f.NoError(session.Commit(f.ctx))
		f.expect(consumer, "c")
		f.NoError(session.Close())
		f.expectLeft(f.queue(), "c")
		f.expectLeft(onward, "second try")
	}},
	{"ARefusedSendFailsItsTransaction", transacting | refusing, func(f *fixture) {
		session := f.session(f.connect(expectErrors), jms.Transacted)
		producer := f.producerIn(session, jms.Destination{})
		for _, d := range []jms.Destination{f.queue(), f.deletedQueue()} {
			_, err := producer.SendTo(f.ctx, d, jms.NewTextMessage("x"))
			f.NoError(err)
		}
		f.ErrorIs(session.Commit(f.ctx), jms.ErrRolledBack)
		f.expectLeft(f.queue())
	}},
	{"ATransactionOutlivesItsConsumer", transacting, func(f *fixture) {
		f.send(f.queue(), "a", "b")
		session := f.session(f.connect(), jms.Transacted)
		consumer := f.consumerIn(session, f.queue())
		f.expect(consumer, "a")
		f.NoError(consumer.Close())
		f.NoError(session.Commit(f.ctx))
		f.expectLeft(f.queue(), "b")
	}},
	{"ATransactionMayBeLargerThanThePrefetch", transacting | jms.PrefetchChanges, func(f *fixture) {
		f.send(f.queue(), numbers(24)...)
		session := f.session(f.connect(), jms.Transacted)
		consumer := f.consumerIn(session, f.queue(), jms.Prefetch(2))
		for _, half := range [][]string{numbers(24)[:12], numbers(24)[12:]} {
			f.expect(consumer, half...)
			f.NoError(session.Commit(f.ctx))
		}
		f.NoError(session.Close())
		f.expectLeft(f.queue())
	}},
	{"TooManyRollbacksDeadLetter", transacting | deadLettering, func(f *fixture) {
		f.sendMessage(f.queue(), f.marked("bad"))
		session := f.session(f.connect(), jms.Transacted)
		consumer := f.consumerIn(session, f.queue(), promptly(2))
		for delivery := 1; delivery <= 3; delivery++ {
			f.Equal(delivery, f.expect(consumer, "bad")[0].DeliveryCount)
			f.NoError(session.RollbackCause(f.ctx, errors.New("still bad")))
		}
		if dead := f.expect(f.deadLetters(), "bad")[0]; f.able.Has(jms.DeadLetterCauses) {
			f.Contains(dead.DeadLetterCause(), "still bad")
		}
		f.expectOnly(consumer, f.queue())
	}},
	{"AClosedConsumerUsesUpNoRetry", transacting | deadLettering | jms.DeliveryCounts, func(f *fixture) {
		f.sendMessage(f.queue(), f.marked("fatal"))
		for range 2 {
			conn := f.connect()
			f.expect(f.consumerIn(f.session(conn, jms.Transacted), f.queue(), promptly(1)), "fatal")
			f.NoError(conn.Close())
		}
		f.expect(f.consumer(jms.Transacted, f.queue(), promptly(1)), "fatal")
	}},
	{"TransactionsShareAnIndividualConsumer", transacting, func(f *fixture) {
		f.send(f.queue(), "a", "b", "c")
		consumer := f.consumer(jms.IndividualAcknowledge, f.queue())
		got := f.expect(consumer, "a", "b", "c")
		one, other := f.session(f.conn(), jms.Transacted), f.session(f.conn(), jms.Transacted)
		f.NoError(one.Acknowledge(got[0]))
		f.NoError(one.Acknowledge(got[2]))
		f.NoError(other.Acknowledge(got[1]))
		f.NoError(other.Commit(f.ctx))
		f.NoError(one.Rollback(f.ctx))
		f.NoError(other.Acknowledge(got[2]))
		f.NoError(other.Commit(f.ctx))
		f.NoError(consumer.Close())
		f.expectLeft(f.queue(), "a")
	}},
}
