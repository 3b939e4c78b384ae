package journal

import (
	"log/slog"
	"testing"
	"time"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/disk"
	"github.com/petrel/petrel/broker/store/storetest"
)

var quiet = slog.New(slog.DiscardHandler)

// unsynced returns an engine on real files that skips its syncs, for the tests
// that do not cut the power.
func unsynced(config Config) *Engine {
	config.Logger = quiet
	e := New(config)
	e.dir, e.unsyncedIndex = disk.OS{Path: config.Dir, NoSync: true}, true
	return e
}

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T) store.Engine {
		return New(Config{Dir: t.TempDir(), MaxFileLength: 256 << 10, Logger: quiet})
	})
}

func TestContractWhileUpkeepNeverRests(t *testing.T) {
	storetest.Run(t, func(t *testing.T) store.Engine {
		return unsynced(Config{
			Dir: t.TempDir(), MaxFileLength: 2048, IndexCacheSize: 1,
			CheckpointInterval: time.Millisecond, CleanupInterval: time.Millisecond,
		})
	})
}
