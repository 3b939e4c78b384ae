package conformance

import (
	"errors"

	"github.com/petrel/petrel/jms"
)

var brokerCases = []testCase{
	{"AdvisoriesReportConsumersAndProducers", jms.Advisories, func(f *fixture) {
		consumers := f.consumer(jms.AutoAcknowledge, jms.ConsumerAdvisories(f.queue()))
		producers := f.consumer(jms.AutoAcknowledge, jms.ProducerAdvisories(f.queue()))
		consumer := f.consumer(jms.AutoAcknowledge, f.queue(), jms.Selector("a = 1"))
		added := f.advisory(consumers)
		f.Equal(jms.Advisory{ID: added.ID, Destination: f.queue(), Selector: "a = 1", Count: 1}, added)
		f.NoError(consumer.Close())
		f.Equal(jms.Advisory{ID: added.ID, Removed: true}, f.advisory(consumers))

		f.producer(f.conn(), f.queue())
		f.Equal(1, f.advisory(producers).Count)
	}},
	{"AdvisoriesReportConnectionsAndQueues", jms.Advisories, func(f *fixture) {
		connections := f.consumer(jms.AutoAcknowledge, jms.ConnectionAdvisories())
		conn := f.connect(jms.ClientID(f.name))
		var opened jms.Advisory
		for opened.ClientID != f.name {
			opened = f.advisory(connections)
		}
		f.NoError(conn.Close())
		for f.advisory(connections) != (jms.Advisory{ID: opened.ID, Removed: true}) {
			continue
		}

		f.send(f.queue(), "x")
		queues := f.consumer(jms.AutoAcknowledge, jms.QueueAdvisories())
		for f.advisory(queues).Destination != f.queue() {
			continue
		}
	}},
	{"AnAdvisoryReportsADeadLetter", jms.Advisories | deadLettering, func(f *fixture) {
		advisories := f.consumer(jms.AutoAcknowledge, jms.DeadLetterAdvisories(f.queue()))
		sent := f.sendMessage(f.queue(), f.marked("x"))
		f.NoError(f.receive(f.consumer(jms.IndividualAcknowledge, f.queue())).DeadLetter(errors.New("bad")))
		f.Equal(sent.MessageID, f.advisory(advisories).ID)
		f.expect(f.deadLetters(), "x")
	}},
	{"StatisticsCountMessages", jms.Statistics, func(f *fixture) {
		name := f.configured("")
		a, b := jms.Queue(name+".a"), jms.Queue(name+".b")
		f.send(a, "1", "2", "3")
		f.send(b, "1")
		f.expect(f.consumer(jms.AutoAcknowledge, a), "1")

		stats, err := f.conn().DestinationStatistics(f.ctx, a)
		f.NoError(err)
		f.Len(stats, 1)
		f.Equal(a, stats[0].Destination)
		f.Equal([]int64{3, 1, 2, 1}, []int64{stats[0].Enqueued, stats[0].Dequeued, stats[0].Size, stats[0].Consumers})
		stats, err = f.conn().DestinationStatistics(f.ctx, jms.Queue(name+".*"))
		f.NoError(err)
		f.Len(stats, 2)
		stats, err = f.conn().DestinationStatistics(f.ctx, jms.Queue(name+".none"))
		f.NoError(err)
		f.Empty(stats)

		broker, err := f.conn().BrokerStatistics(f.ctx)
		f.NoError(err)
		f.NotEmpty(broker.Name)
		f.GreaterOrEqual(broker.Enqueued, int64(4))
	}},
}

func (f *fixture) advisory(c *jms.Consumer) jms.Advisory {
	f.Helper()
	advisory, ok := f.receive(c).Advisory()
	f.True(ok, "it is not an advisory")
	return advisory
}
