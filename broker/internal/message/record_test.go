package message

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/petrel/petrel/broker/address"
)

func TestARecordHasItsStatedSizeAndReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		number, text, data := rapid.Int64(), rapid.StringN(0, 200, -1), rapid.SliceOfN(rapid.Byte(), 1, 200)
		m := &Message{
			ID:          ID{Producer: ProducerID{text.Draw(t, "connection"), number.Draw(t, "session"), number.Draw(t, "value")}, Sequence: number.Draw(t, "sequence")},
			Destination: address.Queue(text.Draw(t, "queue")), GroupID: text.Draw(t, "group"), Expiration: number.Draw(t, "expiration"),
			GroupSequence: rapid.Int32().Draw(t, "position"), Properties: data.Draw(t, "properties"), Body: data.Draw(t, "body"),
		}
		record := m.Record()
		require.EqualValues(t, len(record), m.RecordSize())
		read, err := Decode(record, nil)
		require.NoError(t, err)
		require.Equal(t, m, read)
		_, err = Decode(record[:len(record)-len(m.Body)-1], nil)
		require.Error(t, err)
	})
}
