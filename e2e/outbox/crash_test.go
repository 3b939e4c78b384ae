package outbox_test

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

const (
	patience = 3 * time.Minute
	// widePrefetch is what the manual asks for to keep groups in order on ActiveMQ when a listener may be killed at any moment.
	widePrefetch = "?jms.prefetchPolicy.queuePrefetch=1000"
)

func TestEveryCommittedOrderIsChargedOnceThroughKills(t *testing.T) {
	t.Parallel()
	eachDatabase(t, func(t *testing.T, d database) {
		t.Run("Petrel", func(t *testing.T) { shopThroughKills(t, d, "on_petrel", peer.Petrel(t), "") })
		// ActiveMQ is slow to start, so the short form has it with one database.
		if peer.Long() || d.name == "PostgreSQL" {
			t.Run("ActiveMQ", func(t *testing.T) { shopThroughKills(t, d, "on_activemq", peer.ActiveMQ(t), widePrefetch) })
		}
	})
}

func shopThroughKills(t *testing.T, d database, name string, broker *peer.Broker, options string) {
	s, db := d.create(t, name)
	for id := range customers {
		_, err := db.Exec(s.statement("INSERT INTO customers VALUES (?, 0)"), id)
		require.NoError(t, err)
	}
	factory, err := jms.NewConnectionFactory(broker.URL("tcp"))
	require.NoError(t, err)
	defer factory.Close()
	box := newOutbox(t, db, factory)
	closingTime := filepath.Join(t.TempDir(), "closed")
	var services []*peer.Process
	var kills []func()
	for range 3 {
		service := peer.Start(t, nil, os.Args[0], asService, s.driver, s.name, broker.URL("tcp")+options, closingTime)
		services, kills = append(services, service), append(kills, service.Restart)
	}
	kills = append(kills, broker.Restart)
	if d.server != nil {
		kills = append(kills, func() {
			d.server.Crash()
			d.server.Start()
		})
	}
	// The short form kills each process once.
	plan := rand.Perm(len(kills))
	for peer.Long() && len(plan) < 100 {
		plan = append(plan, rand.IntN(len(kills)))
	}

	awaitCharges := func(more int) {
		target := max(count(db, "charges"), 0) + more
		require.Eventually(t, func() bool { return count(db, "charges") >= target }, patience, 5*time.Millisecond, "the shop has stalled")
	}
	for _, victim := range plan {
		awaitCharges(1 + rand.IntN(20))
		kills[victim]()
	}
	awaitCharges(10)
	require.NoError(t, os.WriteFile(closingTime, nil, 0o600))
	for _, service := range services {
		require.Eventually(t, func() bool { return strings.Contains("\n"+service.Output(), "\nclosed\n") }, patience, 20*time.Millisecond)
	}
	// Duplicates may still be on their way when the counts first agree, so the queue must be empty too.
	assert.Eventually(t, func() bool {
		stats, err := box.Stats(t.Context())
		return err == nil && stats.Depth == 0 && count(db, "charges") >= count(db, "orders") && isEmpty(t, factory, orders)
	}, patience, 50*time.Millisecond)

	placed := byCustomer(t, db, "SELECT customer, id FROM orders ORDER BY n")
	assert.Equal(t, placed, byCustomer(t, db, "SELECT customer, id FROM charges ORDER BY seq"))
	conn, err := factory.Shared(t.Context(), jms.ForReceiving)
	require.NoError(t, err)
	for m, err := range conn.Browse(t.Context(), jms.DeadLetterQueue) {
		require.NoError(t, err)
		t.Errorf("%s is a dead letter: %s", m.Body, m.DeadLetterCause())
	}
	t.Logf("%d orders were charged through %d kills", count(db, "orders"), len(plan))
}

func isEmpty(t *testing.T, factory *jms.ConnectionFactory, queue jms.Destination) bool {
	conn, err := factory.Shared(t.Context(), jms.ForReceiving)
	if err != nil {
		return false
	}
	for range conn.Browse(t.Context(), queue) {
		return false
	}
	return true
}

func byCustomer(t *testing.T, db *sql.DB, query string) map[string][]string {
	rows, err := db.Query(query)
	require.NoError(t, err)
	defer rows.Close()
	ids := map[string][]string{}
	for rows.Next() {
		var customer int
		var id string
		require.NoError(t, rows.Scan(&customer, &id))
		name := fmt.Sprint("customer ", customer)
		ids[name] = append(ids[name], id)
	}
	require.NoError(t, rows.Err())
	return ids
}
