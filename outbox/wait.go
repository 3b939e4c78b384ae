package outbox

import (
	"time"

	"github.com/petrel/petrel/internal/backoff"
)

const (
	// statementTimeout keeps a dead connection to the database from holding up the relay.
	statementTimeout = 30 * time.Second

	// Pauses shorter than reportedPause follow a busy SQLite or a deadlock, and are not logged.
	reportedPause = 100 * time.Millisecond
)

// pauses follow a failure of the database or the broker. They are on real time, like a network timeout.
var pauses = backoff.Policy{First: 5 * time.Millisecond, Longest: 2 * time.Second}
