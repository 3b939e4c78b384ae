package conformance

import (
	"context"
	"time"

	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/jms/driver"
)

var connectionCases = []testCase{
	{"CallsObeyTheirContextWhenTheSocketIsFull", 0, func(f *fixture) {
		p := f.proxy()
		conn := f.connectTo(p.url, expectErrors)
		producer := f.producer(conn, f.destination())
		f.sendWith(producer, "first")
		p.full.Store(true)
		large := jms.NewBytesMessage(make([]byte, 3<<20))
		for range 5 {
			_, err := producer.Send(f.briefly(), large)
			f.ErrorIs(err, context.DeadlineExceeded)
		}
		f.ErrorIs(conn.Ping(f.briefly()), context.DeadlineExceeded)
		_, err := f.session(conn, jms.AutoAcknowledge).NewConsumer(f.briefly(), f.destination())
		f.ErrorIs(err, context.DeadlineExceeded)
		_ = conn.Shutdown(f.briefly()) // it fails only if a send had got far enough to be in doubt
	}},
	{"ABrokerThatIsDownIsNamed", 0, func(f *fixture) {
		p := f.proxy()
		p.down.Store(true)
		_, err := f.factory(p.url, jms.Reconnect(true), jms.Credentials("user", "hunter2")).Connect(f.ctx)
		f.ErrorIs(err, jms.ErrUnreachable)
		f.True(jms.Retryable(err))
		f.NotContains(err.Error(), "hunter2")
	}},
	{"AClientIDInUseIsRefused", driver.UniqueClientIDs, func(f *fixture) {
		f.connect(jms.ClientID(f.name))
		_, err := f.factory(f.target.URL).Connect(f.ctx, jms.ClientID(f.name))
		f.ErrorIs(err, jms.ErrClientIDInUse)
	}},
	{"EveryCallObeysItsContextWhenThePeerStopsAnswering", 0, func(f *fixture) {
		p := f.proxy()
		factory := f.factory(p.url, jms.ClientID(f.name), jms.CloseTimeout(50*time.Millisecond), expectErrors)
		conn, err := factory.Connect(f.ctx)
		f.NoError(err)
		session := f.session(conn, jms.AutoAcknowledge)
		producer, consumer := f.producerIn(session, f.destination()), f.consumerIn(session, f.destination())
		var puller *jms.Consumer
		if f.able.Has(jms.Pulling) {
			puller = f.consumerIn(session, f.destination(), jms.Prefetch(0))
		}
		unsubscribes := f.able.Has(jms.DurableSubscriptions | jms.Queues)
		if unsubscribes {
			// The close is not given time for its answer, but the ping is.
			_ = f.consumerIn(session, jms.Topic(f.name+"-kept"), jms.Durable("kept")).Close()
			f.NoError(conn.Ping(f.ctx))
		}
		p.mute.Store(true)

		_, err = producer.Send(f.briefly(), jms.NewTextMessage("x"))
		f.ErrorIs(err, context.DeadlineExceeded)
		_, err = producer.Send(f.ctx, jms.NewTextMessage("x"), jms.SendTimeout(20*time.Millisecond))
		f.ErrorIs(err, context.DeadlineExceeded)
		_, err = consumer.Receive(f.briefly())
		f.ErrorIs(err, context.DeadlineExceeded)
		_, err = session.NewConsumer(f.briefly(), jms.Topic(f.name+"-other"))
		f.ErrorIs(err, context.DeadlineExceeded)
		f.ErrorIs(conn.Ping(f.briefly()), context.DeadlineExceeded)
		if puller != nil {
			_, err = puller.TryReceive(f.briefly())
			f.ErrorIs(err, context.DeadlineExceeded)
		}
		if unsubscribes {
			f.ErrorIs(conn.Unsubscribe(f.briefly(), "kept"), context.DeadlineExceeded)
		}
		_, err = factory.Connect(f.briefly(), jms.ClientID(""))
		f.ErrorIs(err, context.DeadlineExceeded)
		_ = await(f, background(conn.Close)) // It returns, though no goodbye is answered.
	}},
	{"CloseWakesEveryWaiter", 0, func(f *fixture) {
		p := f.proxy()
		conn := f.connectTo(p.url, jms.CloseTimeout(50*time.Millisecond), expectErrors)
		session := f.session(conn, jms.AutoAcknowledge)
		producer, consumer := f.producerIn(session, f.destination()), f.consumerIn(session, f.destination())
		p.mute.Store(true)
		answered := make(chan error, 1)
		f.NoError(producer.SendAsync(f.ctx, jms.NewTextMessage("x"), func(_ jms.SendResult, err error) { answered <- err }))
		receiving := background(func() error { _, err := consumer.Receive(f.ctx); return err })
		sending := background(func() error { _, err := producer.Send(f.ctx, jms.NewTextMessage("x")); return err })
		f.until("both sends have left", func() bool { return conn.Stats().Sent == 2 })

		_ = await(f, background(conn.Close)) // It returns, though no goodbye is answered.
		f.ErrorIs(await(f, receiving), jms.ErrClosed)
		f.ErrorIs(await(f, sending), jms.ErrOutcomeUnknown)
		f.ErrorIs(await(f, answered), jms.ErrOutcomeUnknown)
		f.ErrorIs(producer.SendAsync(f.ctx, jms.NewTextMessage("x"), nil), jms.ErrClosed)
		f.Equal(jms.Closed, conn.State())
	}},
	{"AStuckListenerHoldsUpNobodyAndAListenerMaySend", 0, func(f *fixture) {
		relayed := jms.Topic(f.name + "-relayed")
		listener, downstream := f.consumer(jms.AutoAcknowledge, f.destination()), f.consumer(jms.AutoAcknowledge, relayed)
		producer := f.producer(f.conn(), relayed)
		ctx, stop := context.WithCancel(f.ctx)
		defer stop()
		listening := background(func() error {
			return listener.Listen(ctx, func(ctx context.Context, m *jms.Message) error {
				_, err := producer.Send(f.ctx, &jms.Message{Body: m.Body})
				<-ctx.Done()
				return err
			})
		})
		f.send(f.destination(), "first", "second")
		f.expectOnly(downstream, relayed, "first")
		stop()
		f.NoError(await(f, listening))
	}},
	{"ALostConnectionFailsEverythingWithItsCause", 0, func(f *fixture) {
		p := f.proxy()
		reported := make(chan error, 1)
		conn := f.connectTo(p.url, jms.OnError(offer(reported)))
		session := f.session(conn, jms.AutoAcknowledge)
		producer, consumer := f.producerIn(session, f.destination()), f.consumerIn(session, f.destination())
		p.deaf.Store(true)
		failed := make(chan error, 2)
		f.NoError(producer.SendAsync(f.ctx, jms.NewTextMessage("x"), func(_ jms.SendResult, err error) { failed <- err }))
		p.cut()

		f.ErrorIs(await(f, failed), jms.ErrOutcomeUnknown)
		_, err := consumer.Receive(f.ctx)
		f.ErrorIs(err, jms.ErrConnectionLost)
		_, err = producer.Send(f.ctx, jms.NewTextMessage("x"))
		f.ErrorIs(err, jms.ErrConnectionLost)
		f.NotErrorIs(err, jms.ErrOutcomeUnknown)
		f.ErrorIs(await(f, reported), jms.ErrConnectionLost)
		await(f, conn.Done())
		f.Empty(failed, "a callback runs once")
	}},
	{"APlainURLRecoversWhenAsked", 0, func(f *fixture) {
		p := f.proxy()
		conn := f.connectTo(p.url, jms.Reconnect(true), jms.ReconnectBackOff(time.Millisecond, 50*time.Millisecond, -1))
		session := f.session(conn, jms.AutoAcknowledge)
		producer, consumer := f.producerIn(session, f.destination()), f.consumerIn(session, f.destination())
		p.down.Store(true)
		p.cut()
		f.until("the loss is noticed", func() bool { return conn.State() == jms.Reconnecting })
		f.Error(consumer.Err())
		_, err := producer.Send(f.ctx, jms.NewTextMessage("refused"))
		f.ErrorIs(err, jms.ErrUnreachable, "a send does not wait for a broker that is down")

		p.down.Store(false)
		f.until("it is back", func() bool { return conn.State() == jms.Connected })
		f.sendWith(producer, "after")
		f.expect(consumer, "after")
		f.NoError(consumer.Err())
	}},
	{"ASendInDoubtIsResentUnderItsID", jms.Queues | jms.MessageIDs | jms.DeliveryCounts, func(f *fixture) {
		p := f.proxy()
		conn := f.connectTo(p.url, jms.Reconnect(true))
		producer := f.producer(conn, f.queue())
		doubtful := make(chan jms.SendResult, 2)
		post := func(text string) {
			f.NoError(producer.SendAsync(f.ctx, jms.NewTextMessage(text), func(sent jms.SendResult, err error) {
				if err != nil {
					doubtful <- sent
				}
			}))
		}
		watcher := f.consumer(jms.IndividualAcknowledge, f.queue())
		p.mute.Store(true)
		post("arrived")
		f.expect(watcher, "arrived")
		f.NoError(watcher.Close())
		p.deaf.Store(true)
		post("lost")
		p.cut()
		arrived, lost := await(f, doubtful), await(f, doubtful)

		f.sendWith(producer, "newer")
		for _, failed := range []jms.SendResult{arrived, lost} {
			resent, err := producer.Resend(f.ctx, failed)
			f.NoError(err)
			f.Equal(failed.MessageID, resent.MessageID)
		}
		f.Equal(lost.MessageID, f.expectLeft(f.queue(), "arrived", "newer", "lost")[2].ID)
	}},
}
