package mqtt

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/store/memory"
)

func TestSessionsThatLeftTogetherShareOneReadOfTheStore(t *testing.T) {
	held, err := memory.New().Acquire(t.Context())
	require.NoError(t, err)
	c, err := core.New(core.Config{Store: held, Spill: memory.New()})
	require.NoError(t, err)
	defer c.Close()
	conn := c.Open(func() {})
	require.NoError(t, conn.Login(core.Login{}))
	for id := range uint16(100) {
		require.NoError(t, conn.SetValues(receivedValue(strconv.Itoa(int(id)), id)))
	}
	var stored storedReceived
	for id := range uint16(100) {
		ids, err := stored.of(c, strconv.Itoa(int(id)), 0)
		require.NoError(t, err)
		require.Equal(t, []uint16{id}, ids)
	}
	require.EqualValues(t, 1, stored.reads.Load())

	require.NoError(t, conn.SetValues(receivedValue("late", 7)))
	ids, err := stored.of(c, "late", stored.reads.Load())
	require.NoError(t, err)
	require.Equal(t, []uint16{7}, ids, "a session that left after the read gets a new one")
}
