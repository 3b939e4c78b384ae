package transport_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/internal/transport"
)

// The deadlines fall at every stage of connecting to a peer that never answers.
func TestADialThatRunsOutOfTimeGivesTheContextsError(t *testing.T) {
	for _, scheme := range []string{"tcp", "ssl", "ws", "http"} {
		address := scheme + "://" + listen(t, "tcp://127.0.0.1:0").Addr().String()
		for limit := range 100 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(2*limit)*time.Microsecond)
			conn, err := transport.Dial(ctx, address)
			if err == nil {
				conn.Close()
			} else {
				require.ErrorIs(t, err, context.DeadlineExceeded, scheme)
				require.Error(t, ctx.Err(), scheme)
			}
			cancel()
		}
	}
}
