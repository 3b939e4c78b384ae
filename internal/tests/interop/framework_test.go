package interop

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/samber/do"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/container/wiring"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

type order struct {
	ID   int    `json:"id"`
	Note string `json:"note"`
}

// app is one program on one protocol. It uses a queue if there are queues.
type app struct {
	*testbroker.Broker
	tmpl   *template.Template
	can    jms.Capabilities
	orders jms.Destination
}

func overEachDriver(t *testing.T, test func(*testing.T, app), options ...testbroker.Option) {
	for _, protocol := range protocols {
		t.Run(string(protocol), func(t *testing.T) {
			b := testbroker.Start(t, append(options, testbroker.Over(protocol), testbroker.LogLevel(slog.LevelError+1))...)
			a := app{Broker: b, tmpl: must(template.New(b.Factory())), can: b.Factory().Capabilities(), orders: jms.Topic("orders")}
			if a.can.Has(jms.Queues) {
				a.orders = jms.Queue("orders")
			}
			test(t, a)
		})
	}
}

func (a app) collect(options ...container.Option) <-chan order {
	handled := make(chan order, 1000)
	if !a.can.Has(jms.DeadLetters) {
		options = append(options, container.DeadLetterTo(jms.Topic("failed")))
	}
	a.Listen(a.orders, container.Handle(func(_ context.Context, o order) error {
		handled <- o
		return nil
	}), options...)
	return handled
}

func next[T any](t *testing.T, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-patient(t).Done():
		t.Fatal("nothing arrived")
	}
	return value
}

func TestTemplateReachesAContainerInOrder(t *testing.T) {
	overEachDriver(t, func(t *testing.T, a app) {
		const count = 300
		handled, confirmed := a.collect(container.Prefetch(10)), make(chan error, count)
		for i := range count {
			require.NoError(t, a.tmpl.SendAsync(patient(t), a.orders, order{i, "🐦"}, func(_ jms.SendResult, err error) { confirmed <- err }))
		}
		for i := range count {
			require.NoError(t, next(t, confirmed))
			require.Equal(t, order{i, "🐦"}, next(t, handled))
		}
		a.WaitUntilHandled()
	})
}

type inbox chan order

func (in inbox) Take(_ context.Context, o order) error {
	in <- o
	return nil
}

func TestWiredApplicationChangesProtocolByItsURL(t *testing.T) {
	overEachDriver(t, func(t *testing.T, a app) {
		const file = `
connections:
  default: {url: "${URL}"}
listeners:
  orders: {destination: "topic://orders", deadLetterTo: "topic://failed"}
`
		injector, handled := do.New(), make(inbox, 1)
		do.ProvideValue(injector, handled)
		wiring.Handle(injector, "orders", inbox.Take)
		a.Run(must(wiring.New(injector, wiring.YAML("app.yaml", []byte(file)), wiring.Env(map[string]string{"URL": a.InProcessURL()}))))
		must(do.MustInvoke[*template.Template](injector).Send(patient(t), jms.Topic("orders"), order{ID: 7}))
		require.Equal(t, order{ID: 7}, next(t, handled))
	})
}

func TestFailingHandlerIsRetriedAndThenDeadLettered(t *testing.T) {
	overEachDriver(t, func(t *testing.T, a app) {
		options := []container.Option{container.Redelivery(jms.RedeliveryPolicy{MaxRedeliveries: 2, InitialDelay: time.Hour, Delay: time.Hour})}
		dead := jms.DeadLetterQueue
		if !a.can.Has(jms.DeadLetters) {
			dead = jms.Topic("failed")
			a.Subscribe(dead)
			options = append(options, container.DeadLetterTo(dead))
		}
		attempts := make(chan int, 10)
		a.Listen(a.orders, container.HandlerFunc(func(_ context.Context, d *container.Delivery) error {
			attempts <- d.Message.DeliveryCount
			return errors.New("no stock")
		}), options...)
		a.Send(a.orders, order{ID: 1})
		for want := 1; want <= 3; want++ {
			a.Settle()
			require.Len(t, attempts, 1)
			require.Equal(t, want, <-attempts)
			a.Advance(time.Hour)
		}
		require.Equal(t, order{ID: 1}, testbroker.Receive[order](a.Broker, dead))
	})
}

func TestRequestAndReply(t *testing.T) {
	overEachDriver(t, func(t *testing.T, a app) {
		if !a.can.Has(jms.Headers) {
			_, err := template.Request[int](patient(t), a.tmpl, a.orders, order{ID: 21})
			require.ErrorIs(t, err, jms.ErrUnsupported)
			return
		}
		a.Listen(a.orders, container.Reply(func(_ context.Context, o order) (int, error) { return 2 * o.ID, nil }))
		require.Equal(t, 42, must(template.Request[int](patient(t), a.tmpl, a.orders, order{ID: 21})))
	})
}

func TestFailoverCarriesOnAfterARestart(t *testing.T) {
	overEachDriver(t, func(t *testing.T, a app) {
		var options []container.Option
		if !a.orders.IsQueue() {
			options = append(options, container.ClientID("app"), container.Durable("orders"))
		}
		handled := a.collect(options...)
		must(a.tmpl.Send(patient(t), a.orders, order{ID: 1}))
		require.Equal(t, 1, next(t, handled).ID)
		a.Settle()

		a.Stop()
		sent := make(chan error, 1)
		go func() {
			_, err := a.tmpl.Send(patient(t), a.orders, order{ID: 2})
			sent <- err
		}()
		a.Restart()
		require.NoError(t, next(t, sent))
		require.Equal(t, 2, next(t, handled).ID)
	}, testbroker.Failover())
}

func TestFailoverResendsWhatWasNotConfirmed(t *testing.T) {
	overEachDriver(t, func(t *testing.T, a app) {
		if !a.orders.IsQueue() {
			a.Subscribe(a.orders)
		}
		a.LoseConfirmation(a.orders)
		must(a.tmpl.Send(patient(t), a.orders, order{ID: 1}))
		// The broker knows a message that is sent again by its id, which needs a header.
		want := []order{{ID: 1}, {ID: 1}}
		if a.can.Has(jms.Headers) {
			want = want[:1]
		}
		require.Equal(t, want, testbroker.Peek[order](a.Broker, a.orders))
	}, testbroker.Failover())
}

func TestWhatAProtocolLacksIsRefusedWhenBuilding(t *testing.T) {
	overEachDriver(t, func(t *testing.T, a app) {
		listener := func(d jms.Destination, options ...container.Option) error {
			_, err := container.New(a.Factory(), d, container.Handle(func(context.Context, order) error { return nil }),
				append(options, container.ErrorHandler(func(container.Failure) {}))...)
			return err
		}
		sender := func(option template.SendOption) error {
			_, err := template.New(a.Factory(), template.Defaults(option))
			return err
		}
		for needed, err := range map[jms.Capabilities]error{
			jms.Queues:       listener(jms.Queue("q")),
			jms.Selectors:    listener(a.orders, container.Selector("id = 1")),
			jms.Transactions: listener(a.orders, container.Transacted(true)),
			jms.Delays:       sender(template.Delay(time.Second)),
			jms.Expiry:       sender(template.TimeToLive(time.Second)),
		} {
			if a.can.Has(needed) {
				require.NoError(t, err, needed.String())
			} else {
				require.ErrorIs(t, err, jms.ErrUnsupported, needed.String())
			}
		}
	})
}
