//go:build unix

package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/testbroker"
)

const asProgram = "ORDERSERVICE_TEST_PROGRAM"

// TestMain becomes the program itself, with a check of credit that hangs on one order.
func TestMain(m *testing.M) {
	if os.Getenv(asProgram) == "" {
		os.Exit(m.Run())
	}
	approve = func(_ context.Context, o Order) (bool, error) {
		if o.ID == "hangs" {
			fmt.Println("hanging")
			time.Sleep(time.Hour)
		}
		return true, nil
	}
	main()
}

func TestSIGTERMEndsItWithAHungHandlerAndNoBroker(t *testing.T) {
	t.Parallel()
	const budget = 3 * time.Second
	b := testbroker.Start(t)
	b.HoldSends(events)
	file := filepath.Join(t.TempDir(), "orders.db")
	// A handler that ignores its context would keep the process for an hour, and the drain alone for 30 s.
	ctx, cancel := context.WithTimeout(t.Context(), 25*time.Second)
	defer cancel()
	program := exec.CommandContext(ctx, os.Args[0], "-url", b.URL(), "-db", file, "-listen", "127.0.0.1:0")
	program.Env = append(os.Environ(), asProgram+"=1", "SHUTDOWN_TIMEOUT="+budget.String())
	var log strings.Builder
	program.Stderr = &log
	out, err := program.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, program.Start())
	b.Send(placed, Order{ID: "paid", Customer: "ann", Cents: 1})
	b.WaitUntilHandled(placed)
	b.Send(placed, Order{ID: "hangs", Customer: "ann", Cents: 1})
	require.True(t, bufio.NewScanner(out).Scan())
	b.Stop()

	signalled := time.Now()
	require.NoError(t, program.Process.Signal(syscall.SIGTERM))
	_ = program.Wait() // its status is not zero if something was left behind

	t.Logf("it ended %v after SIGTERM, with a budget of %v", time.Since(signalled), budget)
	require.True(t, program.ProcessState.Exited(), "it had to be killed: %s", &log)
	assert.Regexp(t, `stay in the outbox.* depth=1`, log.String())
	assert.Contains(t, log.String(), "listener charge")
	db, err := open(file)
	require.NoError(t, err)
	defer db.Close()
	assert.Equal(t, "paid", charged(t, &Payments{db: db}))
}
