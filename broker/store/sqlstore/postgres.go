package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"net/url"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

var postgresDialect = dialect{
	open: openPostgres, inspect: inspectPostgres, classify: classifyPostgres,
	blob: "BYTEA", numbered: true,
	upsert:          " ON CONFLICT (KIND, OWNER_ID, ITEM_ID) DO UPDATE SET NUM = " + fencedNum("EXCLUDED.NUM") + ", DATA = EXCLUDED.DATA",
	ignoreDuplicate: " ON CONFLICT DO NOTHING",
	beginWrite:      "BEGIN ISOLATION LEVEL READ COMMITTED",
	beginRead:       "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
	// This shuts out ActiveMQ's FOR UPDATE as well as that does. But it takes no
	// transaction id, which, held for months, would stop VACUUM from ever
	// reclaiming a consumed message.
	lock: "LOCK TABLE ACTIVEMQ_LOCK IN EXCLUSIVE MODE NOWAIT",
	now:  "(EXTRACT(EPOCH FROM clock_timestamp()) * 1000)::BIGINT",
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
	if d.Schema != "" {
		config.RuntimeParams["search_path"] = d.Schema
	}
	config.RuntimeParams["application_name"] = "petrel"
	config.RuntimeParams["client_encoding"] = "UTF8"
	config.RuntimeParams["idle_in_transaction_session_timeout"] = fmt.Sprint(silence.Milliseconds())
	// A queue's size changes faster than its statistics. Every statement here is a
	// walk along an index, and a plan that read a whole backlog for a page would stall.
	for _, setting := range []string{"enable_seqscan", "enable_bitmapscan", "jit"} {
		config.RuntimeParams[setting] = "off"
	}
	config.ConnectTimeout = d.ConnectTimeout
	config.DefaultQueryExecMode = pgx.QueryExecModeSimpleProtocol // several statements in one round trip
	config.RuntimeParams["standard_conforming_strings"] = "on"    // which that mode insists on
	return stdlib.OpenDB(*config, stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'")
		return err
	})), nil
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
