// Package heartbeat keeps a client's connection alive, and notices when the
// broker has gone quiet. The two directions are independent.
package heartbeat

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/petrel/petrel/internal/transport"
)

// Send writes frame at half the agreed interval, so that a late one is still
// in time. It returns when done is closed or the writer has ended.
func Send(writer *transport.Writer, frame []byte, interval time.Duration, done <-chan struct{}) {
	ticker := time.NewTicker(interval / 2)
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return
		case <-ticker.C:
			if writer.AppendNow(func(buf []byte) ([]byte, error) { return append(buf, frame...), nil }) != nil {
				return
			}
		}
	}
}

// Watch is a reader that fails when Conn stays silent for twice the Interval.
// Only time spent in Read counts, so a reader that pauses is not at fault.
type Watch struct {
	Conn net.Conn
	// Interval is how often the broker should be heard from; 0 is no limit.
	Interval time.Duration
}

func (w *Watch) Read(p []byte) (int, error) {
	if w.Interval > 0 {
		// This fails only on a closed connection, which Read then reports.
		_ = w.Conn.SetReadDeadline(time.Now().Add(2 * w.Interval))
	}
	n, err := w.Conn.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("the broker was silent for %s: %w", 2*w.Interval, err)
	}
	return n, err
}
