package memory

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheCacheGetsWhatOtherUsesLeave(t *testing.T) {
	l := NewLedger(1600)
	require.EqualValues(t, 800, l.CacheLimit())
	l.Charge(Transactions, 1000)
	l.Charge(Cache, 700)
	require.EqualValues(t, -100, l.CacheRoom())
	l.Charge(Names, 600)
	require.EqualValues(t, 100, l.CacheLimit(), "it keeps a sixteenth")
	require.EqualValues(t, 2300, l.Total())
	require.EqualValues(t, 1000, l.Pinned())
}

func TestReleasingWhatWasNeverChargedPanics(t *testing.T) {
	l := NewLedger(100)
	l.Charge(Cache, 10)
	require.PanicsWithError(t, "memory: 1 bytes more were released for jobs than were charged", func() { l.Release(Jobs, 1) })
	require.Panics(t, func() { l.Unshare(new(Shared), 1) })
}

func TestSomethingSharedIsChargedOnce(t *testing.T) {
	l, s := NewLedger(100), new(Shared)
	l.Share(s, 10)
	l.Share(s, 10)
	l.Unshare(s, 10)
	require.EqualValues(t, 10, l.Of(Cache))
	l.Unshare(s, 10)
	require.Zero(t, l.Total())
}

func TestTheLongestUnusedGiveWayUntilTheCacheFits(t *testing.T) {
	l := NewLedger(40)
	var gave []int
	holders := make([]Holder, 5)
	for i := range holders {
		holders[i].GiveWay = func() {
			gave = append(gave, i)
			l.Release(Cache, 10)
		}
		l.Charge(Cache, 10)
		l.Use(&holders[i])
	}
	l.Use(&holders[0])
	require.True(t, l.Reclaim(2))
	require.False(t, l.Reclaim(2))
	require.Equal(t, []int{1, 2, 3}, gave)
}
