package peer

import (
	"cmp"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql" // the administrator's connections
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"
)

// SQLServer is a running MariaDB, MySQL or PostgreSQL, with its default durability.
type SQLServer struct {
	*Process
	// Dialect is "mysql" or "postgresql".
	Dialect string
	Port    int
	// Admin is connected as the superuser.
	Admin *sql.DB

	databases int
}

// MariaDB starts a new server from Debian's mariadb-server, with any more flags.
func MariaDB(t testing.TB, flags ...string) *SQLServer {
	t.Helper()
	server, install := lastMatch(t, "/usr/sbin/mariadbd"), Program(t, "mariadb-install-db")
	dir, asOwner := serverDir(t, "mysql")
	common := []string{"--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--tmpdir=" + dir}
	mustRun(t, append(append(append(asOwner, install), common...), "--auth-root-authentication-method=normal", "--skip-test-db")...)
	return startMySQL(t, dir, slices.Concat(asOwner, []string{server}, common, flags))
}

// MySQL starts a new MySQL 8 server, with any more flags. Debian has none, so
// PETREL_MYSQLD names its program. Like the others, it has no TLS unless asked.
func MySQL(t testing.TB, flags ...string) *SQLServer {
	t.Helper()
	dir, asOwner := serverDir(t, "mysql")
	command := append(asOwner, Env(t, "PETREL_MYSQLD"), "--no-defaults", "--datadir="+filepath.Join(dir, "data"), "--tmpdir="+dir)
	mustRun(t, append(command, "--initialize-insecure")...)
	return startMySQL(t, dir, slices.Concat(command, []string{"--mysqlx=OFF", "--tls-version="}, flags))
}

func startMySQL(t testing.TB, dir string, command []string) *SQLServer {
	t.Helper()
	s := &SQLServer{Dialect: "mysql", Port: FreePort(t)}
	s.Process = Start(t, nil, append(command, "--bind-address=127.0.0.1", fmt.Sprint("--port=", s.Port), "--socket="+filepath.Join(dir, "socket"))...)
	s.Admin = s.Connect(t, "mysql", "root", "")
	s.await()
	return s
}

// PostgreSQL starts a new server from Debian's postgresql, with any more flags.
func PostgreSQL(t testing.TB, flags ...string) *SQLServer {
	t.Helper()
	return startPostgreSQL(t, "/usr/lib/postgresql/*", flags)
}

// PostgreSQL18 starts a new server from conda-forge's postgresql 18, with any more
// flags. PETREL_POSTGRESQL18 names where that is installed, if not in the usual place.
func PostgreSQL18(t testing.TB, flags ...string) *SQLServer {
	t.Helper()
	return startPostgreSQL(t, cmp.Or(os.Getenv("PETREL_POSTGRESQL18"), "/opt/petrel-ci/postgresql-18"), flags)
}

func startPostgreSQL(t testing.TB, home string, flags []string) *SQLServer {
	t.Helper()
	bin := filepath.Dir(lastMatch(t, filepath.Join(home, "bin", "initdb")))
	dir, asOwner := serverDir(t, "postgres")
	data := filepath.Join(dir, "data")
	mustRun(t, append(asOwner, filepath.Join(bin, "initdb"), "-D", data, "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync", "--auth=trust")...)
	access := "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
	require.NoError(t, os.WriteFile(filepath.Join(data, "pg_hba.conf"), []byte(access), 0o600))
	s := &SQLServer{Dialect: "postgresql", Port: FreePort(t)}
	command := append(asOwner, filepath.Join(bin, "postgres"), "-D", data, "-h", "127.0.0.1", "-p", strconv.Itoa(s.Port), "-k", "")
	s.Process = Start(t, nil, append(command, flags...)...)
	t.Cleanup(s.Crash)
	s.Admin = s.Connect(t, "postgres", "postgres", "")
	s.await()
	return s
}

// PgBouncer starts Debian's pgbouncer in session mode before a server, for one user, and returns its port.
func PgBouncer(t testing.TB, server *SQLServer, user, password string) int {
	t.Helper()
	program, port := lastMatch(t, "/usr/sbin/pgbouncer"), FreePort(t)
	dir, asOwner := serverDir(t, "postgres")
	users, config := filepath.Join(dir, "users.txt"), filepath.Join(dir, "pgbouncer.ini")
	require.NoError(t, os.WriteFile(users, fmt.Appendf(nil, "%q %q\n", user, password), 0o644))
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `[databases]
* = host=127.0.0.1 port=%d
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
pool_mode = session
auth_type = scram-sha-256
auth_file = %s
`, server.Port, port, users), 0o644))
	Start(t, []string{Address(port)}, append(asOwner, program, config)...)
	return port
}

func lastMatch(t testing.TB, pattern string) string {
	t.Helper()
	paths, _ := filepath.Glob(pattern)
	if len(paths) == 0 {
		Missing(t, "nothing is installed at %s", pattern)
	}
	return paths[len(paths)-1]
}

// serverDir makes a directory for a server. Databases do not run as root, so for
// root it also returns the start of a command that runs as the server's account.
func serverDir(t testing.TB, account string) (dir string, asOwner []string) {
	dir, err := os.MkdirTemp("", "petrel-"+account) // only its owner can enter t.TempDir
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	if os.Geteuid() != 0 {
		return dir, nil
	}
	owner, err := user.Lookup(account)
	require.NoError(t, err)
	mustRun(t, "chown", account+":", dir)
	return dir, []string{Program(t, "setpriv"), "--reuid", owner.Uid, "--regid", owner.Gid, "--clear-groups"}
}

func mustRun(t testing.TB, command ...string) {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = os.TempDir()
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%v\n%s", command, output)
}

func (s *SQLServer) await() {
	s.t.Helper()
	require.Eventually(s.t, func() bool { return s.Admin.Ping() == nil }, startTimeout, 20*time.Millisecond, "the database did not start")
}

// Crash ends the server with no chance to write anything.
func (s *SQLServer) Crash() {
	// Killing PostgreSQL's first process would leave the others running.
	if s.Dialect == "postgresql" && s.cmd.Process.Signal(syscall.SIGQUIT) == nil {
		<-s.exited
	}
	s.Kill()
}

// Start runs the server again after Crash, and waits until it answers.
func (s *SQLServer) Start() {
	s.t.Helper()
	s.Process.Start()
	s.await()
}

// Connect returns a pool, which is closed when the test ends.
func (s *SQLServer) Connect(t testing.TB, database, user, password string) *sql.DB {
	t.Helper()
	driver, source := "mysql", fmt.Sprintf("%s:%s@tcp(%s)/%s?multiStatements=true", user, password, Address(s.Port), database)
	if s.Dialect == "postgresql" {
		driver, source = "pgx", fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=disable", user, password, Address(s.Port), database)
	}
	db, err := sql.Open(driver, source)
	require.NoError(t, err)
	db.SetMaxIdleConns(0) // an idle one would not outlive a restart
	t.Cleanup(func() { db.Close() })
	return db
}

// Database is an empty database with a user of its own.
type Database struct {
	// DB is connected as that user.
	*sql.DB
	// URL is a jdbc: URL with the user and the password.
	URL string
}

// DatabasePassword is the password that NewDatabase gives.
const DatabasePassword = "test-shearwater-7"

// NewDatabase creates a database with a new name.
func (s *SQLServer) NewDatabase(t testing.TB) Database {
	t.Helper()
	s.databases++
	name := fmt.Sprint("mq", s.databases)
	return s.CreateDatabase(t, name, name, DatabasePassword)
}

// CreateDatabase creates a database and the user who owns it.
func (s *SQLServer) CreateDatabase(t testing.TB, name, user, password string) Database {
	t.Helper()
	statements := []string{"CREATE DATABASE %[1]s", "CREATE USER IF NOT EXISTS %[2]s@'127.0.0.1' IDENTIFIED BY '%[3]s'", "GRANT ALL ON %[1]s.* TO %[2]s@'127.0.0.1'"}
	if s.Dialect == "postgresql" {
		statements = []string{"CREATE USER %[2]s PASSWORD '%[3]s'", "CREATE DATABASE %[1]s OWNER %[2]s"}
	}
	for _, statement := range statements {
		_, err := s.Admin.Exec(fmt.Sprintf(statement, name, user, password))
		require.NoError(t, err)
	}
	url := fmt.Sprintf("jdbc:%s://%s/%s?user=%s&password=%s", s.Dialect, Address(s.Port), name, user, password)
	return Database{s.Connect(t, name, user, password), url}
}
