package sqlstore

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/go-sql-driver/mysql"
)

var mysqlDialect = dialect{
	open: openMySQL, inspect: inspectMySQL, classify: classifyMySQL,
	blob: "LONGBLOB", tableOptions: " ENGINE=InnoDB DEFAULT CHARSET=utf8mb4",
	upsert:          " ON DUPLICATE KEY UPDATE NUM = " + fencedNum("VALUES(NUM)") + ", DATA = VALUES(DATA)",
	ignoreDuplicate: " ON DUPLICATE KEY UPDATE XID = XID",
	byKey:           " FORCE INDEX (PRIMARY)",
	orderedDeletes:  true,
	unicodePrefix:   "_utf8mb4",
	beginWrite:      "START TRANSACTION",
	beginRead:       "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY",
	lock:            "SELECT ID FROM ACTIVEMQ_LOCK FOR UPDATE NOWAIT",
	unlock:          "ROLLBACK",
	withoutSnapshot: " FOR UPDATE",
	now:             "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)",
}

func openMySQL(d Database, silence time.Duration) (*sql.DB, error) {
	config := mysql.NewConfig()
	config.Net, config.Addr, config.DBName, config.User, config.Passwd = "tcp", d.address(), d.Name, d.User, d.Password
	config.Timeout, config.Logger = d.ConnectTimeout, &mysql.NopLogger{}
	config.InterpolateParams, config.MultiStatements = true, true // several statements in one round trip
	config.ClientFoundRows = true
	config.Params = map[string]string{
		// Parameters are escaped byte by byte, and with this the server reads them
		// so too, which also spares it looking for characters in each payload.
		"character_set_client": "latin1", "character_set_connection": "utf8mb4", "character_set_results": "utf8mb4",
		"autocommit":   "1",
		"wait_timeout": fmt.Sprint(math.Ceil(silence.Seconds())),
		// Not strict: a name that a latin1 column cannot show must not fail a send.
		"sql_mode": "'NO_ENGINE_SUBSTITUTION'",
	}
	var err error
	config.TLS, err = tlsConfig(d)
	if err != nil {
		return nil, err
	}
	config.AllowFallbackToPlaintext = d.TLS == TLSPrefer
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

func tlsConfig(d Database) (*tls.Config, error) {
	if d.TLS == TLSDisable {
		return nil, nil
	}
	config := &tls.Config{ServerName: d.Host, InsecureSkipVerify: d.TLS != TLSVerifyFull}
	if d.CAFile != "" {
		pem, err := os.ReadFile(d.CAFile)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", d.CAFile)
		}
	}
	if d.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(d.CertFile, d.KeyFile)
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if d.TLS == TLSVerifyCA {
		config.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
			for _, certificate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(certificate)
			}
			_, err := state.PeerCertificates[0].Verify(options)
			return err
		}
	}
	return config, nil
}

func inspectMySQL(ctx context.Context, db *sql.DB) (t traits, err error) {
	var flush, syncBinlog, maxPacket int64
	var binlog bool
	var otherEngine sql.NullString
	err = db.QueryRowContext(ctx, `SELECT @@innodb_flush_log_at_trx_commit, @@log_bin, @@sync_binlog, @@max_allowed_packet,
		(SELECT MIN(CHARACTER_OCTET_LENGTH) FROM information_schema.COLUMNS
			WHERE TABLE_SCHEMA = DATABASE() AND UPPER(TABLE_NAME) = 'ACTIVEMQ_MSGS' AND COLUMN_NAME = 'MSG'),
		(SELECT MIN(TABLE_NAME) FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND ENGINE <> 'InnoDB'
			AND UPPER(TABLE_NAME) IN ('ACTIVEMQ_MSGS', 'ACTIVEMQ_ACKS', 'ACTIVEMQ_LOCK', 'PETREL_STATE'))`,
	).Scan(&flush, &binlog, &syncBinlog, &maxPacket, &t.inRow, &otherEngine)
	switch {
	case err != nil:
		return t, err
	case otherEngine.Valid:
		return t, fmt.Errorf("the table %s is not transactional: ALTER TABLE %[1]s ENGINE=InnoDB", otherEngine.String)
	case maxPacket < maxStatement:
		return t, fmt.Errorf("the server's max_allowed_packet is %d, and must be at least %d", maxPacket, maxStatement)
	case flush == 0 || flush == 2:
		t.unsafe = fmt.Sprint("innodb_flush_log_at_trx_commit=", flush)
	case flush == 1 && binlog && syncBinlog != 1:
		// InnoDB then syncs only the prepare, and recovery rolls back what the binary log lacks.
		t.unsafe = fmt.Sprint("log_bin with sync_binlog=", syncBinlog)
	}
	return t, nil
}

func classifyMySQL(err error) fault {
	serverError, ok := errors.AsType[*mysql.MySQLError](err)
	switch {
	case errors.Is(err, mysql.ErrInvalidConn):
		return transient
	case !ok:
		return unknownFault
	}
	switch serverError.Number {
	case 1205, 3572: // lock wait timeout, which is also MariaDB's answer to NOWAIT; MySQL's
		return busy
	case 1690:
		return overflow
	case 1146:
		return missingTable
	case 1050, 1061, 1062: // table, index, row
		return duplicate
	// Changed since the snapshot, too many connections, shutdown, network errors, deadlock, interrupted, killed, idle.
	case 1020, 1040, 1053, 1158, 1159, 1160, 1161, 1213, 1317, 1927, 4031:
		return transient
	case 1290, 1792, 1836: // read-only during a failover: by an option, for the transaction, or the whole server
		return transient
	}
	return permanent
}
