package outbox_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/outbox"
)

const (
	backlog        = 5000
	latencySamples = 50
	// Both sides have the same pool, and the same number of handlers at once.
	poolSize = 24
	workers  = 100
)

func (Order) Kind() string { return "order" }

type chargeFunc func(ctx context.Context, tx pgx.Tx, o Order) error

// queue is one of the contenders.
type queue struct {
	insert func(ctx context.Context, tx pgx.Tx, o Order) error
	run    func(ctx context.Context) error
}

// BenchmarkAgainstRiver has the outbox and River take turns on one PostgreSQL.
// Each inserts a job in a transaction, and completes it in the handler's. The
// outbox's messages also go through a broker process, which syncs them to disk.
// The outbox runs as it comes, and without notifications, whose commits take turns.
// River runs as it comes, and with its pause between fetches at the least it allows.
func BenchmarkAgainstRiver(b *testing.B) {
	d, broker := database{server: peer.PostgreSQL(b)}, peer.Petrel(b)
	turns := 0
	for round := range 3 {
		for _, name := range []string{"outbox", "outbox-polling", "river", "river-tuned"} {
			b.Run(fmt.Sprintf("round=%d/%s", round+1, name), func(b *testing.B) {
				turns++
				s, _ := d.create(b, fmt.Sprint("turn", turns))
				pool, err := pgxpool.New(b.Context(), fmt.Sprint(s.name, "&pool_max_conns=", poolSize))
				require.NoError(b, err)
				defer pool.Close()
				measure(b, pool, func(charge chargeFunc) queue {
					switch name {
					case "river":
						return riverQueue(b, pool, charge, river.FetchCooldownDefault)
					case "river-tuned":
						return riverQueue(b, pool, charge, river.FetchCooldownMin)
					}
					return outboxQueue(b, pool, charge, broker.URL("tcp"), jms.Queue(fmt.Sprint("turn", turns)), outbox.Notify(name == "outbox"))
				})
			})
		}
	}
}

func measure(b *testing.B, pool *pgxpool.Pool, open func(chargeFunc) queue) {
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	calls := make(chan time.Time, 2*backlog)
	q := open(func(ctx context.Context, tx pgx.Tx, o Order) error {
		calls <- time.Now()
		_, err := tx.Exec(ctx, "INSERT INTO charges (id, customer) VALUES ($1, $2)", o.ID, o.Customer)
		return err
	})
	place := func(i int) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return q.insert(ctx, tx, Order{ID: fmt.Sprint(i)}) })
	}

	var placing, running errgroup.Group
	placing.SetLimit(16)
	began := time.Now()
	for i := range backlog {
		placing.Go(func() error { return place(i) })
	}
	require.NoError(b, placing.Wait())
	b.ReportMetric(backlog/time.Since(began).Seconds(), "inserted/s")

	began = time.Now()
	running.Go(func() error { return q.run(ctx) })
	for range backlog {
		<-calls
	}
	for charged := 0; charged < backlog; {
		require.NoError(b, pool.QueryRow(ctx, "SELECT COUNT(*) FROM charges").Scan(&charged))
	}
	b.ReportMetric(backlog/time.Since(began).Seconds(), "drained/s")

	var latencies []time.Duration
	for i := range latencySamples {
		time.Sleep(rand.N(100 * time.Millisecond)) // orders come at random, about 20 a second
		require.NoError(b, place(backlog+i))
		committed := time.Now()
		latencies = append(latencies, (<-calls).Sub(committed))
	}
	slices.Sort(latencies)
	b.ReportMetric(float64(latencies[len(latencies)/2].Microseconds())/1000, "median-ms")
	b.ReportMetric(0, "ns/op")
	stop()
	require.NoError(b, running.Wait())
}

func outboxQueue(b *testing.B, pool *pgxpool.Pool, charge chargeFunc, url string, to jms.Destination, opts ...outbox.Option) queue {
	factory, err := jms.NewConnectionFactory(url, jms.Logger(slog.New(slog.DiscardHandler)))
	require.NoError(b, err)
	b.Cleanup(func() { factory.Close() })
	box := newOutbox(b, stdlib.OpenDBFromPool(pool), factory, opts...)
	listener, err := container.New(factory, to, outbox.OncePgx(box, pool.Begin, charge), container.ConcurrentConsumers(workers))
	require.NoError(b, err)
	return queue{
		insert: func(ctx context.Context, tx pgx.Tx, o Order) error { return outbox.SendPgx(ctx, box, tx, to, o) },
		run: func(ctx context.Context) error {
			var parts errgroup.Group
			parts.Go(func() error { return box.Run(ctx) })
			parts.Go(func() error { return listener.Run(ctx) })
			return parts.Wait()
		},
	}
}

func riverQueue(b *testing.B, pool *pgxpool.Pool, charge chargeFunc, cooldown time.Duration) queue {
	driver, quiet := riverpgxv5.New(pool), slog.New(slog.DiscardHandler)
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: quiet})
	require.NoError(b, err)
	_, err = migrator.Migrate(b.Context(), rivermigrate.DirectionUp, nil)
	require.NoError(b, err)
	handlers := river.NewWorkers()
	river.AddWorker(handlers, river.WorkFunc(func(ctx context.Context, job *river.Job[Order]) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			if err := charge(ctx, tx, job.Args); err != nil {
				return err
			}
			_, err := river.JobCompleteTx[*riverpgxv5.Driver](ctx, tx, job)
			return err
		})
	}))
	client, err := river.NewClient(driver, &river.Config{
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: workers}}, Workers: handlers, FetchCooldown: cooldown, Logger: quiet,
	})
	require.NoError(b, err)
	return queue{
		insert: func(ctx context.Context, tx pgx.Tx, o Order) error {
			_, err := client.InsertTx(ctx, tx, o, nil)
			return err
		},
		run: func(ctx context.Context) error {
			if err := client.Start(context.WithoutCancel(ctx)); err != nil {
				return err
			}
			<-ctx.Done()
			return client.Stop(context.WithoutCancel(ctx))
		},
	}
}
