package simulation_test

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/jms"
)

// step does one thing. The more often a thing is listed, the likelier it is.
func (w *world) step() {
	pick(w.random,
		w.send, w.send, w.send, w.send, w.send,
		w.wait, w.wait, w.wait, w.wait, w.wait,
		w.cutConnections, w.cutConnections, w.restartBroker, w.deploy, w.deploy, w.pause, w.resume,
		w.poll, w.openIdler, w.closeIdlers, w.crashConsumers, w.rejectDeadLetters, w.replay, w.replay,
	)()
}

func (w *world) send() {
	r := w.random
	first := pick(r, w.listeners...)
	session := w.session(jms.AutoAcknowledge)
	defer session.Close()
	producer, err := session.NewProducer(w.t.Context(), first.from)
	require.NoError(w.t, err)
	mostlyBad := oneIn(r, 4)
	for range pick(r, 1, 2, 3, 8) {
		body := order{N: w.model.nextNumber(), Customer: pick(r, "ada", "bo", "cy")}
		m, err := codec.Default().Encode(body)
		require.NoError(w.t, err)
		m.SetProperty("n", body.N)
		if first.ordering == byGroup {
			m.GroupID = body.Customer
		}
		for _, l := range w.listeners {
			if l.from != first.from {
				continue
			}
			s := script{work: pick(r, 0, 0, 100*time.Millisecond)}
			if mostlyBad || oneIn(r, 4) {
				s.failures = pick(r, 1, 2, math.MaxInt)
				s.failure = pick(r, transient, transient, panics, permanent, postpones, acksThenFails)
			}
			w.model.expect(l, body, s)
		}
		sent, err := producer.Send(w.t.Context(), m)
		require.NoError(w.t, err)
		w.model.identify(body.N, sent.MessageID)
	}
}

func (w *world) wait() {
	time.Sleep(pick(w.random, 60*time.Millisecond, time.Second, 5*time.Second, 20*time.Second, 45*time.Second))
}

func (w *world) cutConnections() {
	w.model.duringCut("every connection is cut", func() {
		w.broker.DropConnections()
		synctest.Wait()
	})
	w.closeIdlers()
}

func (w *world) restartBroker() {
	w.model.duringCut("the broker restarts", func() {
		require.NoError(w.t, w.broker.Close())
		synctest.Wait()
	})
	w.startBroker()
	w.closeIdlers()
}

func (w *world) deploy() {
	l := pick(w.random, w.listeners...)
	i := w.random.IntN(l.replicas)
	w.model.tell("replica %d of %s stops for a deployment", i+1, l.name)
	l.running[i].stop()
	if oneIn(w.random, 2) {
		w.send()
		pick(w.random, w.wait, w.poll, w.crashConsumers, w.restartBroker)()
	}
	w.model.tell("replica %d of %s starts anew", i+1, l.name)
	l.running[i] = w.startReplica(l)
	synctest.Wait()
	w.model.excuseWaiting(l)
}

func (w *world) pause() {
	l := pick(w.random, w.listeners...)
	w.model.tell("%s is paused", l.name)
	w.model.setPaused(l, true)
	for _, r := range l.running {
		r.Pause()
	}
}

func (w *world) resume() {
	for _, l := range w.listeners {
		if w.model.setPaused(l, false) {
			w.model.tell("%s is resumed", l.name)
		}
		for _, r := range l.running {
			r.Resume()
		}
	}
}

// prefetching returns a plain consumer once the broker has sent it all that it will.
func (w *world) prefetching(session *jms.Session, queue jms.Destination) *jms.Consumer {
	consumer, err := session.NewConsumer(w.t.Context(), queue, jms.Prefetch(100))
	require.NoError(w.t, err)
	synctest.Wait()
	return consumer
}

// poll is Spring's container with a transaction manager: a new consumer for each message.
func (w *world) poll() {
	w.model.tell("a plain consumer subscribes, takes one message and closes, eight times")
	for range 8 {
		session := w.session(jms.Transacted)
		if m := w.prefetching(session, orders).Poll(); m != nil {
			w.model.takePlainly(w.listeners[0], m)
			require.NoError(w.t, session.Commit(w.t.Context()))
		}
		require.NoError(w.t, session.Close())
	}
}

// subscribeIdly returns a new connection whose consumer handles nothing.
func (w *world) subscribeIdly(factory *jms.ConnectionFactory, queue jms.Destination) *jms.Connection {
	conn, err := factory.Connect(w.t.Context())
	require.NoError(w.t, err)
	session, err := conn.NewSession(jms.IndividualAcknowledge)
	require.NoError(w.t, err)
	w.prefetching(session, queue).Poll()
	return conn
}

func (w *world) openIdler() {
	w.model.tell("a plain consumer subscribes to %s, and handles nothing", orders)
	w.model.setRival(w.listeners[0], true)
	w.idlers = append(w.idlers, w.subscribeIdly(w.factory, orders))
}

func (w *world) closeIdlers() {
	if len(w.idlers) == 0 {
		return
	}
	w.model.tell("the idle consumers close")
	for _, conn := range w.idlers {
		require.NoError(w.t, conn.Close())
	}
	w.idlers = nil
	w.model.setRival(w.listeners[0], false)
}

func (w *world) crashConsumers() {
	queue := pick(w.random, orders, jms.DeadLetterQueue)
	w.model.tell("eight plain consumers of %s in turn lose their connection", queue)
	factory, err := jms.NewConnectionFactory(w.url+doomed, jms.Logger(silent))
	require.NoError(w.t, err)
	for range 8 {
		w.subscribeIdly(factory, queue)
		w.broker.DropConnections(mainConnector)
		synctest.Wait()
	}
	require.NoError(w.t, factory.Close())
}

func (w *world) rejectDeadLetters() {
	w.model.tell("a reader of %s rejects what it holds", jms.DeadLetterQueue)
	session := w.session(jms.IndividualAcknowledge)
	consumer := w.prefetching(session, jms.DeadLetterQueue)
	for range consumer.Stats().Buffered {
		require.NoError(w.t, consumer.Poll().DeadLetter(errors.New("the reader failed")))
	}
	require.NoError(w.t, session.Close())
}

// replay selects the dead letters that are there now, so the model knows which will move.
func (w *world) replay() {
	queue, asOperator, fixed := pick(w.random, jms.DeadLetterQueue, jms.DeadLetterQueue, failed), oneIn(w.random, 2), oneIn(w.random, 2)
	dead := w.deadLetters(queue)
	if len(dead) == 0 {
		return
	}
	var terms []string
	for _, p := range dead {
		terms = append(terms, fmt.Sprintf("n = %d AND (originalSubscriptionName IS NULL OR originalSubscriptionName = '%s')", p.n, p.listener))
	}
	selection := queueSelection(queue)
	selection.Selector = strings.Join(terms, " OR ")
	var err error
	if asOperator {
		w.model.replayed("an operator retries "+queue.String(), dead, fixed)
		selection.Limit = len(dead)
		_, err = w.admin.Retry(selection)
	} else {
		w.model.replayed("a client replays "+queue.String(), dead, fixed)
		conn := w.connect()
		_, err = conn.ReplayDeadLetters(w.t.Context(), queue, jms.Selector(selection.Selector))
		err = errors.Join(err, conn.Close())
	}
	require.NoError(w.t, err)
}
