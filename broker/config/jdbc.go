package config

import (
	"cmp"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/petrel/petrel/broker/auth"
)

// SQL describes a store in a database.
type SQL struct {
	// URL is a JDBC URL, which may hold a password.
	URL      auth.Secret
	User     string
	Password auth.Secret

	SkipCreateTables bool
	// Lease is zero unless the lock is a lease.
	Lease, KeepAlive time.Duration
}

func readJDBC(n *node, s *Store) {
	source := cmp.Or(n.object("dataSource"), n.object("ds"))
	if source != nil && !strings.HasPrefix(source.class, "org.apache.derby.jdbc.Embedded") {
		*s = Store{Kind: StoreSQL, SQL: readDataSource(source)}
		s.SQL.SkipCreateTables = !n.flag("createTablesOnStartup", true)
	} else {
		if source != nil {
			source.dismiss(NotNeeded, "the journal takes the place of the embedded Derby database")
		}
		n.mark(Applied, "it names no database server, so the journal in "+s.Dir+" serves it")
		n.pass(NotNeeded, "there are no tables", "createTablesOnStartup")
	}
	if n.has("dataSource") && source == nil {
		n.dismiss(NotNeeded, "its data source is missing")
		return
	}
	readStatements(n)
	n.pass(NotNeeded, "the kind of database is told from its address", "adapter jdbcAdapter")
	n.pass(NotNeeded, "it is for Derby, or for a journal in front of the database; writes are batched without one",
		`dataDirectory dataDirectoryFile directory journal journalArchiveDirectory journalLogFileSize journalLogFiles
		journalThreadPriority useJournal useQuickJournal checkpointInterval`)
	n.pass(Unsupported, "the lock is in the store's own database", "lockDataSource")
	n.pass(NotNeeded, tunesJava, `auditRecoveryDepth changeAutoCommitAllowed cleanupPeriod enableAudit maxAuditDepth maxProducersToAudit
		maxRows networkTimeout queryTimeout transactionIsolation useDedicatedTaskRunner useExternalMessageReferences wireFormat`)
}

func readStatements(n *node) {
	if statements := n.one("statements", "statements"); statements != nil {
		statements.pass(Refused, "the tables have ActiveMQ's standard names, so another broker's might be used; give each broker its own database or schema",
			"tablePrefix messageTableName durableSubAcksTableName lockTableName")
		statements.passRest(NotNeeded, "Petrel writes its own statements")
	}
}

// parameterName matches the properties of a data source that bear on where or
// how safely it connects. They go into the URL, for the store to judge.
var parameterName = regexp.MustCompile(`(?i)ssl|tls|cert|trust|keystore|schema`)

func readDataSource(n *node) SQL {
	// HikariCP and Spring's proxies wrap the bean that has the settings.
	for _, name := range []string{"constructor-arg", "targetDataSource"} {
		if inner := n.object(name); inner != nil {
			n.passRest(NotNeeded, "it tunes Java's connection pool")
			n = inner
		}
	}
	address := cmp.Or(n.secret("url"), n.secret("URL"), n.secret("jdbcUrl"))
	sql := SQL{User: cmp.Or(n.text("username"), n.text("user")), Password: auth.Secret(n.secret("password"))}
	if address == "" {
		address = addressFromParts(n)
	}
	parameters := strings.FieldsFunc(n.secret("connectionProperties"), func(r rune) bool { return r == ';' })
	for _, p := range n.properties {
		if !p.read && parameterName.MatchString(p.name) {
			parameters = append(parameters, p.name+"="+url.QueryEscape(n.secret(p.name)))
		}
	}
	for _, parameter := range parameters {
		separator := "?"
		if strings.Contains(address, "?") {
			separator = "&"
		}
		address += separator + strings.TrimSpace(parameter)
	}
	sql.URL = auth.Secret(address)
	n.pass(Refused, "move these into the URL, since they may say how to connect", "dataSourceProperties properties")
	n.pass(NotNeeded, "the kind of database is told from its address", "driverClassName driverClass driver")
	n.passRest(NotNeeded, "it tunes Java's connection pool")
	return sql
}

func addressFromParts(n *node) string {
	var dialect string
	for _, known := range []string{"postgresql", "mysql", "mariadb"} {
		if strings.Contains(strings.ToLower(n.class), known) {
			dialect = known
		}
	}
	if dialect == "" {
		if n.about("url").Status != Refused {
			n.refuse("a data source needs a url, or to be PostgreSQL's, MySQL's or MariaDB's own")
		}
		return ""
	}
	host := cmp.Or(n.text("serverName"), n.text("serverNames"), "localhost")
	if port := cmp.Or(n.count("portNumber", 0), n.count("portNumbers", 0), n.count("port", 0)); port != 0 {
		host = net.JoinHostPort(host, strconv.Itoa(port))
	}
	return "jdbc:" + dialect + "://" + host + "/" + url.PathEscape(n.required("databaseName"))
}
