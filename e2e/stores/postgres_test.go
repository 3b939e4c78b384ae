package stores

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/sqlstore"
	"github.com/petrel/petrel/broker/store/storetest"
	"github.com/petrel/petrel/e2e/peer"
)

func TestPostgreSQLLock(t *testing.T) {
	t.Parallel()
	server := peer.PostgreSQL(t)
	for name, test := range map[string]func(*testing.T, *peer.SQLServer){
		"LeavesVacuumAlone":       leavesVacuumAlone,
		"IsSafeBesideATableLock":  isSafeBesideATableLock,
		"ShutsOutALease":          shutsOutALease,
		"IsTakenFromASilentOwner": isTakenFromASilentOwner,
	} {
		t.Run(name, func(t *testing.T) { test(t, server) })
	}
}

func TestPostgreSQL18(t *testing.T) {
	t.Parallel()
	server := peer.PostgreSQL18(t)
	t.Run("BehindPgBouncer", func(t *testing.T) { worksBehindPgBouncer(t, server) })
	t.Run("OutlastsTheServersTimeouts", func(t *testing.T) { outlastsTheServersTimeouts(t, server) })
}

func worksBehindPgBouncer(t *testing.T, server *peer.SQLServer) {
	db := server.NewDatabase(t)
	run(t, db, "CREATE SCHEMA broker")
	config := configFor(t, db)
	config.Database.Schema = "broker"
	config.Database.Port = peer.PgBouncer(t, server, config.Database.User, config.Database.Password)
	master := storetest.Acquire(t, sqlstore.New(config))
	storetest.Apply(t, master, storetest.PutQueue(1), storetest.Add(1, []byte("m"), 1))
	require.Equal(t, []string{"1"}, column(t, db, "SELECT ID FROM broker.ACTIVEMQ_MSGS"))
	_, err := sqlstore.New(config).Acquire(t.Context())
	require.ErrorIs(t, err, store.ErrInUse)

	config.Standby = true
	takeover := storetest.Standby(t, sqlstore.New(config))
	require.NoError(t, master.Close())
	require.Equal(t, []uint64{1}, storetest.Seqs(t, takeover(), 1))
}

// A trigger makes one batch take longer than any of the timeouts, while the lock's session is idle.
func outlastsTheServersTimeouts(t *testing.T, server *peer.SQLServer) {
	db := server.NewDatabase(t)
	config := configFor(t, db)
	config.KeepAlive, config.OutageLimit = time.Hour, 20*time.Second
	require.NoError(t, storetest.Acquire(t, sqlstore.New(config)).Close())
	run(t, db, "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1.5); RETURN NEW; END';"+
		"CREATE TRIGGER dawdle BEFORE INSERT ON ACTIVEMQ_MSGS FOR EACH ROW EXECUTE FUNCTION dawdle()")
	for _, timeout := range []string{"statement", "lock", "transaction", "idle_session", "idle_in_transaction_session"} {
		run(t, peer.Database{DB: server.Admin}, "ALTER ROLE "+config.Database.User+" SET "+timeout+"_timeout = '1s'")
	}
	s := storetest.Acquire(t, sqlstore.New(config))
	storetest.Apply(t, s, storetest.PutQueue(1), storetest.Add(1, []byte("m"), 1))
	require.Equal(t, []uint64{1}, storetest.Seqs(t, s, 1))
	_, err := sqlstore.New(config).Acquire(t.Context())
	require.ErrorIs(t, err, store.ErrInUse)
}

func leavesVacuumAlone(t *testing.T, server *peer.SQLServer) {
	db := server.NewDatabase(t)
	s := storetest.Acquire(t, sqlstore.New(configFor(t, db)))
	storetest.Apply(t, s, storetest.PutQueue(1), storetest.Add(1, []byte("m"), 1))
	require.Empty(t, column(t, db, "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'"))
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	_, err := db.ExecContext(ctx, "VACUUM FREEZE")
	require.NoError(t, err)
	storetest.Apply(t, s, storetest.Remove(1, 1))
}

// becomeMasterWithATableLock does what the first release does at its start.
func becomeMasterWithATableLock(t *testing.T, db peer.Database) (stop func() error) {
	lock, err := db.Begin()
	require.NoError(t, err)
	_, err = lock.Exec("LOCK TABLE ACTIVEMQ_LOCK IN EXCLUSIVE MODE NOWAIT")
	require.NoError(t, err)
	run(t, db, "UPDATE PETREL_STATE SET NUM = NUM - NUM % 4294967296 + 4294967296 WHERE KIND = 14")
	return lock.Rollback
}

func isSafeBesideATableLock(t *testing.T, server *peer.SQLServer) {
	db := server.NewDatabase(t)
	config := configFor(t, db)
	deposed := storetest.Acquire(t, sqlstore.New(config))
	storetest.Apply(t, deposed, storetest.PutQueue(1), storetest.Add(1, []byte("m"), 1))

	stop := becomeMasterWithATableLock(t, db)
	require.ErrorIs(t, store.Apply(deposed, storetest.Remove(1, 1), storetest.Add(2, []byte("stale"), 1)), store.ErrLockLost)
	require.NoError(t, deposed.Close())
	_, err := sqlstore.New(config).Acquire(t.Context())
	require.ErrorIs(t, err, store.ErrInUse)

	config.Standby = true
	takeover := storetest.Standby(t, sqlstore.New(config))
	require.NoError(t, stop())
	require.Equal(t, []uint64{1}, storetest.Seqs(t, takeover(), 1))
}

func shutsOutALease(t *testing.T, server *peer.SQLServer) {
	config := configFor(t, server.NewDatabase(t))
	storetest.Acquire(t, sqlstore.New(config))
	config.Lease = time.Hour
	_, err := sqlstore.New(config).Acquire(t.Context())
	require.ErrorIs(t, err, store.ErrInUse)
}

func isTakenFromASilentOwner(t *testing.T, server *peer.SQLServer) {
	config := configFor(t, server.NewDatabase(t))
	config.KeepAlive = 100 * time.Millisecond
	var frozen atomic.Bool
	thawed := make(chan struct{})
	defer close(thawed)
	storetest.Acquire(t, sqlstore.New(relay(t, config, func([]byte) bool {
		if frozen.Load() {
			<-thawed
		}
		return false
	})))
	config.Standby = true
	takeover := storetest.Standby(t, sqlstore.New(config))
	frozen.Store(true)
	storetest.Apply(t, takeover(), storetest.PutQueue(1))
}
