package sqlstore

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/url"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// advisoryKey is "PETR" and the lock table's id, so each schema has a lock of its own.
const advisoryKey = "1346720850, 'ACTIVEMQ_LOCK'::regclass::oid::int"

var postgresDialect = dialect{
	open: openPostgres, inspect: inspectPostgres, classify: classifyPostgres,
	blob: "BYTEA", numbered: true,
	upsert:          " ON CONFLICT (KIND, OWNER_ID, ITEM_ID) DO UPDATE SET NUM = " + fencedNum("EXCLUDED.NUM") + ", DATA = EXCLUDED.DATA",
	ignoreDuplicate: " ON CONFLICT DO NOTHING",
	beginWrite:      "BEGIN ISOLATION LEVEL READ COMMITTED",
	beginRead:       "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
	// These fail beside ActiveMQ, or a Petrel that locks the table, and not beside VACUUM.
	lock: "LOCK TABLE ACTIVEMQ_LOCK IN ROW SHARE MODE NOWAIT; SELECT ID FROM ACTIVEMQ_LOCK FOR UPDATE NOWAIT",
	// A lock on the table or its row would block VACUUM for as long as it was held.
	heldElsewhere: "SELECT 1 WHERE NOT pg_try_advisory_xact_lock(" + advisoryKey + ")",
	hold:          "SELECT pg_advisory_lock(" + advisoryKey + "); COMMIT",
	unlock:        "SELECT pg_advisory_unlock_all()",
	now:           "(EXTRACT(EPOCH FROM clock_timestamp()) * 1000)::BIGINT",
}

func openPostgres(d Database, silence time.Duration) (*sql.DB, error) {
	query := url.Values{}
	for name, value := range map[string]string{
		"user": d.User, "sslmode": string(d.TLS), "sslrootcert": d.CAFile, "sslcert": d.CertFile, "sslkey": d.KeyFile,
	} {
		if value != "" {
			query.Set(name, value)
		}
	}
	config, err := pgx.ParseConfig((&url.URL{Scheme: "postgres", Host: d.address(), Path: d.Name, RawQuery: query.Encode()}).String())
	if err != nil {
		return nil, err
	}
	if d.Password != "" {
		config.Password = d.Password
	}
	// A pooler such as pgbouncer refuses any other setting at the start of a connection.
	config.RuntimeParams["application_name"] = "petrel"
	config.RuntimeParams["client_encoding"] = "UTF8"
	config.ConnectTimeout = d.ConnectTimeout
	config.DefaultQueryExecMode = pgx.QueryExecModeSimpleProtocol // several statements in one round trip
	config.RuntimeParams["standard_conforming_strings"] = "on"    // which that mode insists on
	settings, err := json.Marshal(postgresSettings(d, silence))
	if err != nil {
		return nil, err
	}
	return stdlib.OpenDB(*config, stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
		// An older server lacks some of the settings.
		_, err := conn.Exec(ctx, "SELECT set_config(key, value, false) FROM json_each_text($1) WHERE current_setting(key, true) IS NOT NULL;"+
			"SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'", string(settings))
		if err != nil {
			return errors.Join(err, conn.Close(ctx))
		}
		return nil
	})), nil
}

func postgresSettings(d Database, silence time.Duration) map[string]string {
	idle := fmt.Sprint(silence.Milliseconds())
	settings := map[string]string{
		"idle_session_timeout": idle, "idle_in_transaction_session_timeout": idle,
		// A large batch or an export that the server cut short would be cut short each time.
		// OutageLimit bounds every statement instead.
		"statement_timeout": "0", "lock_timeout": "0", "transaction_timeout": "0",
		// A queue's size changes faster than its statistics. Every statement here is a
		// walk along an index, and a plan that read a whole backlog for a page would stall.
		"enable_seqscan": "off", "enable_bitmapscan": "off", "jit": "off",
	}
	if d.Schema != "" {
		settings["search_path"] = d.Schema
	}
	return settings
}

func inspectPostgres(ctx context.Context, db *sql.DB) (traits, error) {
	var encoding, fsync string
	err := db.QueryRowContext(ctx, "SELECT current_setting('server_encoding'), current_setting('fsync')").Scan(&encoding, &fsync)
	t := traits{inRow: math.MaxInt32, asciiOnly: encoding != "UTF8"}
	if fsync == "off" {
		t.unsafe = "fsync=off"
	}
	return t, err
}

func classifyPostgres(err error) fault {
	serverError, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		if errors.Is(err, pgconn.ErrConnClosed) {
			return transient
		}
		return unknownFault
	}
	switch code := serverError.Code; code {
	case "55P03":
		return busy
	case "22003":
		return overflow
	case "XX001": // data_corrupted
		return corrupt
	case "42P01":
		return missingTable
	case "42P07", "42710", "23505": // table or index, its type, row
		return duplicate
	case "25P03", "25006": // idle in a transaction, read-only
		return transient
	default:
		// Connection, rollback, resources, operator intervention.
		if class := code[:min(2, len(code))]; class == "08" || class == "40" || class == "53" || class == "57" {
			return transient
		}
		return permanent
	}
}
