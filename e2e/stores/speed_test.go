package stores

import (
	"encoding/json"
	"fmt"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/sqlstore"
	"github.com/petrel/petrel/broker/store/storetest"
	"github.com/petrel/petrel/e2e/peer"
)

const activeMQOnJDBC = `<beans xmlns="http://www.springframework.org/schema/beans" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
  xsi:schemaLocation="http://www.springframework.org/schema/beans http://www.springframework.org/schema/beans/spring-beans.xsd
  http://activemq.apache.org/schema/core http://activemq.apache.org/schema/core/activemq-core.xsd">
  <bean id="db" class="org.apache.commons.dbcp2.BasicDataSource" destroy-method="close">
    <property name="driverClassName" value="org.mariadb.jdbc.Driver"/>
    <property name="url" value="%s"/>
    <property name="maxTotal" value="40"/>
    <property name="maxIdle" value="40"/>
    <property name="poolPreparedStatements" value="true"/>
  </bean>
  <broker xmlns="http://activemq.apache.org/schema/core" useJmx="false" brokerName="peer" dataDirectory="%s">
    <persistenceAdapter><jdbcPersistenceAdapter dataSource="#db"/></persistenceAdapter>
    <transportConnectors><transportConnector uri="tcp://%s"/></transportConnectors>
  </broker>
</beans>
`

func startActiveMQ(t testing.TB, db peer.Database) (url string) {
	dir, address := t.TempDir(), peer.Address(peer.FreePort(t))
	config := filepath.Join(dir, "activemq.xml")
	jdbc := html.EscapeString(strings.Replace(db.URL, "mysql", "mariadb", 1))
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, activeMQOnJDBC, jdbc, html.EscapeString(dir), address), 0o600))
	peer.Start(t, []string{address}, peer.Env(t, "PETREL_ACTIVEMQ"), "run-config", config)
	return "tcp://" + address
}

// BenchmarkAgainstActiveMQsJDBCStore has both brokers store in one MariaDB, in
// turns: 16 synchronous producers of 1 KiB messages, and live consumers. Run it
// with -benchtime 5x.
func BenchmarkAgainstActiveMQsJDBCStore(b *testing.B) {
	warmup, turn := "5s", "2s"
	if peer.Long() {
		warmup, turn = "20s", "5s"
	}
	rate := func(url, duration string) float64 {
		cmd := exec.CommandContext(b.Context(), peer.PetrelBinary(b), "bench", "--json", "--url", url, "--duration", duration,
			"--mode", "sync", "--producers", "16", "--consumers", "4")
		cmd.Stderr = b.Output()
		output, err := cmd.Output()
		require.NoError(b, err)
		var result struct {
			PerSecond float64 `json:"per_second"`
		}
		require.NoError(b, json.Unmarshal(output, &result))
		return result.PerSecond
	}
	server := peer.MariaDB(b)
	activeMQ := startActiveMQ(b, server.NewDatabase(b))
	petrel := peer.PetrelWith(b, []string{"--store", server.NewDatabase(b).URL}).URL("tcp")
	rate(activeMQ, warmup)
	var theirs, ours []float64
	for b.Loop() {
		theirs, ours = append(theirs, rate(activeMQ, turn)), append(ours, rate(petrel, turn))
	}
	median := func(rates []float64) float64 { return slices.Sorted(slices.Values(rates))[len(rates)/2] }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(theirs), "activemq-msg/s")
	b.ReportMetric(median(ours), "petrel-msg/s")
	b.ReportMetric(median(ours)/median(theirs), "times")
	require.GreaterOrEqual(b, median(ours)/median(theirs), 3.0, "Petrel ran at %.0f msg/s and ActiveMQ at %.0f", ours, theirs)
}

func BenchmarkAddAndRemove(b *testing.B) {
	for name, start := range servers() {
		b.Run(name, func(b *testing.B) {
			server := start(b)
			for _, size := range []int{8, 500} {
				b.Run(fmt.Sprint("batch=", size), func(b *testing.B) {
					storetest.Flow(b, storetest.Acquire(b, sqlstore.New(configFor(b, server.NewDatabase(b)))), size)
				})
			}
		})
	}
}

func BenchmarkScale(b *testing.B) {
	for name, start := range servers() {
		b.Run(name, func(b *testing.B) {
			server := start(b)
			storetest.Scale(b, func(b *testing.B) store.Store {
				return storetest.Acquire(b, sqlstore.New(configFor(b, server.NewDatabase(b))))
			})
		})
	}
}
