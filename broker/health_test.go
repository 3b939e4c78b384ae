package broker

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/memory"
)

// ailing is an engine whose writes can hang, and which can refuse a term.
type ailing struct {
	store.Engine
	gate    atomic.Pointer[chan struct{}]
	refuses atomic.Bool
}

type ailingTerm struct {
	store.Store
	engine *ailing
}

func (e *ailing) Acquire(ctx context.Context) (store.Store, error) {
	if e.refuses.Load() {
		return nil, errors.New("no such device")
	}
	s, err := e.Engine.Acquire(ctx)
	return ailingTerm{s, e}, err
}

func (s ailingTerm) Submit(batch *store.Batch, done func(error)) {
	if gate := s.engine.gate.Load(); gate != nil {
		<-*gate
	}
	s.Store.Submit(batch, done)
}

func startAiling(t *testing.T) (*Broker, Admin, *ailing) {
	engine := &ailing{Engine: memory.New()}
	b, err := Start(t.Context(), Config{Store: engine, DataDir: t.TempDir(), Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { b.Close() })
	admin, err := b.Admin()
	require.NoError(t, err)
	return b, admin, engine
}

func publishOne(ctx context.Context, admin Admin) error {
	return admin.Publish(ctx, nil, &Message{Destination: address.Queue("orders"), Persistent: true})
}

func TestAWriteThatHangsFailsReadinessAndThenLiveness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, admin, engine := startAiling(t)
		time.Sleep(time.Hour)
		require.Equal(t, Health{}, b.Health(), "an idle broker")

		gate, sent := make(chan struct{}), make(chan error)
		engine.gate.Store(&gate)
		go func() { sent <- publishOne(t.Context(), admin) }()
		time.Sleep(slowWrite + time.Second)
		health := b.Health()
		require.ErrorContains(t, health.Ready, "has not finished a write for 6s")
		require.Error(t, health.Synced)
		require.NoError(t, health.Live)
		time.Sleep(hungWrite)
		require.Error(t, b.Health().Live)

		close(gate)
		require.NoError(t, <-sent)
		synctest.Wait()
		require.Equal(t, Health{}, b.Health())
	})
}

func TestAStoreThatCannotBeOpenedAgainIsNotHealthy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, admin, engine := startAiling(t)
		engine.refuses.Store(true)
		admin.SetFaults(Faults{Published: func(*Message) { panic("ends the term") }})
		require.Error(t, publishOne(t.Context(), admin))
		time.Sleep(time.Minute)
		require.ErrorContains(t, b.Health().Store, "no such device")
		require.NoError(t, b.Health().Live, "it keeps trying")

		engine.refuses.Store(false)
		time.Sleep(time.Minute)
		require.Equal(t, Health{}, b.Health())
	})
}

func TestADeadlockFailsLiveness(t *testing.T) {
	b, admin, _ := startAiling(t)
	locked, release := make(chan struct{}), make(chan struct{})
	admin.SetFaults(Faults{Published: func(*Message) { close(locked); <-release }})
	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() { _ = publishOne(t.Context(), admin) })
	<-locked
	before := b.Health()
	// Fake time stands still while a goroutine waits for a mutex, so the wait is backdated.
	waiting := b.watchdog.lockAsked.Swap(new(time.Now().Add(-2 * hungLock)))
	after := b.Health()
	close(release)
	require.NoError(t, before.Live)
	require.NotNil(t, waiting)
	require.ErrorContains(t, after.Live, "deadlocked")
	require.Eventually(t, func() bool { return b.Health().Live == nil }, time.Minute, time.Millisecond)
}
