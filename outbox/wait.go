package outbox

import (
	"context"
	"time"
)

const (
	// statementTimeout keeps a dead connection to the database from holding up the relay.
	statementTimeout = 30 * time.Second

	// The pause after a failure doubles from minPause to maxPause. Shorter ones
	// than reportedPause follow a busy SQLite or a deadlock, and are not logged.
	minPause      = 5 * time.Millisecond
	reportedPause = 100 * time.Millisecond
	maxPause      = 2 * time.Second
)

func longer(pause time.Duration) time.Duration { return min(2*pause, maxPause) }

// sleep reports whether d passed before ctx ended. It is on real time, like a network timeout.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
