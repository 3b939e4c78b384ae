package stores

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store/sqlstore"
	"github.com/petrel/petrel/broker/store/storetest"
	"github.com/petrel/petrel/e2e/peer"
)

var writeFixture = flag.String("write-fixture", "", "write the current format's rows to this new `file`")

func opensVersion1AndNoNewer(t *testing.T, server *peer.SQLServer) {
	if *writeFixture != "" && server.Dialect == "mysql" {
		dumpFixture(t, server.NewDatabase(t))
	}
	db := server.NewDatabase(t)
	// Bytes are written as in MySQL, and PostgreSQL has another spelling.
	load := func(statements string) {
		if server.Dialect == "postgresql" {
			statements = strings.ReplaceAll(statements, "x'", `'\x`)
		}
		run(t, db, statements)
	}
	ddl, err := sqlstore.DDL(sqlstore.Dialect(server.Dialect))
	require.NoError(t, err)
	rows, err := os.ReadFile("testdata/v1.sql")
	require.NoError(t, err)
	load(ddl + string(rows))

	want := storetest.NewState()
	want.Apply(slices.Concat(storetest.Fixture())...)
	s := storetest.Acquire(t, sqlstore.New(configFor(t, db)))
	require.Equal(t, want, storetest.Read(t, s))
	require.NoError(t, s.Close())

	load("UPDATE PETREL_STATE SET NUM = 77, DATA = x'02' WHERE KIND = 14")
	_, err = sqlstore.New(configFor(t, db)).Acquire(t.Context())
	require.ErrorContains(t, err, "format version 2")
	require.Equal(t, []string{"77"}, column(t, db, "SELECT NUM FROM PETREL_STATE WHERE KIND = 14"))
}

func dumpFixture(t *testing.T, db peer.Database) {
	first, second := storetest.Fixture()
	s := storetest.Acquire(t, sqlstore.New(configFor(t, db)))
	storetest.Apply(t, s, first...)
	storetest.Apply(t, s, second...)
	file, err := os.OpenFile(*writeFixture, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o644)
	require.NoError(t, err)
	defer file.Close()
	for _, table := range [][2]string{
		{"ACTIVEMQ_MSGS", "ID, QUOTE(CONTAINER), QUOTE(MSGID_PROD), MSGID_SEQ, EXPIRATION, CONCAT('x', QUOTE(HEX(MSG))), PRIORITY, QUOTE(XID)"},
		{"ACTIVEMQ_ACKS", "QUOTE(CONTAINER), QUOTE(SUB_DEST), QUOTE(CLIENT_ID), QUOTE(SUB_NAME), QUOTE(SELECTOR), LAST_ACKED_ID, PRIORITY, QUOTE(XID)"},
		{"PETREL_STATE", "KIND, OWNER_ID, ITEM_ID, NUM, IF(DATA IS NULL, 'NULL', CONCAT('x', QUOTE(HEX(DATA))))"},
	} {
		for _, row := range column(t, db, "SELECT CONCAT_WS(', ', "+table[1]+") FROM "+table[0]) {
			_, err := fmt.Fprintf(file, "INSERT INTO %s VALUES (%s);\n", table[0], row)
			require.NoError(t, err)
		}
	}
}
