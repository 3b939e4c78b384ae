package sending_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

func TestTemplateOnActiveMQ(t *testing.T) {
	broker := peer.ActiveMQ(t, "tcp")
	newTemplate := func(t *testing.T) *template.Template {
		factory, err := jms.NewConnectionFactory(broker.URL("tcp"))
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, factory.Close()) })
		tmpl, err := template.New(factory, template.ReceiveTimeout(time.Minute))
		require.NoError(t, err)
		return tmpl
	}

	t.Run("a loop of receives takes nothing ahead", func(t *testing.T) {
		queue, looping, other := jms.Queue("numbers"), newTemplate(t), newTemplate(t)
		numbers := make([]int, 200)
		for i := range numbers {
			numbers[i] = i
		}
		_, err := template.SendBatch(t.Context(), looping, queue, numbers)
		require.NoError(t, err)
		for _, want := range numbers {
			tmpl := looping
			if want%20 == 19 {
				tmpl = other
			}
			m, err := template.Receive[*jms.Message](t.Context(), tmpl, queue)
			require.NoError(t, err)
			require.Equal(t, strconv.Itoa(want), m.Body.String())
			require.Equal(t, 1, m.DeliveryCount)
		}
		_, err = template.Receive[int](t.Context(), looping, queue, template.NoWait())
		assert.ErrorIs(t, err, jms.ErrNoMessage)
	})

	t.Run("a reply may name the request's message id", func(t *testing.T) {
		queue, tmpl := jms.Queue("quotes"), newTemplate(t)
		answered := make(chan error, 1)
		go func() {
			request, err := template.Receive[*jms.Message](t.Context(), tmpl, queue)
			if err == nil {
				assert.NotZero(t, request.Expiration)
				_, err = tmpl.Send(t.Context(), request.ReplyTo, 7, template.CorrelationID(request.ID))
			}
			answered <- err
		}()
		reply, err := template.Request[int](t.Context(), tmpl, queue, "price")
		assert.NoError(t, <-answered)
		assert.NoError(t, err)
		assert.Equal(t, 7, reply)
	})
}
