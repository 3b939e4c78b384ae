package stores

import (
	"bytes"
	"errors"
	"io"
	"net"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/sqlstore"
	"github.com/petrel/petrel/broker/store/storetest"
	"github.com/petrel/petrel/e2e/peer"
)

// withEachLock runs a test with the row lock and with a lease.
func withEachLock(t *testing.T, server *peer.SQLServer, lease time.Duration, test func(*testing.T, peer.Database, sqlstore.Config)) {
	for name, lease := range map[string]time.Duration{"RowLock": 0, "Lease": lease} {
		t.Run(name, func(t *testing.T) {
			db := server.NewDatabase(t)
			config := configFor(t, db)
			config.Lease, config.KeepAlive = lease, 200*time.Millisecond
			test(t, db, config)
		})
	}
}

func standbyWaitsForTheLock(t *testing.T, server *peer.SQLServer) {
	withEachLock(t, server, time.Hour, func(t *testing.T, _ peer.Database, config sqlstore.Config) {
		master := storetest.Acquire(t, sqlstore.New(config))
		_, err := sqlstore.New(config).Acquire(t.Context())
		require.ErrorIs(t, err, store.ErrInUse)

		config.Standby = true
		takeover := storetest.Standby(t, sqlstore.New(config))
		storetest.Apply(t, master, storetest.PutQueue(1), storetest.Add(1, []byte("m"), 1))
		require.NoError(t, master.Close())
		require.Equal(t, []uint64{1}, storetest.Seqs(t, takeover(), 1))
	})
}

// relay forwards connections to a database, and drops those that cut says to,
// just after passing on what their client sent.
func relay(t *testing.T, config sqlstore.Config, cut func(sent []byte) bool) sqlstore.Config {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	target := peer.Address(config.Database.Port)
	forward := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(client, server); client.Close() }()
		for buffer := make([]byte, 64<<10); ; {
			n, err := client.Read(buffer)
			if err == nil && cut(buffer[:n]) {
				client.Close()
			}
			if _, sendErr := server.Write(buffer[:n]); err != nil || sendErr != nil {
				return
			}
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go forward(client)
		}
	}()
	config.Database.Port = listener.Addr().(*net.TCPAddr).Port
	return config
}

func formerMasterCannotWrite(t *testing.T, server *peer.SQLServer) {
	withEachLock(t, server, time.Second, func(t *testing.T, db peer.Database, config sqlstore.Config) {
		var partitioned atomic.Bool
		former := storetest.Acquire(t, sqlstore.New(relay(t, config, func([]byte) bool { return partitioned.Load() })))
		storetest.Apply(t, former, storetest.PutQueue(1), storetest.Add(1, []byte("m"), 1))
		config.Standby = true
		takeover := storetest.Standby(t, sqlstore.New(config))

		partitioned.Store(true)
		master := takeover()
		partitioned.Store(false)
		require.ErrorIs(t, store.Apply(former, storetest.Add(2, []byte("stale"), 1), storetest.Remove(1, 1)), store.ErrLockLost)
		<-former.Lost()
		require.NoError(t, former.Close())

		storetest.Apply(t, master, storetest.Add(3, []byte("m"), 1))
		require.Equal(t, []uint64{1, 3}, storetest.Seqs(t, master, 1))
		config.Standby = false
		_, err := sqlstore.New(config).Acquire(t.Context())
		require.ErrorIs(t, err, store.ErrInUse, "the former master must not release its successor's lock")
	})
}

func repeatsACommitInDoubt(t *testing.T, server *peer.SQLServer) {
	var commits atomic.Int64
	config := relay(t, configFor(t, server.NewDatabase(t)), func(sent []byte) bool {
		return bytes.Contains(sent, []byte(";COMMIT")) && commits.Add(1)%3 == 0
	})
	s := storetest.Acquire(t, sqlstore.New(config))
	want := storetest.NewState()
	ops := []store.Op{storetest.PutSubscription(1), storetest.PutSubscription(2)}
	for seq := uint64(1); seq < 20; seq++ {
		ops = append(ops, storetest.Add(seq, []byte("m"), 1, 2), storetest.Remove(1, seq-1), storetest.PutValue("xa", "v", make([]byte, seq)))
		storetest.Apply(t, s, ops...)
		want.Apply(ops...)
		ops = nil
	}
	require.Greater(t, commits.Load(), int64(25))
	require.Equal(t, want, storetest.Read(t, s))
}

// A batch travels with its COMMIT, so the network can deliver one after the
// broker has given it up, repeated it and moved on.
func batchThatArrivesLateFails(t *testing.T, server *peer.SQLServer) {
	db, delayed := server.NewDatabase(t), make(chan string, 1)
	wholeBatch := regexp.MustCompile(`(?s)(START TRANSACTION|BEGIN).*queue://q1.*ID:late.*;COMMIT`)
	s := storetest.Acquire(t, sqlstore.New(relay(t, configFor(t, db), func(sent []byte) bool {
		batch := wholeBatch.Find(sent)
		if batch != nil {
			delayed <- string(batch)
		}
		return batch != nil
	})))
	late := storetest.Add(1, []byte("m"), 1)
	late.Message.Producer = "ID:late"
	storetest.Apply(t, s, storetest.PutQueue(1))
	storetest.Apply(t, s, late)
	require.Len(t, delayed, 1, "a batch takes one round trip")
	storetest.Apply(t, s, storetest.Remove(1, 1))

	_, err := db.Exec(<-delayed)
	require.ErrorContains(t, err, "out of range")
	require.Empty(t, storetest.Seqs(t, s, 1))
}

// The former master's renewals are so far apart that only the fence can stop it.
func deposedMasterConfirmsNothing(t *testing.T, server *peer.SQLServer) {
	db := server.NewDatabase(t)
	config := configFor(t, db)
	config.Lease, config.KeepAlive = time.Hour, time.Hour
	var seq uint64
	for name, ops := range map[string][]store.Op{
		"nothing":       nil,
		"a send":        {storetest.Add(100, []byte("stale"), 1)},
		"a large send":  {storetest.Add(100, make([]byte, 3<<20), 1), storetest.Add(101, nil, 1)},
		"an ack":        {storetest.Remove(1, 1)},
		"a list's drop": {storetest.Drop(1)},
	} {
		former := storetest.Acquire(t, sqlstore.New(config))
		seq++
		storetest.Apply(t, former, storetest.PutQueue(1), storetest.Add(seq, []byte("m"), 1))
		run(t, db, "UPDATE ACTIVEMQ_LOCK SET TIME = 0")
		master := storetest.Acquire(t, sqlstore.New(config))
		want := storetest.Read(t, master)
		require.ErrorIs(t, store.Apply(former, ops...), store.ErrLockLost, name)
		require.Equal(t, want, storetest.Read(t, master), name)
		require.NoError(t, errors.Join(former.Close(), master.Close()))
	}
}

func ridesOutARestart(t *testing.T, server *peer.SQLServer) {
	withEachLock(t, server, 5*time.Second, func(t *testing.T, _ peer.Database, config sqlstore.Config) {
		s := storetest.Acquire(t, sqlstore.New(config))
		storetest.Apply(t, s, storetest.PutQueue(1), storetest.Add(1, []byte("before"), 1))
		server.Crash()
		results := make(chan error, 2)
		go func() { results <- store.Apply(s, storetest.Add(2, []byte("during"), 1)) }()
		go func() { _, err := s.Scan(store.Query{List: 1, UpTo: 9, MaxCount: 9, MaxBytes: 9}); results <- err }()
		server.Start()
		require.NoError(t, <-results)
		require.NoError(t, <-results)
		require.Equal(t, []uint64{1, 2}, storetest.Seqs(t, s, 1))
		require.NoError(t, s.Err())
	})
}

func longOutageEndsTheTerm(t *testing.T, server *peer.SQLServer) {
	var away atomic.Bool
	config := relay(t, configFor(t, server.NewDatabase(t)), func([]byte) bool { return away.Load() })
	config.OutageLimit, config.KeepAlive = 3*time.Second, 50*time.Millisecond
	engine := sqlstore.New(config)
	s := storetest.Acquire(t, engine)
	storetest.Apply(t, s, storetest.PutQueue(1), storetest.Add(1, []byte("m"), 1))
	require.Empty(t, engine.Status().Trouble)
	away.Store(true)
	require.Eventually(t, func() bool { return engine.Status().Trouble != "" }, time.Minute, time.Millisecond, "an idle store notices")
	<-s.Lost()
	require.ErrorIs(t, store.Apply(s, storetest.Remove(1, 1)), store.ErrLockLost)
	require.NoError(t, s.Close())

	takeover := storetest.Standby(t, engine)
	require.NotEmpty(t, engine.Status().Trouble)
	away.Store(false)
	require.Equal(t, []uint64{1}, storetest.Seqs(t, takeover(), 1))
	require.Eventually(t, func() bool { return engine.Status().Trouble == "" }, time.Minute, time.Millisecond)
}
