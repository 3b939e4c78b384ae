package config

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store/sqlstore"
	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/amqp"
	_ "github.com/petrel/petrel/jms/mqtt"
	_ "github.com/petrel/petrel/jms/stomp"
	"github.com/petrel/petrel/template"
)

func TestConnectors(t *testing.T) {
	s := newSite(t, samples)
	const password = "sample-skua-18"
	output, err := exec.Command(peer.Program(t, "keytool"), "-genkeypair", "-keyalg", "RSA", "-storetype", "JKS", "-dname", "CN=harbour",
		"-keystore", s.path("harbour.ks"), "-storepass", password, "-keypass", password).CombinedOutput()
	require.NoError(t, err, "%s", output)

	b := s.serve("connectors.xml")
	assert.Equal(t, 6, strings.Count(b.Output(), "msg=listening connector"))
	for _, scheme := range []string{"tcp", "amqp", "stomp", "mqtt", "ws"} {
		_, err := s.factory(scheme + "://" + b.address(scheme)).Connect(s.context())
		assert.NoError(t, err, scheme)
	}
	secure, err := tls.Dial("tcp", b.address("auto+nio+ssl"), &tls.Config{InsecureSkipVerify: true})
	require.NoError(t, err)
	defer secure.Close()
	assert.Equal(t, "harbour", secure.ConnectionState().PeerCertificates[0].Subject.CommonName)
}

func TestJournalFiles(t *testing.T) {
	for _, c := range []struct {
		file, scheme, queue, dir string
		length                   int64
	}{
		{"kahadb-tuned.xml", "nio", "dépôt.entrées", "depot-data/kahadb", 16 << 20},
		{"amq-store-gbk.xml", "tcp", "订单.待发货", "data/amq", 32 << 20},
	} {
		t.Run(c.file, func(t *testing.T) {
			s := newSite(t, samples)
			b := s.serve(c.file)
			url := "tcp://" + b.address(c.scheme)
			s.awaitQueue(url, c.queue)
			conn, err := s.factory(url).Connect(s.context())
			require.NoError(t, err)
			session, err := conn.NewSession(jms.AutoAcknowledge)
			require.NoError(t, err)
			consumer, err := session.NewConsumer(s.context(), jms.Queue("bulk"))
			require.NoError(t, err)
			tmpl := s.template(url)
			for range 3*c.length>>20 + 1 {
				_, err := tmpl.Send(s.context(), jms.Queue("bulk"), make([]byte, 1<<20))
				require.NoError(t, err)
				_, err = consumer.Receive(s.context())
				require.NoError(t, err)
			}
			logs, _ := filepath.Glob(s.path(c.dir + "/db-*.log"))
			if c.scheme == "nio" {
				require.Eventually(t, func() bool {
					logs, _ = filepath.Glob(s.path("data/archive/db-*.log"))
					return len(logs) >= 2
				}, time.Minute, 50*time.Millisecond, "finished files are archived")
			}
			var longest int64
			for _, log := range logs {
				if info, err := os.Stat(log); err == nil {
					longest = max(longest, info.Size())
				}
			}
			assert.InDelta(t, c.length, longest, 2<<20)
		})
	}
}

func TestLevelDB(t *testing.T) {
	s := newSite(t, samples)
	b := s.serve("leveldb.xml")
	s.send("tcp://"+b.address("tcp"), jms.Queue("q"), "kept")
	b.Kill()
	assert.DirExists(t, s.path("kiosk-data/leveldb/pebble"))
	assert.Equal(t, "kept", s.receive("tcp://"+s.serve("leveldb.xml").address("tcp"), jms.Queue("q")).Body.String())
}

func TestSharedDirectoryHasAStandby(t *testing.T) {
	s := newSite(t, samples)
	master := s.serve("policies.xml")
	s.send("tcp://"+master.address("tcp"), jms.Queue("q"), "kept")
	standby := s.start("policies.xml")
	standby.await("waiting")
	assert.NotContains(t, standby.Output(), "listening connector")
	master.Kill()
	standby.await("broker ready")
	assert.Equal(t, "kept", s.receive("tcp://"+standby.address("tcp"), jms.Queue("q")).Body.String())
}

func TestPolicies(t *testing.T) {
	s := newSite(t, samples)
	url := "tcp://" + s.serve("policies.xml").address("tcp")
	_, err := s.template(url).Send(s.context(), jms.Queue("checkout"),
		&jms.Message{Body: jms.Text("large"), Properties: jms.Properties{"total": 900}}, template.With(jms.Persistent(false), jms.AlwaysSyncSend(true)))
	require.NoError(t, err)
	order := s.receive(url, jms.Queue("orders.new"))
	assert.True(t, order.Persistent)
	assert.Equal(t, 12*time.Hour, order.Expiration.Sub(order.Timestamp))
	require.NoError(t, s.receive(url, jms.Queue("orders.review")).DeadLetter(errors.New("bad")))
	assert.Equal(t, jms.Queue("orders.review"), s.receive(url, jms.Queue("failed.orders")).OriginalDestination)

	team := jms.Queue("Team.a.Events.paid")
	s.send(url, team, "makes the queue", template.With(jms.TimeToLive(time.Millisecond)))
	assert.Equal(t, team, s.receive(url, jms.Queue("DLQ.Team.a.Events.paid")).OriginalDestination)
	s.send(url, jms.Topic("Events.paid"), "fanned out")
	assert.Equal(t, "fanned out", s.receive(url, team).Body.String())
}

func TestMySQL(t *testing.T) {
	s, server := newSite(t, samples), peer.MariaDB(t)
	database := server.CreateDatabase(t, "ledger_mq", "ledger", "sample-auk-33")
	flags := []string{"-D", "mysql.address=" + peer.Address(server.Port)}
	output, started := s.run("serve", "jdbc-mysql.xml", flags...)
	require.False(t, started)
	assert.Contains(t, output, "CREATE TABLE ACTIVEMQ_MSGS")

	ddl, err := sqlstore.DDL(sqlstore.MySQL)
	require.NoError(t, err)
	_, err = database.Exec(ddl)
	require.NoError(t, err, "the broker has made no table")
	s.send("tcp://"+s.serve("jdbc-mysql.xml", flags...).address("tcp"), jms.Queue("q"), "a row")
	var rows int
	require.NoError(t, database.QueryRow("SELECT COUNT(*) FROM ACTIVEMQ_MSGS").Scan(&rows))
	assert.Equal(t, 1, rows)
}

func TestPostgreSQLLease(t *testing.T) {
	s, server := newSite(t, samples), peer.PostgreSQL(t)
	database := server.CreateDatabase(t, "tickets_mq", "tickets", "sample-fulmar-64")
	port := fmt.Sprint("-Dpostgres.port=", server.Port)
	holder := func() (name string) {
		require.NoError(t, database.QueryRow("SELECT BROKER_NAME FROM ACTIVEMQ_LOCK").Scan(&name))
		return name
	}
	master := s.serve("jdbc-postgres-lease.xml", port)
	s.send("tcp://"+master.address("tcp"), jms.Queue("q"), "kept")
	standby := s.start("jdbc-postgres-lease.xml", port, "-DNODE_NAME=tickets-b")
	standby.await("waiting")
	assert.NotContains(t, standby.Output(), "listening connector")
	assert.Contains(t, holder(), "tickets-a")

	master.Kill()
	standby.await("broker ready")
	assert.Contains(t, holder(), "tickets-b")
	assert.Equal(t, "kept", s.receive("tcp://"+standby.address("tcp"), jms.Queue("q")).Body.String())
}

const debianSamples = "/usr/share/doc/activemq/examples/conf"

func TestDebiansSamples(t *testing.T) {
	paths, _ := filepath.Glob(debianSamples + "/activemq*.xml")
	if paths == nil {
		peer.Missing(t, "Debian's activemq package has nothing in %s", debianSamples)
	}
	const network = `network-broker\d.xml:\d+: networkConnector.uri.*brokers are not discovered`
	refusals := map[string]string{
		"activemq-demo.xml":                    `(?s)demo.xml:\d+: transportConnector.uri.*broker.ks.*camel.xml:\d+: camelContext: `,
		"activemq-dynamic-network-broker1.xml": network,
		"activemq-dynamic-network-broker2.xml": network,
	}
	for _, path := range append(paths, "/etc/activemq/instances-available/main/activemq.xml") {
		name := filepath.Base(path)
		t.Run(name, func(t *testing.T) {
			s := newSite(t, filepath.Dir(path))
			if reason, refused := refusals[name]; refused {
				output, started := s.run("serve", name)
				assert.False(t, started)
				assert.Regexp(t, reason, output)
				return
			}
			if name == "activemq-static-network-broker2.xml" { // serving it would dial port 61616
				output, accepted := s.run("check", name)
				assert.True(t, accepted, output)
				return
			}
			assert.Zero(t, s.serve(name).Stop())
		})
	}
}
