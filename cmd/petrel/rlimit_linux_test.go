package main

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestEitherRlimitIsNoticed(t *testing.T) {
	for _, resource := range []int{unix.RLIMIT_DATA, unix.RLIMIT_AS} {
		var before unix.Rlimit
		require.NoError(t, unix.Getrlimit(resource, &before))
		// It is far above what the tests need, even under the race detector.
		lowered := unix.Rlimit{Cur: min(before.Cur, 1<<50), Max: before.Max}
		require.NoError(t, unix.Setrlimit(resource, &lowered))
		room := roomUnderRlimits()
		require.NoError(t, unix.Setrlimit(resource, &before))
		require.Positive(t, room)
		require.Less(t, room, lowered.Cur/4*3)
	}
}
