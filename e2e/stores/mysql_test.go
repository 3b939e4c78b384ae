package stores

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/sqlstore"
	"github.com/petrel/petrel/broker/store/storetest"
	"github.com/petrel/petrel/e2e/peer"
)

// selfSigned writes a key and a certificate for 127.0.0.1 where a server can read them.
func selfSigned(t *testing.T) string {
	source := httptest.NewTLSServer(nil)
	source.Close()
	key, err := x509.MarshalPKCS8PrivateKey(source.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	dir, err := os.MkdirTemp("", "petrel-tls")
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	require.NoError(t, os.Chmod(dir, 0o755))
	path := filepath.Join(dir, "server.pem")
	require.NoError(t, os.WriteFile(path, append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: source.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o644))
	return path
}

func TestMySQLDialect(t *testing.T) {
	t.Parallel()
	certificate := selfSigned(t)
	for name, start := range mysqlServers() {
		t.Run(name, func(t *testing.T) {
			server := start(t, "--ssl-cert="+certificate, "--ssl-key="+certificate, "--tls-version=TLSv1.2,TLSv1.3", "--log-bin=binlog", "--sync-binlog=1")
			t.Run("TLS", func(t *testing.T) { connectsOverTLS(t, server.NewDatabase(t), certificate) })
			t.Run("ReadsLittleOfABacklogForAPage", func(t *testing.T) { readsLittleOfABacklogForAPage(t, server) })
			t.Run("ScansNoTableForAnAck", func(t *testing.T) { scansNoTableForAnAck(t, server) })
			t.Run("WaitsWhileReadOnly", func(t *testing.T) { waitsWhileReadOnly(t, server) })
			t.Run("NamesUnfitSettings", func(t *testing.T) { namesUnfitSettings(t, server) })
		})
	}
}

func connectsOverTLS(t *testing.T, db peer.Database, certificate string) {
	for parameters, problem := range map[string]string{
		"&sslMode=REQUIRED":                               "",
		"&useSSL=true&serverSslCert=" + certificate:       "",
		"&sslMode=VERIFY_CA&serverSslCert=" + certificate: "",
		"&useSSL=true":                                    "unknown authority",
		"&sslMode=VERIFY_CA":                              "unknown authority",
	} {
		s, err := sqlstore.New(configFor(t, peer.Database{URL: db.URL + parameters})).Acquire(t.Context())
		if problem != "" {
			require.ErrorContains(t, err, problem, parameters)
			continue
		}
		require.NoError(t, err, parameters)
		require.NoError(t, s.Close())
	}
}

// rowsRead returns how many rows an action makes the server read, in the ways that match a pattern.
func rowsRead(t *testing.T, server *peer.SQLServer, ways string, action func()) int {
	count := func() (total int) {
		rows, err := server.Admin.Query("SHOW GLOBAL STATUS LIKE 'Handler_read_" + ways + "'")
		require.NoError(t, err)
		defer rows.Close()
		for rows.Next() {
			var n int
			require.NoError(t, rows.Scan(new(string), &n))
			total += n
		}
		require.NoError(t, rows.Err())
		return total
	}
	first, before := count(), count() // counting reads some rows itself
	action()
	return count() - before - (before - first)
}

// acquireQuietly returns a store that does not renew its lock during a test.
func acquireQuietly(t *testing.T, server *peer.SQLServer) store.Store {
	config := configFor(t, server.NewDatabase(t))
	config.KeepAlive = time.Hour
	return storetest.Acquire(t, sqlstore.New(config))
}

func readsLittleOfABacklogForAPage(t *testing.T, server *peer.SQLServer) {
	s := acquireQuietly(t, server)
	ops := []store.Op{storetest.PutQueue(1), storetest.PutSubscription(2), storetest.PutSubscription(3)}
	for seq := uint64(1); seq < 10_000; seq += 2 {
		ops = append(ops, storetest.Add(seq, nil, 1), storetest.Add(seq+1, nil, 2, 3))
	}
	storetest.Apply(t, s, ops...)
	require.InDelta(t, 150, rowsRead(t, server, "%", func() {
		for list := range store.ListID(3) {
			page, err := s.Scan(store.Query{List: list + 1, After: 3000, UpTo: store.MaxSeq, MaxCount: 10, MaxBytes: 999})
			require.NoError(t, err)
			require.Len(t, page, 10)
			storetest.Apply(t, s, storetest.Remove(list+1, page[0].Seq))
		}
	}), 120)
}

// A scan of a table with few messages still passes every deleted row that is not purged yet.
func scansNoTableForAnAck(t *testing.T, server *peer.SQLServer) {
	s := acquireQuietly(t, server)
	storetest.Apply(t, s, storetest.PutQueue(1))
	require.Less(t, rowsRead(t, server, "rnd_next", func() {
		for first := uint64(1); first < 320; first += 16 {
			var ops []store.Op
			for seq := first; seq < first+16; seq++ {
				ops = append(ops, storetest.Add(seq+16, make([]byte, 1024), 1), storetest.Remove(1, seq))
			}
			storetest.Apply(t, s, ops...)
		}
	}), 32)
}

// A trigger raises the errors, since each server has its own ways to come by them.
// It counts its refusals in a table that no rollback undoes.
func waitsWhileReadOnly(t *testing.T, server *peer.SQLServer) {
	db, admin := server.NewDatabase(t), peer.Database{DB: server.Admin}
	config := configFor(t, db)
	s := storetest.Acquire(t, sqlstore.New(config))
	storetest.Apply(t, s, storetest.PutQueue(1))
	run(t, db, "CREATE TABLE refusals (code INT) ENGINE=MyISAM")
	for _, code := range []uint64{1290, 1792, 1836} {
		run(t, admin, fmt.Sprintf(`CREATE TRIGGER %[1]s.refuse%[2]d BEFORE INSERT ON %[1]s.ACTIVEMQ_MSGS FOR EACH ROW
			IF NEW.ID = %[2]d AND NOT EXISTS (SELECT 1 FROM refusals WHERE code = %[2]d) THEN
				INSERT INTO refusals VALUES (%[2]d);
				SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = %[2]d;
			END IF`, config.Database.Name, code))
		storetest.Apply(t, s, storetest.Add(code, []byte("m"), 1))
	}
	require.Equal(t, []string{"1290", "1792", "1836"}, column(t, db, "SELECT code FROM refusals ORDER BY code"))
	require.Equal(t, []uint64{1290, 1792, 1836}, storetest.Seqs(t, s, 1))
}

func namesUnfitSettings(t *testing.T, server *peer.SQLServer) {
	config := configFor(t, server.NewDatabase(t))
	acquireWith := func(settings string) string {
		var log strings.Builder
		config.Logger = slog.New(slog.NewTextHandler(&log, nil))
		run(t, peer.Database{DB: server.Admin}, "SET GLOBAL "+settings)
		s, err := sqlstore.New(config).Acquire(t.Context())
		if err != nil {
			return err.Error()
		}
		require.NoError(t, s.Close())
		return log.String()
	}
	require.Empty(t, acquireWith("autocommit = 0"))
	require.Contains(t, acquireWith("sync_binlog = 0"), "sync_binlog=0")
	require.Contains(t, acquireWith("innodb_flush_log_at_trx_commit = 2"), "innodb_flush_log_at_trx_commit=2")
	require.Contains(t, acquireWith("max_allowed_packet = 1048576"), "max_allowed_packet is 1048576, and must be at least 4194304")

	acquireWith("max_allowed_packet = 4194304")
	s := storetest.Acquire(t, sqlstore.New(config))
	// The longest statement: every zero is escaped.
	storetest.Apply(t, s, storetest.PutQueue(1), storetest.Add(1, make([]byte, 511<<10), 1), storetest.Add(2, make([]byte, 5<<20), 1))
}
