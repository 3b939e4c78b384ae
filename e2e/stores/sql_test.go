package stores

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/sqlstore"
	"github.com/petrel/petrel/broker/store/storetest"
	"github.com/petrel/petrel/e2e/peer"
)

type starter func(testing.TB, ...string) *peer.SQLServer

// mysqlServers has MySQL too if PETREL_MYSQLD names its program.
func mysqlServers() map[string]starter {
	servers := map[string]starter{"MariaDB": peer.MariaDB}
	if os.Getenv("PETREL_MYSQLD") != "" {
		servers["MySQL"] = peer.MySQL
	}
	return servers
}

func servers() map[string]starter {
	servers := mysqlServers()
	servers["PostgreSQL"] = peer.PostgreSQL
	return servers
}

func TestSQLStore(t *testing.T) {
	t.Parallel()
	for name, start := range servers() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t)
			for name, test := range map[string]func(*testing.T, *peer.SQLServer){
				"Contract":                     contract,
				"TablesHaveTheirUsualRoles":    tablesHaveTheirUsualRoles,
				"UsesActiveMQsEmptyTables":     usesActiveMQsEmptyTables,
				"RefusesActiveMQsRows":         refusesActiveMQsRows,
				"PrintsTheDDLOfMissingTable":   printsTheDDLOfMissingTables,
				"OpensVersion1AndNoNewer":      opensVersion1AndNoNewer,
				"LoginAndTLSFailClearly":       loginAndTLSFailClearly,
				"StandbyWaitsForTheLock":       standbyWaitsForTheLock,
				"FormerMasterCannotWrite":      formerMasterCannotWrite,
				"RidesOutARestart":             ridesOutARestart,
				"RepeatsACommitInDoubt":        repeatsACommitInDoubt,
				"BatchThatArrivesLateFails":    batchThatArrivesLateFails,
				"DeposedMasterConfirmsNothing": deposedMasterConfirmsNothing,
				"BusyValuesShareARow":          busyValuesShareARow,
				"LostRowHarmsOneMessage":       lostRowHarmsOneMessage,
				"NamesStayText":                namesStayText,
				"LongOutageEndsTheTerm":        longOutageEndsTheTerm,
			} {
				t.Run(name, func(t *testing.T) { test(t, server) })
			}
		})
	}
}

func configFor(t testing.TB, db peer.Database) sqlstore.Config {
	database, _, err := sqlstore.ParseURL(db.URL)
	require.NoError(t, err)
	return sqlstore.Config{Database: database, Logger: slog.New(slog.DiscardHandler)}
}

func run(t testing.TB, db peer.Database, statement string) {
	t.Helper()
	_, err := db.Exec(statement)
	require.NoError(t, err)
}

// column returns the rows of a query with one column.
func column(t testing.TB, db peer.Database, query string) (values []string) {
	t.Helper()
	rows, err := db.Query(query)
	require.NoError(t, err)
	defer rows.Close()
	for rows.Next() {
		var value string
		require.NoError(t, rows.Scan(&value))
		values = append(values, value)
	}
	require.NoError(t, rows.Err())
	return values
}

// suiteOn runs the contract's suite in one database, which is emptied between tests.
func suiteOn(t *testing.T, db peer.Database) {
	require.NoError(t, storetest.Acquire(t, sqlstore.New(configFor(t, db))).Close())
	storetest.Run(t, func(t *testing.T) store.Engine {
		for _, table := range []string{"ACTIVEMQ_MSGS", "ACTIVEMQ_ACKS", "PETREL_STATE"} {
			run(t, db, "DELETE FROM "+table)
		}
		return sqlstore.New(configFor(t, db))
	})
}

func contract(t *testing.T, server *peer.SQLServer) { suiteOn(t, server.NewDatabase(t)) }

func tablesHaveTheirUsualRoles(t *testing.T, server *peer.SQLServer) {
	db := server.NewDatabase(t)
	s := storetest.Acquire(t, sqlstore.New(configFor(t, db)))
	order := storetest.Add(1, []byte("order"), 1)
	order.Message.Producer, order.Message.ProducerSeq, order.Message.Deadline = "ID:p", 7, 99
	storetest.Apply(t, s, storetest.PutQueue(1), storetest.PutSubscription(2), storetest.PutSubscription(3),
		order, storetest.Add(2, make([]byte, 20<<20), 2, 3)) // above MariaDB's max_allowed_packet
	messages := func() []string {
		return column(t, db, "SELECT CONCAT_WS(' ', ID, CONTAINER, NULLIF(MSGID_PROD, ''), MSGID_SEQ, EXPIRATION) FROM ACTIVEMQ_MSGS ORDER BY ID")
	}
	subscriptions := func() []string {
		return column(t, db, "SELECT CONCAT_WS(' ', CONTAINER, CLIENT_ID, SUB_NAME, LAST_ACKED_ID) FROM ACTIVEMQ_ACKS ORDER BY SUB_NAME")
	}
	require.Equal(t, []string{"1 queue://q1 ID:p 7 99", "2 topic://t 0 0"}, messages())

	storetest.Apply(t, s, storetest.Remove(1, 1), storetest.Remove(2, 2))
	require.Equal(t, []string{"2 topic://t 0 0"}, messages())
	require.Equal(t, []string{"topic://t client s2 2", "topic://t client s3 0"}, subscriptions())
	require.Equal(t, []uint64{2}, storetest.Seqs(t, s, 3))

	storetest.Apply(t, s, storetest.Remove(3, 2), storetest.Drop(2))
	require.Empty(t, messages())
	require.Equal(t, []string{"topic://t client s3 2"}, subscriptions())
	require.Len(t, column(t, db, "SELECT KIND FROM PETREL_STATE"), 3, "two lists and the totals are all that is left")

	storetest.Apply(t, s, storetest.Add(3, []byte("order"), 1))
	run(t, db, "DELETE FROM ACTIVEMQ_MSGS")
	_, err := store.Check(t.Context(), s)
	require.ErrorContains(t, err, "queue://q1 should have 5 bytes")
}

func busyValuesShareARow(t *testing.T, server *peer.SQLServer) {
	db, want := server.NewDatabase(t), storetest.NewState()
	engine := sqlstore.New(configFor(t, db))
	s := storetest.Acquire(t, engine)
	apply := func(ops ...store.Op) {
		storetest.Apply(t, s, ops...)
		want.Apply(ops...)
	}
	holds := func(sharedRows int) {
		require.Len(t, column(t, db, "SELECT KIND FROM PETREL_STATE WHERE KIND = 15"), sharedRows)
		require.Equal(t, want, storetest.Read(t, s))
		require.NoError(t, s.Close())
		s = storetest.Acquire(t, engine)
		require.Equal(t, want, storetest.Read(t, s), "after a restart")
	}
	for round := range 3 {
		var ops []store.Op
		for n := range uint64(40) {
			ops = append(ops, storetest.PutValue("producer", fmt.Sprint(n), storetest.Payload(n, 5+round)))
		}
		apply(ops...)
	}
	holds(1)
	for n := 0; n < 30; n += 3 {
		apply(storetest.DeleteValue("producer", fmt.Sprint(n)),
			storetest.PutValue("producer", fmt.Sprint(n+1), make([]byte, 1000)), storetest.PutValue("producer", fmt.Sprint(n+2), nil))
	}
	holds(1)
	for range 65 {
		apply(storetest.PutQueue(1))
	}
	holds(0)
}

func lostRowHarmsOneMessage(t *testing.T, server *peer.SQLServer) {
	db := server.NewDatabase(t)
	s := storetest.Acquire(t, sqlstore.New(configFor(t, db)))
	storetest.Apply(t, s, storetest.PutQueue(1), storetest.PutQueue(2), storetest.Add(1, []byte("lost"), 1, 2), storetest.Add(2, []byte("m"), 1))
	run(t, db, "DELETE FROM ACTIVEMQ_MSGS WHERE ID = 1")
	query := store.Query{List: 1, UpTo: store.MaxSeq, MaxCount: 9, MaxBytes: 99}
	_, err := s.Scan(query)
	require.ErrorContains(t, err, "message 1 is missing")
	query.PastDamage = true
	entries, err := s.Scan(query)
	require.NoError(t, err)
	require.ErrorContains(t, entries[0].Damage, "message 1 is missing")
	require.Equal(t, []byte("m"), entries[1].Payload)

	entries, err = s.Scan(store.Query{List: 1, UpTo: store.MaxSeq, MaxCount: 9, IndexOnly: true})
	require.NoError(t, err)
	require.Len(t, entries, 2)
	storetest.Apply(t, s, storetest.Remove(1, 1), storetest.Remove(2, 1))
	require.Len(t, storetest.Read(t, s).Entries, 1)
}

func namesStayText(t *testing.T, server *peer.SQLServer) {
	db := server.NewDatabase(t)
	s := storetest.Acquire(t, sqlstore.New(configFor(t, db)))
	random := rand.New(rand.NewPCG(1, 1))
	// Characters of four bytes, which the server cannot compress to fit an index.
	wide := func() string {
		name := make([]rune, 250)
		for i := range name {
			name[i] = 0x10000 + random.Int32N(0xf0000)
		}
		return string(name)
	}
	const quoted = `it's \'; -- "?" $1 縗'`
	ops := []store.Op{storetest.PutSubscription(1), storetest.PutSubscription(2), storetest.Add(1, []byte(quoted), 1, 2)}
	ops[0].List.Destination, ops[0].List.ClientID, ops[0].List.Name = wide(), wide(), wide()
	ops[1].List.Name = quoted
	storetest.Apply(t, s, ops...)
	require.Equal(t, []string{quoted}, column(t, db, "SELECT SUB_NAME FROM ACTIVEMQ_ACKS WHERE PRIORITY = 2"))
	require.NoError(t, s.Close())

	want := storetest.NewState()
	want.Apply(ops...)
	require.Equal(t, want, storetest.Read(t, storetest.Acquire(t, sqlstore.New(configFor(t, db)))))
}

func usesActiveMQsEmptyTables(t *testing.T, server *peer.SQLServer) {
	db := server.NewDatabase(t)
	for statement := range strings.Lines(peer.Java(t, "testdata/PrintDDL.java").Run(t, "PrintDDL", server.Dialect)) {
		// ActiveMQ carries on too when it cannot change the primary key.
		if _, err := db.Exec(statement); !strings.HasPrefix(statement, "ALTER TABLE ACTIVEMQ_ACKS") {
			require.NoError(t, err, statement)
		}
	}
	suiteOn(t, db)
}

func refusesActiveMQsRows(t *testing.T, server *peer.SQLServer) {
	db := server.NewDatabase(t)
	ddl, err := sqlstore.DDL(sqlstore.Dialect(server.Dialect))
	require.NoError(t, err)
	run(t, db, ddl+"DROP TABLE PETREL_STATE")
	for table, row := range map[string]string{
		"ACTIVEMQ_MSGS": "(ID, CONTAINER) VALUES (1, 'queue://theirs')",
		"ACTIVEMQ_ACKS": "(CONTAINER, CLIENT_ID, SUB_NAME, XID) VALUES ('queue://theirs', 'c', 's', '-prepared')",
	} {
		run(t, db, "INSERT INTO "+table+row)
		_, err := sqlstore.New(configFor(t, db)).Acquire(t.Context())
		require.ErrorIs(t, err, sqlstore.ErrForeignRows)
		require.ErrorContains(t, err, "petrel import --activemq")
		require.Equal(t, []string{"queue://theirs"}, column(t, db, "SELECT CONTAINER FROM "+table))
		run(t, db, "DELETE FROM "+table)
	}
	_, err = db.Exec("SELECT 1 FROM PETREL_STATE")
	require.Error(t, err, "nothing was created")
}

func printsTheDDLOfMissingTables(t *testing.T, server *peer.SQLServer) {
	db := server.NewDatabase(t)
	config := configFor(t, db)
	config.SkipCreateTables = true
	for _, missing := range []string{"ACTIVEMQ_MSGS, ACTIVEMQ_ACKS, ACTIVEMQ_LOCK, PETREL_STATE", "PETREL_STATE"} {
		_, err := sqlstore.New(config).Acquire(t.Context())
		require.ErrorContains(t, err, "the tables "+missing+" are missing")
		_, ddl, _ := strings.Cut(err.Error(), "\n")
		run(t, db, ddl)
		require.NoError(t, storetest.Acquire(t, sqlstore.New(config)).Close())
		run(t, db, "DROP TABLE PETREL_STATE")
	}
}

func loginAndTLSFailClearly(t *testing.T, server *peer.SQLServer) {
	config := configFor(t, server.NewDatabase(t))
	config.Standby = true // neither is worth waiting for
	config.Database.TLS = sqlstore.TLSRequire
	_, err := sqlstore.New(config).Acquire(t.Context())
	require.ErrorContains(t, err, "TLS")

	config.Database.TLS, config.Database.Password = "", "wrong-fulmar"
	_, err = sqlstore.New(config).Acquire(t.Context())
	require.ErrorContains(t, err, "password")
	require.NotContains(t, fmt.Sprint(err), "wrong-fulmar")
}
