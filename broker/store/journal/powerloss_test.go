package journal

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/disk/disktest"
	"github.com/petrel/petrel/broker/store/storetest"
)

// simulated returns an engine whose log is on a simulated disk. The index is a
// real file, whose commits bbolt makes atomic.
func simulated(config Config, dir *disktest.Dir) *Engine {
	e := unsynced(config)
	e.dir = dir
	return e
}

// openIdle starts a term without its background work, which the test then does.
func openIdle(t testing.TB, e *Engine) *journal {
	t.Helper()
	j, err := e.open(context.Background(), refuse)
	require.NoError(t, err)
	t.Cleanup(func() { j.Close() })
	return j
}

// kill ends a term as kill -9 does.
func kill(t testing.TB, j *journal) {
	t.Helper()
	_ = j.Fail(context.Canceled)
	require.NoError(t, j.Close())
}

// powerTrial runs a workload and, before every step that changes the disk,
// recovers a copy of what a power cut would leave.
type powerTrial struct {
	t             testing.TB
	random        *rand.Rand
	config, spare Config
	// allowed are the states from the last durable batch to the one being written.
	allowed []storetest.State
	steps   map[disktest.Op]int
}

func (p *powerTrial) cut(dir *disktest.Dir) {
	// Forget everything, tear and reorder, or lose just a little.
	for _, probability := range []float64{0, []float64{0.5, 0.9}[p.random.IntN(2)]} {
		require.NoError(p.t, os.RemoveAll(p.spare.indexPath()))
		if index, err := os.ReadFile(p.config.indexPath()); err == nil && p.random.IntN(3) > 0 {
			require.NoError(p.t, os.WriteFile(p.spare.indexPath(), index, 0o600))
		}
		j := openIdle(p.t, simulated(p.spare, dir.PowerCut(p.random, probability)))
		p.recognise(j)
		kill(p.t, j)
	}
}

// recognise returns the allowed state that a recovered store is in.
func (p *powerTrial) recognise(s store.Store) storetest.State {
	found := storetest.Read(p.t, s)
	for _, state := range p.allowed {
		if state.Equal(found) {
			return found
		}
	}
	p.t.Fatalf("recovered a state that was never written, or that lacks a confirmed batch")
	return found
}

func runPowerTrial(t testing.TB, seed uint64, batches int, skip func(disktest.Op, string) bool) map[disktest.Op]int {
	p := &powerTrial{
		t: t, random: rand.New(rand.NewPCG(seed, 1)), steps: map[disktest.Op]int{},
		config:  Config{Dir: t.TempDir(), MaxFileLength: 2048},
		spare:   Config{Dir: t.TempDir(), MaxFileLength: 2048},
		allowed: []storetest.State{storetest.NewState()},
	}
	watch := func(dir *disktest.Dir) *disktest.Dir {
		dir.Before = func(op disktest.Op, name string) error {
			if op == disktest.Read {
				return nil
			}
			p.steps[op]++
			p.cut(dir)
			if skip(op, name) {
				return disktest.Skip
			}
			return nil
		}
		return dir
	}
	dir := watch(disktest.New())
	j := openIdle(t, simulated(p.config, dir))
	defer func() { kill(t, j) }()
	workload := storetest.NewWorkload(seed)
	for step := 1; step <= batches; step++ {
		batch := workload.Next()
		if step%10 == 0 { // waste, so that copying forward pays
			batch.Ops = append(batch.Ops, storetest.PutValue("xa", "waste", make([]byte, 9000)), storetest.DeleteValue("xa", "waste"))
		}
		p.allowed = append(p.allowed, workload.State.Clone())
		require.NoError(t, j.submit(batch))
		if !batch.Lazy {
			p.allowed = p.allowed[len(p.allowed)-1:]
		}
		switch p.random.IntN(14) {
		case 0:
			require.NoError(t, j.checkpoint())
		case 1, 2:
			require.NoError(t, j.cleanUp(context.Background()))
		case 3, 4:
			require.NoError(t, j.spares.replenish(context.Background()))
		case 5:
			require.NoError(t, j.Close())
			p.allowed = p.allowed[len(p.allowed)-1:]
			j = openIdle(t, simulated(p.config, dir))
		case 6, 7: // the process dies, and sometimes the machine with it
			kill(t, j)
			if p.random.IntN(2) == 0 {
				dir = watch(dir.PowerCut(p.random, 0.8))
			}
			j = openIdle(t, simulated(p.config, dir))
			workload.State = p.recognise(j)
			p.allowed = []storetest.State{workload.State.Clone()}
		}
	}
	p.cut(dir)
	return p.steps
}

func TestPowerCutAtEveryStep(t *testing.T) {
	seeds := uint64(2)
	if os.Getenv("PETREL_LONG") != "" {
		seeds = 100
	}
	steps := map[disktest.Op]int{}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			for op, n := range runPowerTrial(t, seed, 50, func(disktest.Op, string) bool { return false }) {
				steps[op] += n
			}
		})
	}
	t.Log(steps)
	require.Len(t, steps, 7, "every kind of step was cut")
}

// expectedFailure stands in for a test that ought to fail.
type expectedFailure struct {
	testing.TB
	failed bool
}

func (f *expectedFailure) Errorf(string, ...any) { f.failed = true }
func (f *expectedFailure) Fatalf(string, ...any) { f.FailNow() }
func (f *expectedFailure) FailNow()              { f.failed = true; runtime.Goexit() }

func TestPowerCutsNoticeAMissingSync(t *testing.T) {
	for name, skip := range map[string]func(disktest.Op, string) bool{
		"of a batch":       func(op disktest.Op, name string) bool { return op == disktest.Sync && strings.HasSuffix(name, ".log") },
		"of a new file":    func(op disktest.Op, name string) bool { return op == disktest.Sync && strings.Contains(name, "spare") },
		"of the directory": func(op disktest.Op, _ string) bool { return op == disktest.SyncDir },
	} {
		t.Run(name, func(t *testing.T) {
			trial, done := &expectedFailure{TB: t}, make(chan struct{})
			go func() {
				defer close(done)
				runPowerTrial(trial, 0, 50, skip)
			}()
			<-done
			require.True(t, trial.failed)
		})
	}
}
