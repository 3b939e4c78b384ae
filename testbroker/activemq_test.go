package testbroker_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

func TestSettingsFromActiveMQXML(t *testing.T) {
	b := testbroker.Start(t, testbroker.ActiveMQXML("testdata/activemq.xml", map[string]string{"till.password": "sample"}))
	till, err := template.New(b.Factory(jms.Credentials("till", "sample")))
	require.NoError(t, err)

	_, err = b.Factory().Connect(t.Context())
	require.ErrorIs(t, err, jms.ErrLoginRefused)
	_, err = till.Send(t.Context(), jms.Queue("refunds"), "forbidden")
	require.ErrorIs(t, err, jms.ErrForbidden)

	_, err = till.Send(t.Context(), jms.Topic("Events.paid"), "order 7", template.With(jms.TimeToLive(time.Minute)))
	require.NoError(t, err)
	require.Len(t, b.Peek(jms.Queue("Team.billing.Events.paid")), 1)
	b.Advance(time.Hour)
	require.Equal(t, "order 7", testbroker.Receive[string](b, jms.Queue("DLQ.Team.billing.Events.paid")))
}
