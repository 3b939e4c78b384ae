package console

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestSessionsEndWithAgeAndAreBoundedForEachUser(t *testing.T) {
	var all sessions
	now := time.Now()
	isLive := func(token string) bool {
		_, live := all.find(token, now)
		return live
	}
	other, first := all.begin(session{user: "bob", began: now}), all.begin(session{user: "ann", began: now})
	for range sessionsPerUser {
		require.True(t, isLive(first))
		now = now.Add(time.Second)
		all.begin(session{user: "ann", began: now})
	}
	require.False(t, isLive(first))
	require.True(t, isLive(other))

	now = now.Add(sessionLife)
	require.False(t, isLive(other))
	all.begin(session{user: "ann", began: now})
	require.Len(t, all.byKey, 1)
}
