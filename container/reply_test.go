package container_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

// echo replies with its request, in a buffer that it uses again.
func echo(seen *recorder[int]) container.Handler {
	buffer := make([]byte, 0, 16)
	return container.Reply(func(_ context.Context, n int) ([]byte, error) {
		seen.add(n)
		return strconv.AppendInt(buffer, int64(n), 10), nil
	})
}

func (f *fixture) echoes() (numbers []int) {
	for _, m := range f.browse(shipped) {
		body, err := m.Body.Bytes()
		require.NoError(f, err)
		n, err := strconv.Atoi(string(body))
		require.NoError(f, err)
		numbers = append(numbers, n)
	}
	return numbers
}

func TestOneWorkerGoesOnWhileRepliesAwaitTheBroker(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		var seen recorder[int]
		f.fill(600)
		release := f.broker.HoldSends(shipped)
		l := f.listen(orders, echo(&seen), container.SendTo(shipped), container.Prefetch(500), mode)
		assert.GreaterOrEqual(f, l.Stats().Replying, 500)
		assert.Len(f, f.browse(orders), 600, "no request is acknowledged before its reply")
		release()
		pass(0)
		assert.Equal(f, upTo(600), f.echoes())
		assert.Empty(f, f.browse(orders))
		assert.EqualValues(f, 600, l.Stats().Handled)
	})
}

func TestARefusedReplyIsSentAgainInOrder(t *testing.T) {
	test := func(f *fixture, mode container.Option) {
		var seen recorder[int]
		f.fill(50)
		lift := f.broker.RefuseSends(shipped)
		l := f.listen(orders, echo(&seen), container.SendTo(shipped), container.Prefetch(20), mode)
		pass(2 * time.Second)
		assert.EqualValues(f, 3, l.Stats().Failed, "only the first is tried, by the policy")
		lift()
		pass(time.Second)
		assert.Equal(f, upTo(50), f.echoes())
		assert.Equal(f, upTo(50), seen.all(), "no handler ran twice")
		assert.Empty(f, f.browse(orders))
	}
	inBothModes(t, test)
	overEach(t, []testbroker.Protocol{testbroker.STOMP}, func(f *fixture) { test(f, container.Transacted(false)) })
}

func TestAReplyThatIsAlwaysRefusedDeadLettersOnlyItsRequest(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		closed := jms.Queue("closed")
		f.broker.RefuseSends(closed)
		f.fill(3)
		f.send(orders, 99, template.ReplyTo(closed))
		f.send(orders, 3)
		l := f.listen(orders, echo(new(recorder[int])), container.SendTo(shipped), container.Prefetch(20), mode)
		pass(5 * time.Second)
		assert.Equal(f, upTo(3), f.echoes())
		pass(time.Second)
		assert.Equal(f, upTo(4), f.echoes())
		assert.Equal(f, []string{"99"}, f.bodies(jms.DeadLetterQueue))
		assert.EqualValues(f, 7, l.Stats().Failed)
	})
}

func TestAReplyThatCannotBeQueuedWaitsItsTurn(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		f.fill(6)
		release := f.broker.HoldSends(shipped)
		f.listen(orders, container.Reply(func(ctx context.Context, n int) (*int, error) {
			if n != 3 {
				return &n, nil
			}
			return nil, container.DeliveryFrom(ctx).Reply(ctx, n)
		}), container.SendTo(shipped), container.Prefetch(20), container.HandlerTimeout(time.Millisecond), mode)
		pass(10 * time.Millisecond)
		release()
		pass(time.Minute)
		assert.Equal(f, []string{"0", "1", "2", "3", "4", "5"}, f.bodies(shipped))
	})
}

func TestStoppingLeavesRequestsWithUnsentRepliesOnTheBroker(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		f.fill(10)
		lift := f.broker.RefuseSends(shipped)
		l := f.listen(orders, echo(new(recorder[int])), container.SendTo(shipped), container.Prefetch(20), mode)
		require.NoError(f, l.end())
		lift()
		assert.Len(f, f.browse(orders), 10)
		f.listen(orders, echo(new(recorder[int])), container.SendTo(shipped), mode)
		pass(time.Second)
		assert.Equal(f, upTo(10), f.echoes())
	})
}

func TestCutsNeitherLoseNorDoubleNorReorderReplies(t *testing.T) {
	for _, transacted := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, testbroker.Failover())
			f.fill(300)
			f.listen(orders, container.Reply(func(_ context.Context, n int) ([]byte, error) {
				switch n % 100 {
				case 30:
					f.broker.LoseConfirmation(shipped)
				case 90:
					time.Sleep(time.Second)
				}
				return []byte(strconv.Itoa(n)), nil
			}), container.SendTo(shipped), container.Prefetch(50), container.Transacted(transacted))
			pass(time.Minute)
			assert.Equal(f, upTo(300), f.echoes(), "transacted: %v", transacted)
			assert.Empty(f, f.browse(orders))
		})
	}
}

func TestARequesterGetsTheRespondersError(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		f.listen(orders, container.Reply(func(context.Context, int) (int, error) { return 0, errDown }), mode)
		began := time.Now()
		_, err := template.Request[int](f.Context(), f.tmpl, orders, 1)
		_, told := errors.AsType[*template.ResponderError](err)
		assert.True(f, told, err)
		assert.ErrorContains(f, err, errDown.Error())
		assert.Equal(f, 6*time.Second, time.Since(began), "once the retries are spent")

		f.send(orders, 2, template.ReplyTo(shipped))
		pass(time.Minute)
		assert.Empty(f, f.browse(shipped), "a sender that did not ask could take it for a reply")
	})
}
