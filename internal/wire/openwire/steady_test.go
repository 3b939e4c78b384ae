package openwire

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
)

// fieldByField is a message that never takes the short way.
type fieldByField struct{ *Message }

func (m fieldByField) fields(c *codec) { m.eachField(c) }

// Each field in turn departs from a steady message, so one that the short way
// overlooks shows.
func TestSteadyMessagesHaveTheSameBytes(t *testing.T) {
	g, f := generator{rand.New(rand.NewPCG(3, 4))}, DefaultFormat()
	f.Extended = true
	for round := range 40 * reflect.TypeFor[Message]().NumField() {
		m := sampleMessage(round % 3)
		fields := reflect.ValueOf(m).Elem()
		g.fill(fields.Field(round%fields.NumField()), 1)
		m.Kind, m.RemoteBlobURL, m.MimeType, m.DeletedByBroker = CodeBytesMessage, "", "", false
		require.Equal(t, encode(t, f, fieldByField{m}, fieldByField{m}), encode(t, f, m, m))

		dispatch := &MessageDispatch{ConsumerID: ConsumerID{"c", 1, 1}, Destination: m.Destination, Message: m}
		commands := []Command{m, m, dispatch, dispatch}
		r := readerOf(f, bytes.NewReader(encode(t, f, commands...)))
		for _, sent := range commands {
			got, err := r.Next()
			require.NoError(t, err)
			require.Equal(t, sent, got)
		}
	}
}

func TestATruncatedSteadyMessageIsMalformed(t *testing.T) {
	f, m := DefaultFormat(), sampleMessage(5)
	m.Properties, m.BrokerInTime = []byte{0, 0, 0, 0}, 1<<40
	first := encode(t, f, m)
	second := encode(t, f, m, m)[len(first)+4:]
	for size := 1; size < len(second); size++ {
		stream := append(binary.BigEndian.AppendUint32(bytes.Clone(first), uint32(size)), second[:size]...)
		r := readerOf(f, bytes.NewReader(stream))
		_, err := r.Next()
		require.NoError(t, err)
		_, err = r.Next()
		require.ErrorIs(t, err, ErrMalformed, "cut at %d", size)
	}
}
