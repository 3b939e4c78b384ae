package logqueue

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// gate is a log that takes nothing until it is opened.
type gate struct {
	open  chan struct{}
	lines []string
}

func (g *gate) Write(line []byte) (int, error) {
	<-g.open
	g.lines = append(g.lines, string(line))
	return len(line), nil
}

func TestABlockedLogKeepsOrderAndCountsWhatItDrops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const sent = 3 * maxBytes / recordBytes
		out := &gate{open: make(chan struct{})}
		h := New(slog.NewTextHandler(out, nil))
		log := slog.New(h).With("from", "test")
		for n := range sent {
			log.Info("step", "n", n)
		}
		log.Error("the end")

		began := time.Now()
		h.Flush()
		require.Equal(t, flushLimit, time.Since(began))
		close(out.open)
		h.Flush()

		kept := len(out.lines) - 2
		require.InDelta(t, maxBytes/recordBytes, kept, 100)
		for n, line := range out.lines[:kept] {
			require.True(t, strings.HasSuffix(line, fmt.Sprintf("from=test n=%d\n", n)), line)
		}
		require.Contains(t, out.lines[kept], fmt.Sprintf("count=%d\n", sent-kept))
		require.Contains(t, out.lines[kept+1], "the end")
	})
}

func TestLongRecordsCountByTheirSize(t *testing.T) {
	out := &gate{open: make(chan struct{})}
	h := New(slog.NewTextHandler(out, nil))
	for range 10 {
		slog.New(h).Warn("refused", "name", strings.Repeat("x", maxBytes/2))
	}
	close(out.open)
	h.Flush()
	require.Len(t, out.lines, 2)
	require.Contains(t, out.lines[1], "count=9")
}
