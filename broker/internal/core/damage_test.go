package core

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store/journal"
)

// withDamage runs a test on a journal in which damage flips a bit of the one
// message that has a label, and checks that this is reported once.
func withDamage(t *testing.T, settings policy.Messaging, test func(t *testing.T, r *rig, damage func(label string))) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		dir := t.TempDir()
		engine := journal.New(journal.Config{Dir: dir, MaxFileLength: 64 << 10})
		r := newRigOn(t, engine, Config{Messaging: settings, Log: slog.New(slog.NewTextHandler(&log, nil))})
		stop := sync.OnceFunc(r.stop)
		defer stop()
		test(t, r, func(label string) {
			r.settle()
			paths, _ := filepath.Glob(filepath.Join(dir, "db-*.log"))
			for _, path := range paths {
				data, err := os.ReadFile(path)
				require.NoError(t, err)
				if at := bytes.Index(data, []byte(label)); at >= 0 {
					data[at] ^= 1
					require.NoError(t, os.WriteFile(path, data, 0o600))
					return
				}
			}
			t.Fatal("the message is in no file")
		})
		stop()
		require.Regexp(t, `db-\d+\.log at offset \d+`, log.String())
		require.Equal(t, 1, strings.Count(log.String(), "cannot be read"), log.String())
	})
}

func TestDamagedMessageIsReportedAndTheRestFlow(t *testing.T) {
	for name, options := range map[string]ConsumerOptions{
		"in order":   {Destination: orders, Prefetch: 10},
		"a selector": {Destination: orders, Prefetch: 10, Selector: "JMSCorrelationID <> 'first'"},
	} {
		t.Run(name, func(t *testing.T) {
			withDamage(t, paged, func(t *testing.T, r *rig, damage func(string)) {
				c := r.client()
				for _, label := range words("first second spoiled last") {
					c.put(c.bulky(orders, label, true))
				}
				damage("spoiled")
				require.Equal(t, words("first second last"), r.contents(orders))
				c.subscribe(options)
				c.read()
				c.consume(orders)
				c.send(orders, "later")
				got := c.pick(Delivery)
				require.ElementsMatch(t, words("first second last later"), labels(got))
				queue, _ := r.Destination(orders)
				require.InDelta(t, 30_000, queue.Bytes, 1000)
				for _, e := range got {
					c.settle(e, Consumed)
				}
				queue, _ = r.Destination(orders)
				require.Zero(t, queue.Messages)
				require.EqualValues(t, 1, r.Stats().Totals.Dropped)
			})
		})
	}
}

func TestMessageDamagedWhileDeliveredHoldsUpNoOther(t *testing.T) {
	for outcome, want := range map[Outcome][]string{Released: words("last"), Poisoned: {}} {
		withDamage(t, policy.Messaging{}, func(t *testing.T, r *rig, damage func(string)) {
			c := r.client()
			c.send(orders, "spoiled", "last")
			consumer := c.consume(orders)
			got := c.pick(Delivery)
			r.lock()
			for e := range consumer.unacked.from(0) {
				e.unload() // as when a consumer holds much
			}
			r.dispatchAndUnlock()
			damage("spoiled")
			require.NoError(t, consumer.Settle(Settlement{Last: Ref{Seq: got[1].Seq}, Outcome: outcome}))
			require.Equal(t, want, c.received())
			require.Len(t, r.contents(dlq), 1-len(want))
			queue, _ := r.Destination(orders)
			require.EqualValues(t, len(want), queue.Messages)
		})
	}
}

func TestDamagedJobHoldsUpNoOther(t *testing.T) {
	withDamage(t, policy.Messaging{}, func(t *testing.T, r *rig, damage func(string)) {
		c := r.client()
		for _, label := range words("first spoiled last") {
			c.put(c.message(orders, label, delayProperty, int64(1000)))
		}
		before := r.Stats().Schedule.Used
		c.put(c.message(orders, "distant", delayProperty, int64(1e9)))
		distant := r.Stats().Schedule.Used - before
		damage("spoiled")
		r.advance(2 * time.Second)
		require.Equal(t, words("first last"), r.contents(orders))
		require.LessOrEqual(t, r.Stats().Schedule.Used, distant)
	})
}

func TestDamagedMessageInAPreparedTransactionDoesNotStopTheStart(t *testing.T) {
	withDamage(t, policy.Messaging{}, func(t *testing.T, r *rig, damage func(string)) {
		c, xid := r.client(), XID{Global: "g"}
		c.send(orders, "spoiled", "last")
		consumer := c.consume(orders)
		tx, err := c.BeginXA(xid)
		require.NoError(t, err)
		require.NoError(t, consumer.Settle(Settlement{Last: Ref{Seq: c.pick(Delivery)[0].Seq}, Tx: tx}))
		_, err = c.Prepare(xid)
		require.NoError(t, err)
		damage("spoiled")
		r.restart()

		c = r.client()
		require.Equal(t, []XID{xid}, c.Prepared())
		c.consume(orders)
		require.Equal(t, words("last"), c.received())
	})
}
