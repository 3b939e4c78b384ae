package sqlstore_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store/sqlstore"
)

func TestParseURL(t *testing.T) {
	mysql, postgres := sqlstore.MySQL, sqlstore.PostgreSQL
	for text, want := range map[string]sqlstore.Database{
		"jdbc:mysql://db:3307/mq?useSSL=false":                         {Dialect: mysql, Host: "db", Port: 3307, Name: "mq", TLS: sqlstore.TLSDisable},
		" JDBC:MariaDB://[::1]/mq?user=u&amp;password=p%26q\n":         {Dialect: mysql, Host: "::1", Name: "mq", User: "u", Password: "p&q"},
		"jdbc:mysql:///mq?useSSL=true&connectTimeout=1500":             {Dialect: mysql, Name: "mq", TLS: sqlstore.TLSVerifyFull, ConnectTimeout: 1500 * time.Millisecond},
		"jdbc:mysql://db/mq?useSSL=true&verifyServerCertificate=false": {Dialect: mysql, Host: "db", Name: "mq", TLS: sqlstore.TLSRequire},
		"jdbc:mysql://db/mq?sslMode=VERIFY_CA&useSSL=false":            {Dialect: mysql, Host: "db", Name: "mq", TLS: sqlstore.TLSVerifyCA},
		"jdbc:postgresql:mq": {Dialect: postgres, Name: "mq"},
		"jdbc:postgresql://db/mq?ssl&currentSchema=amq&connectTimeout=3": {Dialect: postgres, Host: "db", Name: "mq", Schema: "amq", TLS: sqlstore.TLSVerifyFull, ConnectTimeout: 3 * time.Second},
		"postgres://u:p,%40@db:6432/mq?sslrootcert=ca.pem":               {Dialect: postgres, Host: "db", Port: 6432, Name: "mq", User: "u", Password: "p,@", CAFile: "ca.pem"},
	} {
		got, notes, err := sqlstore.ParseURL(text)
		require.NoError(t, err, text)
		require.Empty(t, notes)
		require.Equal(t, want, got, text)
	}
}

func TestJavaOnlyParametersAreReported(t *testing.T) {
	_, notes, err := sqlstore.ParseURL("jdbc:mysql://db/mq?relaxAutoCommit=true&serverTimezone=GMT")
	require.NoError(t, err)
	require.Len(t, notes, 2)
	require.Contains(t, notes[0], "relaxAutoCommit")
}

func TestBadURLIsNamedWithoutItsPassword(t *testing.T) {
	for text, problem := range map[string]string{
		"jdbc:oracle:thin:u/hunter2@db:1521:mq":                       "must start with",
		"jdbc:mysql://a,b/mq?password=hunter2":                        "one host",
		"jdbc:mysql:replication://a/mq?password=hunter2":              "one host",
		"jdbc:mysql://u:hunter2/x@db/mq":                              "percent-encode",
		"jdbc:mysql://db:70000/mq?password=hunter2":                   "port",
		"jdbc:mysql://db?password=hunter2":                            "no database",
		"jdbc:mysql://db/mq?sslMode=maybe":                            "verify-full",
		"jdbc:mysql://db/mq?trustCertificateKeyStorePassword=hunter2": "cannot be honoured",
	} {
		_, _, err := sqlstore.ParseURL(text)
		require.ErrorContains(t, err, problem)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestPrintingAConfigHidesThePassword(t *testing.T) {
	config := sqlstore.Config{Database: sqlstore.Database{Dialect: sqlstore.MySQL, Name: "mq", Password: "hunter2"}}
	printed := fmt.Sprintf("%v %+[1]v %#[1]v %v", config, sqlstore.New(config).Status())
	require.NotContains(t, printed, "hunter2")
	require.Contains(t, printed, "mysql://localhost:3306/mq")
}
