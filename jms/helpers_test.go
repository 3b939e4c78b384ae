package jms_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/clock"
	"github.com/petrel/petrel/jms"
)

var orders = jms.Queue("orders")

// must lets a call that returns a value and an error stand in an expression.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t testing.TB, factory *jms.ConnectionFactory, mode jms.AckMode, opts ...jms.Option) *jms.Session {
	t.Helper()
	conn, err := factory.Connect(t.Context(), opts...)
	require.NoError(t, err)
	return must(conn.NewSession(mode))
}

// lateClock is the system's, but ahead by a fixed time.
type lateClock struct {
	clock.System
	ahead time.Duration
}

func (c lateClock) Now() time.Time { return time.Now().Add(c.ahead) }
