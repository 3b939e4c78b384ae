package conformance

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/stretchr/testify/assert"

	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/jms/driver"
)

var sendingCases = []testCase{
	{"CallbacksRunOnceEachInSendOrder", 0, func(f *fixture) {
		consumer := f.consumer(jms.AutoAcknowledge, f.destination())
		producer := f.producer(f.connect(), f.destination(), jms.MaxInFlight(16, 1<<20))
		var confirmed []string
		for _, text := range numbers(200) {
			f.NoError(producer.SendAsync(f.ctx, jms.NewTextMessage(text), func(sent jms.SendResult, err error) {
				assert.NoError(f.T, err)
				assert.NotEmpty(f.T, sent.MessageID)
				confirmed = append(confirmed, sent.Message.Body.String())
			}))
		}
		f.NoError(producer.Flush(f.ctx))
		f.Equal(numbers(200), confirmed)
		f.expectOnly(consumer, f.destination(), numbers(200)...)
	}},
	{"GoroutinesShareAProducer", 0, func(f *fixture) {
		const senders, each = 8, 15
		consumer := f.consumer(jms.AutoAcknowledge, f.destination())
		producer := f.producer(f.connect(), f.destination())
		var group sync.WaitGroup
		for sender := range senders {
			group.Go(func() {
				for _, n := range numbers(each) {
					_, err := producer.Send(f.ctx, jms.NewTextMessage(fmt.Sprint(sender, " ", n)))
					assert.NoError(f.T, err)
				}
			})
		}
		group.Wait()
		got := map[string][]string{}
		for range senders * each {
			sender, n, _ := strings.Cut(f.text(f.receive(consumer)), " ")
			got[sender] = append(got[sender], n)
		}
		for _, sender := range numbers(senders) {
			f.Equal(numbers(each), got[sender])
		}
	}},
	{"ACallbackMaySend", 0, func(f *fixture) {
		consumer := f.consumer(jms.AutoAcknowledge, f.destination())
		producer := f.producer(f.connect(), f.destination())
		f.NoError(producer.SendAsync(f.ctx, jms.NewTextMessage("first"), func(jms.SendResult, error) {
			_, err := producer.Send(f.ctx, jms.NewTextMessage("second"))
			assert.NoError(f.T, err)
		}))
		f.NoError(producer.Flush(f.ctx))
		f.expect(consumer, "first", "second")
	}},
	{"ShutdownDeliversWhatWasNotWaitedFor", 0, func(f *fixture) {
		consumer := f.consumer(jms.AutoAcknowledge, f.destination())
		conn := f.connect(jms.UseAsyncSend(true))
		f.sendWith(f.producer(conn, f.destination()), numbers(50)...)
		f.NoError(conn.Shutdown(f.ctx))
		f.expect(consumer, numbers(50)...)
	}},
	{"OnlyAPersistentSendWaitsByDefault", 0, func(f *fixture) {
		p := f.proxy()
		conn := f.connectTo(p.url, expectErrors)
		producer := f.producer(conn, f.destination())
		f.sendWith(producer, "while all is well")
		p.mute.Store(true)
		send := func(ctx context.Context, opts ...jms.SendOption) error {
			_, err := producer.Send(ctx, jms.NewTextMessage("x"), opts...)
			return err
		}
		f.NoError(send(f.ctx, jms.Persistent(false)))
		f.NoError(send(f.ctx, jms.UseAsyncSend(true)))
		for _, opts := range [][]jms.SendOption{nil, {jms.Persistent(false), jms.AlwaysSyncSend(true)}} {
			f.ErrorIs(send(f.briefly(), opts...), context.DeadlineExceeded)
		}
		p.cut()
		await(f, conn.Done())
	}},
	{"AWindowIsRefilledAsTheBrokerAccepts", jms.ProducerWindows, func(f *fixture) {
		consumer := f.consumer(jms.AutoAcknowledge, f.destination())
		p := f.proxy()
		conn := f.connectTo(p.url, expectErrors)
		producer := f.producer(conn, f.destination(), jms.ProducerWindow(4096), jms.Persistent(false))
		f.sendWith(producer, numbers(100)...)
		f.expect(consumer, numbers(100)...)

		p.mute.Store(true)
		var err error
		for sent := 0; err == nil; sent++ {
			f.Less(sent, 10, "each message costs over 1 KiB of the window")
			_, err = producer.Send(f.briefly(), jms.NewTextMessage("x"))
		}
		f.ErrorIs(err, context.DeadlineExceeded)
		f.NotErrorIs(err, jms.ErrOutcomeUnknown)
		p.cut()
		await(f, conn.Done())
	}},
	{"ABlockedProducerNeverHoldsUpAcknowledgements", jms.Queues | jms.ProducerWindows, func(f *fixture) {
		const count = 40
		queue := jms.Queue(f.configured(SmallQueues))
		consumer := f.consumer(jms.AutoAcknowledge, queue, jms.Prefetch(1))
		producer := f.producer(f.conn(), queue, jms.Persistent(false), jms.ProducerWindow(16<<10))
		sending := background(func() (err error) {
			for i := 0; i < count && err == nil; i++ {
				_, err = producer.Send(f.ctx, jms.NewBytesMessage(bytes.Repeat([]byte{byte(i)}, 10<<10)))
			}
			return err
		})
		f.until("the queue is full", func() bool { return f.conn().Stats().Sent >= 6 })
		// ActiveMQ lets a send overtake one that it has parked, so order is not checked.
		distinct := map[byte]bool{}
		for range count {
			data, err := f.receive(consumer).Body.Bytes()
			f.NoError(err)
			distinct[data[0]] = true
		}
		f.Len(distinct, count)
		f.NoError(await(f, sending))
	}},
	{"ARefusalReachesTheCallbackWithItsMessage", refusing, func(f *fixture) {
		gone := f.deletedQueue()
		m, failed := jms.NewTextMessage("x"), make(chan error, 1)
		f.NoError(f.producer(f.conn(), jms.Destination{}).SendAsyncTo(f.ctx, gone, m, func(sent jms.SendResult, err error) {
			assert.Same(f.T, m, sent.Message)
			assert.NotEmpty(f.T, sent.MessageID)
			failed <- err
		}))
		err := await(f, failed)
		f.ErrorIs(err, jms.ErrInvalidDestination)
		f.NotErrorIs(err, jms.ErrOutcomeUnknown)
		f.False(jms.Retryable(err))
	}},
	{"ARefusedOneWaySendReachesOnError", refusing, func(f *fixture) {
		failed := make(chan error, 1)
		producer := f.producer(f.connect(jms.OnError(offer(failed))), jms.Destination{})
		_, err := producer.SendTo(f.ctx, f.deletedQueue(), jms.NewTextMessage("x"), jms.Persistent(false))
		f.NoError(err)
		f.ErrorIs(await(f, failed), jms.ErrInvalidDestination)
	}},
	{"ARequestIsAnsweredOnATemporaryQueue", jms.TemporaryDestinations | jms.Headers, func(f *fixture) {
		service := f.consumer(jms.AutoAcknowledge, f.destination())
		client := f.connect()
		replies, err := client.NewTemporaryQueue(f.ctx)
		f.NoError(err)
		answers := f.consumerIn(f.session(client, jms.AutoAcknowledge), replies)
		_, err = f.producer(client, f.destination()).Send(f.ctx, &jms.Message{Body: jms.Text("ping"), ReplyTo: replies, CorrelationID: "1"})
		f.NoError(err)

		request := f.receive(service)
		_, err = f.producer(f.conn(), request.ReplyTo).Send(f.ctx, &jms.Message{Body: jms.Text("pong"), CorrelationID: request.CorrelationID})
		f.NoError(err)
		f.Equal("1", f.expect(answers, "pong")[0].CorrelationID)
	}},
}

// refusing is what it takes to have a send to a deletedQueue refused.
const refusing = jms.TemporaryDestinations | jms.DestinationRemoval | driver.DeletionChecks

func (f *fixture) deletedQueue() jms.Destination {
	f.Helper()
	queue, err := f.conn().NewTemporaryQueue(f.ctx)
	f.NoError(err)
	f.NoError(f.conn().DeleteDestination(f.ctx, queue))
	return queue
}
