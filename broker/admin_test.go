package broker_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/jms"
)

func TestPublishRefusesABodyThatNobodyCanRead(t *testing.T) {
	b := start(t, inMemory())
	for name, m := range map[string]*broker.Message{
		"no kind":         {Body: []byte("hello")},
		"an unknown kind": {Kind: 99},
		"bare text":       {Kind: broker.BodyText, Body: []byte("hello, world")},
		"short text":      {Kind: broker.BodyText, Body: []byte("hi")},
		"bare Unicode":    {Kind: broker.BodyText, Body: []byte("été à Paris")},
		"JSON as a map":   {Kind: broker.BodyMap, Body: []byte(`{"a": 1}`)},
		"a bad stream":    {Kind: broker.BodyStream, Body: []byte("hello")},
		"not deflated":    {Kind: broker.BodyBytes, Compressed: true, Body: []byte("hello")},
	} {
		m.Destination = address.Queue("q")
		err := admin(t, b).Publish(t.Context(), nil, &broker.Message{Destination: m.Destination}, m)
		require.ErrorIs(t, err, broker.ErrMessage, name)
	}
	require.Zero(t, depth(t, b, "q"))
}

func TestAPublishedMessageReachesAClient(t *testing.T) {
	b := start(t, inMemory("vm://"))
	sent := &broker.Message{Destination: address.Queue("q"), CorrelationID: "c7"}
	sent.SetText("été 🐦")
	require.NoError(t, sent.SetProperties(map[string]any{"region": "EU"}))
	require.NoError(t, admin(t, b).Publish(t.Context(), nil, sent))

	got, err := consume(t, b, jms.Queue("q")).Receive(t.Context())
	require.NoError(t, err)
	text, err := got.Body.Text()
	require.NoError(t, err)
	require.Equal(t, []any{sent.ID.String(), "c7", "été 🐦", "EU"}, []any{got.ID, got.CorrelationID, text, got.Properties["region"]})
}

func consume(t *testing.T, b *broker.Broker, from jms.Destination) *jms.Consumer {
	conn, err := connect(t, b.URL("vm"))
	require.NoError(t, err)
	session, err := conn.NewSession(jms.AutoAcknowledge)
	require.NoError(t, err)
	consumer, err := session.NewConsumer(t.Context(), from)
	require.NoError(t, err)
	return consumer
}
