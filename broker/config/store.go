package config

import (
	"cmp"
	"path/filepath"
	"time"

	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/broker/store/journal"
)

// StoreKind names a store engine.
type StoreKind string

// The kinds, each of which is a package under broker/store.
const (
	StoreJournal    StoreKind = "journal"
	StoreMemory     StoreKind = "memory"
	StoreLevelDB    StoreKind = "leveldb"
	StoreSQL        StoreKind = "sqlstore"
	StoreReplicated StoreKind = "replicated"
)

// Store describes a store as plain data, so that a program links only the
// engines that it opens. A zero setting is the engine's default.
type Store struct {
	Kind StoreKind
	// Dir is for every kind that has files.
	Dir string
	// Standby waits for a store that another broker holds, as ActiveMQ does
	// unless its locker has failIfLocked.
	Standby bool

	// Journal is complete, with Dir and Standby.
	Journal journal.Config
	// CacheSize is for StoreLevelDB.
	CacheSize int64
	SQL       SQL
	Cluster   Cluster
}

// Cluster describes one node of a replicated store.
type Cluster struct {
	Replicas       int
	Bind, Hostname string
	SecurityToken  auth.Secret

	ZooKeeperAddresses []string
	ZooKeeperPath      string
	ZooKeeperPassword  auth.Secret
	ZooKeeperTimeout   time.Duration
}

const alwaysSynced = "a confirmed message is always synced to disk"

func (l *loader) readStore(n *node) {
	const adapters = "persistenceAdapter persistenceFactory"
	s, dataDir := &l.file.Store, l.file.Broker.DataDir
	*s = Store{Kind: StoreJournal, Dir: filepath.Join(dataDir, "journal"), Standby: true}
	if l.options.SkipStore {
		n.pass(NotNeeded, replaced, "persistent "+adapters)
		return
	}
	if !n.flag("persistent", true) {
		*s = Store{Kind: StoreMemory}
		n.about("persistent").mark(Applied, "messages are kept in memory, and end with the broker")
		n.pass(NotNeeded, "the broker is not persistent", adapters)
		return
	}
	subject := n.Setting
	if adapter := n.object("persistenceAdapter"); adapter != nil {
		n.pass(NotNeeded, "as in ActiveMQ, persistenceAdapter comes first", "persistenceFactory")
		subject = adapter.Setting
		readAdapter(adapter, s)
	} else if factory := n.object("persistenceFactory"); factory != nil {
		subject = factory.Setting
		readAdapter(factory, s)
	}
	s.Journal.Dir, s.Journal.Standby = s.Dir, s.Standby
	if s.Kind == StoreJournal {
		subject.refuseFor(s.Journal.Validate())
	}
	if old := filepath.Join(dataDir, "KahaDB"); exists(old) && old != s.Dir {
		subject.mark(Applied, "ActiveMQ's messages in "+old+" are not served; `petrel import --activemq` copies them")
	}
	// These are the marks of KahaDB, mKahaDB and the AMQ store.
	for _, name := range []string{"db.redo", "txStore", "kr-store"} {
		if s.Dir != "" && exists(filepath.Join(s.Dir, name)) {
			subject.refuse("%s holds ActiveMQ's own store, which Petrel does not serve or change; name another directory, and fill it with `petrel import --activemq %[1]s`", s.Dir)
		}
	}
	if l.options.CheckStore != nil && subject.Status != Refused {
		notes, err := l.options.CheckStore(*s)
		subject.refuseFor(err)
		for _, note := range notes {
			l.report(place{subject.File, subject.Line}, subject.Name).mark(NotNeeded, note)
		}
	}
}

func readAdapter(n *node, s *Store) {
	if !n.is("kahaDB", "mKahaDB", "amqPersistenceAdapter", "amqPersistenceAdapterFactory", "levelDB", "replicatedLevelDB", "memoryPersistenceAdapter",
		"jdbcPersistenceAdapter", "journalPersistenceAdapterFactory", "journaledJDBC") {
		return
	}
	switch n.kind {
	case "memoryPersistenceAdapter":
		*s = Store{Kind: StoreMemory}
		n.passRest(NotNeeded, tunesJava)
		return
	case "jdbcPersistenceAdapter", "journalPersistenceAdapterFactory", "journaledJDBC":
		readJDBC(n, s)
	case "levelDB", "replicatedLevelDB":
		readLevelDB(n, s)
	case "kahaDB":
		readKahaDB(n, s)
	case "mKahaDB":
		s.Dir = cmp.Or(n.directory("directory"), s.Dir)
		s.Journal.MaxFileLength = n.size("journalMaxFileLength", 0)
		n.mark(Different, "one journal serves all destinations")
		n.pass(NotNeeded, "one old message pins no journal file, so destinations need no journals of their own", "filteredPersistenceAdapters")
		n.pass(NotNeeded, tunesJava, "checkForCorruption journalCleanupInterval journalWriteBatchSize transactionStore")
	default:
		readAMQStore(n, s)
	}
	readLocker(n, s)
	n.pass(NotNeeded, tunesJava, "brokerName brokerService scheduledThreadPoolExecutor taskRunnerFactory usageManager stopOnError")
}

// readJournal reads what KahaDB and the AMQ store have in common.
func readJournal(n *node, s *Store) {
	s.Dir = cmp.Or(n.directory("directory"), s.Dir)
	s.Journal.CheckpointInterval = readInterval(n, "checkpointInterval")
	s.Journal.CleanupInterval = readInterval(n, "cleanupInterval")
	s.Journal.ArchiveDataLogs = n.flag("archiveDataLogs", false)
	s.Journal.ArchiveDir = n.directory("directoryArchive")
}

func readInterval(n *node, name string) time.Duration {
	interval := n.duration(name, -1)
	if interval == 0 {
		n.about(name).mark(Unsupported, "it cannot be turned off, so the default applies")
	}
	return max(interval, 0)
}

func readKahaDB(n *node, s *Store) {
	readJournal(n, s)
	s.Journal.MaxFileLength = n.size("journalMaxFileLength", 0)
	s.Journal.IndexWriteBatchSize = n.count("indexWriteBatchSize", 0)
	s.Journal.IndexCacheSize = n.count("indexCacheSize", 0)
	n.passIf(false, Unsupported, alwaysSynced, "enableJournalDiskSyncs")
	if strategy := n.text("journalDiskSyncStrategy"); strategy != "always" {
		n.about("journalDiskSyncStrategy").mark(Unsupported, alwaysSynced)
	}
	n.pass(Unsupported, alwaysSynced, "journalDiskSyncInterval")
	n.pass(Unsupported, "the index is beside the journal", "indexDirectory")
	n.passIf(true, Unsupported, "a damaged journal is never passed over in silence; `petrel store repair` saves what it can", "ignoreMissingJournalfiles")
	n.pass(Unsupported, "a prepared transaction waits for its manager", "purgeRecoveredXATransactionStrategy purgeRecoveredXATransactions")
	n.pass(NotNeeded, "every record has a checksum, and a lost or damaged index is rebuilt",
		"checksumJournalFiles checkForCorruptJournalFiles archiveCorruptedIndex forceRecoverIndex enableIndexRecoveryFile")
	n.pass(NotNeeded, "a persistent message is stored, then delivered",
		"concurrentStoreAndDispatchQueues concurrentStoreAndDispatchTopics concurrentStoreAndDispatchTransactions maxAsyncJobs")
	n.pass(NotNeeded, "the index is written in the background", "enableIndexWriteAsync enableIndexDiskSyncs")
	n.pass(NotNeeded, tunesJava, `cleanupOnStop compactAcksAfterNoGC compactAcksIgnoresStoreGrowth enableAckCompaction
		databaseLockedWaitDelay enableIndexPageCaching enableSubscriptionStatistics failoverProducersAuditDepth indexLFUEvictionFactor
		journalMaxWriteBatchSize maxFailoverProducersToTrack preallocationScope preallocationStrategy transactionIdTransformer useIndexLFRUEviction`)
}

func readAMQStore(n *node, s *Store) {
	readJournal(n, s)
	s.Dir = cmp.Or(n.directory("dataDirectory"), s.Dir)
	s.Journal.MaxFileLength = n.size("maxFileLength", 0)
	n.mark(Applied, "the journal serves it")
	n.pass(NotNeeded, alwaysSynced, "syncOnWrite syncOnTransaction")
	n.pass(NotNeeded, tunesJava, `useNIO useNio persistentIndex maxCheckpointMessageAddSize indexBinSize indexKeySize indexPageSize
		indexMaxBinSize indexLoadFactor maxReferenceFileLength recoverReferenceStore forceRecoverReferenceStore
		useDedicatedTaskRunner journalThreadPriority referenceStoreAdapter disableLocking`)
}

func readLevelDB(n *node, s *Store) {
	s.Kind, s.Dir = StoreLevelDB, cmp.Or(n.directory("directory"), "LevelDB")
	if n.kind == "levelDB" {
		s.CacheSize = n.size("indexCacheSize", 0)
		n.passIf(false, Unsupported, alwaysSynced, "sync")
	} else {
		s.Kind = StoreReplicated
		s.Cluster = Cluster{
			Replicas: n.count("replicas", 3), Bind: cmp.Or(n.text("bind"), "tcp://0.0.0.0:61619"), Hostname: n.text("hostname"),
			SecurityToken: auth.Secret(n.secret("securityToken")), ZooKeeperAddresses: n.list("zkAddress"),
			ZooKeeperPath: cmp.Or(n.text("zkPath"), "/default"), ZooKeeperPassword: auth.Secret(n.secret("zkPassword")),
			ZooKeeperTimeout: n.duration("zkSessionTimeout", n.duration("zkSessionTmeout", 0)), // ActiveMQ 5.9's spelling
		}
		if s.Cluster.ZooKeeperAddresses == nil {
			s.Cluster.ZooKeeperAddresses = []string{"127.0.0.1:2181"}
		}
		if asked := n.text("sync"); asked != "quorum_disk" {
			n.about("sync").mark(NotNeeded, "Petrel syncs a quorum's disks before it confirms, which is more than "+asked+" asks")
		}
		n.pass(NotNeeded, "Raft elects a node that has all confirmed messages", "weight")
		n.pass(NotNeeded, tunesJava, "indexCacheSize container")
	}
	n.pass(NotNeeded, "checksums are always verified", "verifyChecksums paranoidChecks")
	n.pass(NotNeeded, tunesJava, `logSize logDirectory logCompression logWriteBufferSize indexFactory indexMaxOpenFiles indexBlockRestartInterval
		indexWriteBufferSize indexBlockSize indexCompression asyncBufferSize flushDelay monitorStats autoCompactionRatio`)
}

func readLocker(n *node, s *Store) {
	n.passIf(false, Unsupported, "the store is always locked, since two brokers would damage it", "useLock useDatabaseLock")
	s.Standby = !n.flag("failIfLocked", false)
	retry := n.duration("lockAcquireSleepInterval", 10*time.Second)
	locker := cmp.Or(n.object("locker"), n.object("databaseLocker"))
	if s.Kind == StoreSQL {
		s.SQL.KeepAlive = n.duration("lockKeepAlivePeriod", 0)
	} else {
		n.pass(NotNeeded, "the lock is always watched", "lockKeepAlivePeriod")
	}
	if locker == nil || !locker.is("shared-file-locker", "database-locker", "transact-database-locker", "lease-database-locker") {
		return
	}
	s.Standby = !locker.flag("failIfLocked", !s.Standby)
	switch inDatabase := locker.kind != "shared-file-locker"; {
	case inDatabase != (s.Kind == StoreSQL):
		locker.dismiss(Refused, "a store is locked where it is, in its directory or its database; remove the locker if every broker that shares the store is Petrel")
	case locker.kind == "lease-database-locker":
		s.SQL.Lease = locker.duration("lockAcquireSleepInterval", retry)
	default:
		locker.pass(NotNeeded, "a standby notices a free lock by itself", "lockAcquireSleepInterval")
	}
	locker.pass(NotNeeded, "the lock is in the store itself", "directory dataSource createTablesOnStartup")
	locker.pass(NotNeeded, "a lease runs on the database's clock, and its holder is the brokerName", "maxAllowableDiffFromDBTime leaseHolderId")
	locker.pass(NotNeeded, tunesJava, "name queryTimeout exceptionHandler handleStartException lockable")
	readStatements(locker)
}
