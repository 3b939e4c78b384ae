package amqp_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/internal/conformance"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/amqp"
	"github.com/petrel/petrel/template"
)

func TestConformanceOnPetrel(t *testing.T) {
	conformance.Run(t, conformance.Target{URL: peer.Petrel(t, "amqp").URL("amqp")})
}

func TestRabbitMQ(t *testing.T) {
	b := peer.RabbitMQ(t)
	url := b.URL("amqp") + "?amqp.broker=rabbitmq"
	named, err := jms.NewConnectionFactory(url)
	require.NoError(t, err)
	defer named.Close()
	t.Run("conformance", func(t *testing.T) {
		shown := conformance.Run(t, conformance.Target{URL: url})
		require.Empty(t, (named.Capabilities() &^ shown).String(), "claimed, but shown by no case")
	})

	// With no amqp.broker option, the driver has to recognise RabbitMQ.
	factory, err := jms.NewConnectionFactory(b.URL("amqp"), jms.Credentials("guest", "guest"))
	require.NoError(t, err)
	defer factory.Close()
	tmpl, err := template.New(factory)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	orders := jms.Queue("orders/eu")

	_, err = tmpl.Send(ctx, orders, "delayed", template.Delay(time.Hour))
	require.ErrorIs(t, err, jms.ErrUnsupported)
	_, err = factory.Connect(ctx, jms.Credentials("guest", "wrong"))
	require.ErrorIs(t, err, jms.ErrLoginRefused)

	_, err = tmpl.Send(ctx, orders, "kept")
	require.NoError(t, err)
	b.Restart()
	_, err = template.Receive[string](ctx, tmpl, orders)
	require.ErrorContains(t, err, "amqp.broker=rabbitmq")
	tmpl, err = template.New(named)
	require.NoError(t, err)
	got, err := template.Receive[string](ctx, tmpl, orders)
	require.NoError(t, err)
	require.Equal(t, "kept", got)
}
