package journal

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"
)

const (
	// pageSize is the unit of KahaDB's index settings.
	pageSize      = 4096
	minFileLength = 1024
)

// Config describes a journal. Only Dir is required; a zero setting takes
// its default. The names in brackets are those of activemq.xml.
type Config struct {
	// Dir holds the files. It is created if need be.
	Dir string
	// MaxFileLength [journalMaxFileLength] is the size of a journal file: 32 MiB.
	// A larger batch gets a file of its own.
	MaxFileLength int64
	// IndexWriteBatchSize [indexWriteBatchSize] is how many 4 KiB pages of index
	// changes start a checkpoint in the background: 1000.
	IndexWriteBatchSize int
	// IndexCacheSize [indexCacheSize] bounds the index changes held in memory, in
	// 4 KiB pages: 2000. Past it, writes wait for a checkpoint.
	IndexCacheSize int
	// CheckpointInterval [checkpointInterval] is the longest time between a
	// change and its checkpoint: 5 s.
	CheckpointInterval time.Duration
	// CleanupInterval [cleanupInterval] is how often space is reclaimed: 30 s.
	// A busy journal also does so as it fills files.
	CleanupInterval time.Duration
	// ArchiveDataLogs [archiveDataLogs] moves finished files to ArchiveDir
	// instead of deleting them.
	ArchiveDataLogs bool
	// ArchiveDir [directoryArchive] must be on Dir's file system: Dir/data-archive.
	ArchiveDir string
	// Reserve is the free disk space below which the store reports itself full:
	// two files and 16 MiB.
	Reserve int64
	// Standby makes Acquire wait for a directory that another broker holds,
	// instead of failing with store.ErrInUse.
	Standby bool
	// Volatile makes a scratch store: nothing is synced, and its
	// files are removed at Acquire and at Close. It never removes the files of a
	// durable journal.
	Volatile bool
	// Logger hears of recovery and of trouble in the background: slog.Default().
	Logger *slog.Logger
}

func (c Config) withDefaults() Config {
	c.MaxFileLength = cmp.Or(c.MaxFileLength, 32<<20)
	c.IndexWriteBatchSize = cmp.Or(c.IndexWriteBatchSize, 1000)
	c.IndexCacheSize = cmp.Or(c.IndexCacheSize, 2000)
	c.CheckpointInterval = cmp.Or(c.CheckpointInterval, 5*time.Second)
	c.CleanupInterval = cmp.Or(c.CleanupInterval, 30*time.Second)
	c.ArchiveDir = cmp.Or(c.ArchiveDir, filepath.Join(c.Dir, "data-archive"))
	c.Reserve = cmp.Or(c.Reserve, 2*c.MaxFileLength+16<<20)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c
}

// Validate reports a setting that Acquire would refuse.
func (c Config) Validate() error {
	c = c.withDefaults()
	switch {
	case c.Dir == "":
		return errors.New("journal: no directory given")
	case c.MaxFileLength < minFileLength:
		return fmt.Errorf("journal: a file length of %d bytes is below the minimum of %d", c.MaxFileLength, minFileLength)
	case c.IndexWriteBatchSize < 0 || c.IndexCacheSize < 0 || c.Reserve < 0:
		return errors.New("journal: the index sizes and the reserve cannot be negative")
	case c.CheckpointInterval < 0 || c.CleanupInterval < 0:
		return errors.New("journal: the checkpoint and clean-up intervals cannot be negative")
	}
	return nil
}

// prefix starts the name of every file but the lock.
func (c Config) prefix() string {
	if c.Volatile {
		return "spill"
	}
	return "db"
}

func (c Config) sparePrefix() string { return c.prefix() + "-spare-" }

func (c Config) snapshotPattern() string { return c.prefix() + "-export-*" }

func (c Config) indexPath() string { return filepath.Join(c.Dir, c.prefix()+".data") }

func (c Config) logName(number uint64) string { return fmt.Sprintf("%s-%d.log", c.prefix(), number) }

// logNumber is the inverse of logName.
func (c Config) logNumber(name string) (number uint64, ok bool) {
	_, err := fmt.Sscanf(name, c.prefix()+"-%d.log", &number)
	return number, err == nil && name == c.logName(number)
}
