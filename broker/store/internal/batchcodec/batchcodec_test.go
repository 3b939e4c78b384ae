package batchcodec_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store/internal/batchcodec"
	"github.com/petrel/petrel/broker/store/storetest"
)

func TestDecodedBatchesHaveTheSameEffect(t *testing.T) {
	workload, state := storetest.NewWorkload(1), storetest.NewState()
	for range 200 {
		batch, err := batchcodec.Unmarshal(batchcodec.Marshal(nil, workload.Next()))
		require.NoError(t, err)
		state.Apply(batch.Ops...)
		require.True(t, workload.State.Equal(state))
	}
}

func TestNewerVersionIsRefused(t *testing.T) {
	_, err := batchcodec.Unmarshal([]byte{2})
	require.ErrorContains(t, err, "version 2")
}

func FuzzUnmarshal(f *testing.F) {
	workload := storetest.NewWorkload(2)
	for range 10 {
		data := batchcodec.Marshal(nil, workload.Next())
		f.Add(data)
		f.Add(data[:len(data)/2])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		batch, err := batchcodec.Unmarshal(data)
		if err != nil {
			return
		}
		again, err := batchcodec.Unmarshal(batchcodec.Marshal(nil, batch))
		require.NoError(t, err)
		require.Equal(t, batch, again)
	})
}
