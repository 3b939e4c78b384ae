package stores

import (
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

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

func TestMariaDBOverTLS(t *testing.T) {
	certificate := selfSigned(t)
	db := peer.MariaDB(t, "--ssl-cert="+certificate, "--ssl-key="+certificate).NewDatabase(t)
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

func TestMariaDBReadsLittleOfABacklogForAPage(t *testing.T) {
	db := peer.MariaDB(t).NewDatabase(t)
	s := storetest.Acquire(t, sqlstore.New(configFor(t, db)))
	ops := []store.Op{storetest.PutQueue(1), storetest.PutSubscription(2), storetest.PutSubscription(3)}
	for seq := uint64(1); seq < 10_000; seq += 2 {
		ops = append(ops, storetest.Add(seq, nil, 1), storetest.Add(seq+1, nil, 2, 3))
	}
	storetest.Apply(t, s, ops...)
	rowsRead := func() (rows int) {
		require.NoError(t, db.QueryRow("SELECT VARIABLE_VALUE FROM information_schema.GLOBAL_STATUS WHERE VARIABLE_NAME = 'ROWS_READ'").Scan(&rows))
		return rows
	}
	before := rowsRead()
	for list := range store.ListID(3) {
		page, err := s.Scan(store.Query{List: list + 1, After: 3000, UpTo: store.MaxSeq, MaxCount: 10, MaxBytes: 999})
		require.NoError(t, err)
		require.Len(t, page, 10)
		storetest.Apply(t, s, storetest.Remove(list+1, page[0].Seq))
	}
	require.InDelta(t, 150, rowsRead()-before, 120)
}
