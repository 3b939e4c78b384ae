package storetest

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
)

// Standby starts Acquire on an engine that must wait, and returns once it says
// that it does. The function that it returns waits for the takeover.
func Standby(t *testing.T, engine store.Engine) (takeover func() store.Store) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var (
		s    store.Store
		err  error
		done = make(chan struct{})
	)
	go func() {
		defer close(done)
		s, err = engine.Acquire(ctx)
	}()
	t.Cleanup(func() {
		cancel()
		<-done
		if err == nil {
			s.Close()
		}
	})
	require.Eventually(t, func() bool { return engine.Status().Waiting != "" }, time.Minute, time.Millisecond)
	require.Equal(t, store.Standby, engine.Status().Role)
	return func() store.Store {
		t.Helper()
		<-done
		require.NoError(t, err)
		require.Equal(t, store.Master, engine.Status().Role)
		return s
	}
}

// RunDirectoryLock checks an engine that is guarded by the file "lock" in its directory.
func RunDirectoryLock(t *testing.T, newEngine func(dir string, standby bool) store.Engine) {
	t.Run("SecondBrokerIsRefusedOrWaits", func(t *testing.T) {
		dir := t.TempDir()
		master := Acquire(t, newEngine(dir, false))
		_, err := newEngine(dir, false).Acquire(t.Context())
		require.ErrorIs(t, err, store.ErrInUse)
		require.ErrorContains(t, err, dir)

		takeover := Standby(t, newEngine(dir, true))
		Apply(t, master, PutQueue(1), Add(1, []byte("m"), 1))
		require.NoError(t, master.Close())
		require.Equal(t, []uint64{1}, Seqs(t, takeover(), 1))
	})
	t.Run("MasterThatLostItsLockCannotWrite", func(t *testing.T) {
		if runtime.GOOS == "windows" {
			t.Skip("Windows lets nobody remove a file that is open")
		}
		dir := t.TempDir()
		master := Acquire(t, newEngine(dir, false))
		Apply(t, master, PutQueue(1), Add(1, []byte("m"), 1))
		require.NoError(t, os.Remove(filepath.Join(dir, "lock")))
		takeover := Standby(t, newEngine(dir, true))

		require.ErrorIs(t, store.Apply(master, Add(2, []byte("m"), 1)), store.ErrLockLost)
		<-master.Lost()
		assert.NoError(t, master.Close())
		require.Equal(t, []uint64{1}, Seqs(t, takeover(), 1))
	})
}
