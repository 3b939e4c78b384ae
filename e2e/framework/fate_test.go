package framework_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// failingBelow asks for a retry in an hour for the numbers below n.
func failingBelow(n int) container.Handler {
	return container.Handle(func(_ context.Context, got int) error {
		if got < n {
			return container.RetryAfter(time.Hour, errDown)
		}
		return nil
	})
}

func (l listener) awaitDeadLettered(n int) {
	l.client.Helper()
	l.client.await("it has given up", func() bool { return l.Stats().DeadLettered >= uint64(n) })
}

// takeDeadLetter removes the dead letter with this id, so that no later case meets it.
func (c *client) takeDeadLetter(id string) *jms.Message {
	c.Helper()
	m := c.receive(jms.DeadLetterQueue)
	assert.Equal(c, id, m.OriginalID())
	return m
}

func (c *client) sendForID(to jms.Destination, v any) string {
	c.Helper()
	sent, err := c.tmpl.Send(c.Context(), to, v)
	require.NoError(c, err)
	return sent.MessageID
}

func badMessagesHoldUpNoHealthyOne(c *client) {
	c.fill(61)
	l := c.listen(c.queue, failingBelow(60), container.Concurrency("5-50"))
	l.awaitHandled(1)
	assert.NoError(c, l.Ready())
}

func oneGroupsRetryStopsNoOther(c *client) {
	_, err := template.SendBatch(c.Context(), c.tmpl, c.queue, upTo(50), template.Group("a"))
	require.NoError(c, err)
	c.send(c.queue, 50, template.Group("b"))
	l := c.listen(c.queue, failingBelow(50), container.Concurrency("5-50"), container.Prefetch(10))
	l.awaitHandled(1)
	assert.EqualValues(c, 1, l.Stats().Failed)
}

// reconnectsKeepThePolicy has a new connection and consumer take over after each try.
func reconnectsKeepThePolicy(c *client) {
	const delay = 500 * time.Millisecond
	var mu sync.Mutex
	var tries []time.Time
	id := c.sendForID(c.queue, 1)
	l := c.listen(c.queue, container.Handle(func(context.Context, int) error {
		mu.Lock()
		defer mu.Unlock()
		tries = append(tries, time.Now())
		return errDown
	}), container.Concurrency("4"), container.Redelivery(jms.RedeliveryPolicy{MaxRedeliveries: 2, InitialDelay: delay}))
	for n := range uint64(2) {
		c.await("it has failed", func() bool { return l.Stats().Failed > n })
		require.NoError(c, l.Stop(c.Context()))
		l.Start()
	}
	c.takeDeadLetter(id)
	l.end()
	require.Len(c, tries, 3)
	assert.GreaterOrEqual(c, min(tries[1].Sub(tries[0]), tries[2].Sub(tries[1])), delay)
}

func nothingVanishes(c *client) {
	acknowledgeAndFail := container.Handle(func(_ context.Context, m *jms.Message) error {
		assert.NoError(c, m.Acknowledge())
		return container.Permanent(errDown)
	})
	id := c.sendForID(c.queue, 1)
	c.listen(c.queue, acknowledgeAndFail).awaitDeadLettered(1)
	undertaker := c.listen(jms.DeadLetterQueue, acknowledgeAndFail)
	undertaker.awaitDeadLettered(1)
	undertaker.end()
	c.takeDeadLetter(id)

	topic := jms.Topic(c.queue.Name())
	c.listen(topic, acknowledgeAndFail).awaitState(container.Running)
	assert.Equal(c, topic, c.takeDeadLetter(c.sendForID(topic, 2)).OriginalDestination)
}

func prefetchShrinksForLargeMessages(c *client) {
	const large, messages = 3 << 20, 24
	var stuck atomic.Bool
	release := make(chan struct{})
	l := c.listen(c.queue, container.Handle(func(_ context.Context, m *jms.Message) error {
		if stuck.Load() {
			<-release
		}
		return nil
	}))
	sent := 0
	for ; l.Stats().Prefetch < 4*messages; sent += 100 {
		c.fill(100)
		l.awaitHandled(sent + 100)
	}
	stuck.Store(true)
	for range messages {
		c.send(c.queue, make([]byte, large))
	}
	c.await("the window is full", func() bool { return l.Stats().Waiting >= 15 })
	c.browse(newQueue()) // time for any more to arrive
	assert.Less(c, l.Stats().Waiting, 20)
	close(release)
	l.awaitHandled(sent + messages)
}

func oversizedMessage(c *client) {
	id := c.sendForID(c.queue, strings.Repeat("x", 200_000))
	c.send(c.queue, "small")
	small := newClient(c.TB, c.broker, c.broker.URL("tcp")+"?wireFormat.maxFrameSize=100000")
	l := small.listen(c.queue, container.Handle(func(context.Context, *jms.Message) error { return nil }))
	l.awaitHandled(1)
	assert.Contains(c, c.takeDeadLetter(id).DeadLetterCause(), "too large")
	assert.Zero(c, l.Stats().Recoveries)
}
