package flow

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestBacklogRunsEachKeyInOrderWhateverFails(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			b        Backlog[int]
			running  [][]Job[int]
			added    = map[string][]int{}
			finished = map[string][]int{}
			next     int
			now      = time.Unix(0, 0)
		)
		finish := func(jobs []Job[int]) {
			for _, job := range jobs {
				finished[job.Key] = append(finished[job.Key], job.Message)
			}
			b.Done(jobs)
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				key := rapid.SampledFrom([]string{"", "a", "b", "c"}).Draw(t, "key")
				next++
				added[key] = append(added[key], next)
				b.Add(Job[int]{Message: next, Key: key, Failures: max(0, rapid.IntRange(-4, 1).Draw(t, "failures"))})
			},
			"take": func(t *rapid.T) {
				limit := rapid.IntRange(0, 4).Draw(t, "limit")
				jobs := b.Take(nil, limit, true)
				require.LessOrEqual(t, len(jobs), max(1, limit))
				for _, job := range jobs {
					require.False(t, !job.joinsBatch() && len(jobs) > 1, "a tried job joined a batch")
					for _, others := range running {
						for _, other := range others {
							require.False(t, job.Key != "" && job.Key == other.Key, "a key ran twice at once")
						}
					}
				}
				if len(jobs) > 0 {
					running = append(running, jobs)
				}
			},
			"wake": func(*rapid.T) {
				now = now.Add(time.Second)
				b.Wake(now)
				require.True(t, b.Waiting() == 0 || b.NextDue().After(now))
			},
			"abandon": func(*rapid.T) { b.Abandon(func(n int) bool { return n%2 == 0 }) },
			"end": func(t *rapid.T) {
				if len(running) == 0 {
					t.Skip()
				}
				i := rapid.IntRange(0, len(running)-1).Draw(t, "which")
				jobs := running[i]
				running = append(running[:i], running[i+1:]...)
				switch {
				case rapid.Bool().Draw(t, "succeeds"):
					finish(jobs)
				case len(jobs) > 1:
					b.PutBack(jobs)
				default:
					jobs[0].Failures++
					jobs[0].Due = now.Add(time.Duration(rapid.IntRange(1, 3).Draw(t, "delay")) * time.Second)
					b.PutBack(jobs)
				}
			},
		})
		for _, jobs := range running {
			finish(jobs)
		}
		for b.Len() > 0 {
			b.Wake(now.Add(time.Hour))
			finish(b.Take(nil, 3, true))
		}
		require.ElementsMatch(t, added[""], finished[""])
		delete(added, "")
		delete(finished, "")
		require.Equal(t, added, finished)
		require.Empty(t, b.lanes)
		require.Zero(t, b.Fresh())
		require.Zero(t, b.Stalled())
	})
}

func TestFreshJobsAndRetriesTakeTurns(t *testing.T) {
	var b Backlog[string]
	b.Add(Job[string]{Message: "bad", Failures: 1})
	b.Add(Job[string]{Message: "one"})
	b.Add(Job[string]{Message: "two"})
	var order []string
	for range 4 {
		job := b.Take(nil, 1, true)[0]
		order = append(order, job.Message)
		if job.Failures > 0 {
			b.PutBack([]Job[string]{job})
		}
	}
	assert.Equal(t, []string{"one", "bad", "two", "bad"}, order)
}

func TestBreakerProbesInGrowingRounds(t *testing.T) {
	b := Breaker{Threshold: 2, Probe: time.Second, MaxProbe: 5 * time.Second, Width: 2}
	assert.False(t, b.Failed("a", 1))
	b.Succeeded()
	assert.False(t, b.Failed("b", 1), "a success ends the streak")
	assert.False(t, b.Failed("a", 2), "a retry is no news")
	assert.True(t, b.Failed("c", 1))

	assert.Equal(t, time.Second, b.Round())
	assert.True(t, b.AllowsUntried())
	assert.False(t, b.AllowsRetry())

	for _, want := range []time.Duration{2 * time.Second, 4 * time.Second, 5 * time.Second} {
		b.Tick(true)
		assert.Equal(t, want, b.Round())
		assert.True(t, b.AllowsRetry())
		for range 2 {
			assert.True(t, b.AllowsUntried())
			b.Started(true)
			assert.False(t, b.AllowsRetry(), "the round has found an untried message")
		}
		assert.False(t, b.AllowsUntried())
	}
	b.Succeeded()
	assert.False(t, b.Open())
}

func TestBreakerCountsRetriesUntilSomethingHasSucceeded(t *testing.T) {
	b := Breaker{Threshold: 2}
	assert.False(t, b.Failed("a", 3))
	assert.False(t, b.Failed("a", 4))
	assert.True(t, b.Failed("b", 3))
}

func TestBreakerClosesWhenNothingIsLeftToProbeWith(t *testing.T) {
	b := Breaker{Threshold: 1, Probe: time.Second, MaxProbe: time.Second}
	b.Failed("a", 1)
	for range 2 * quietRounds {
		b.Tick(true)
	}
	assert.True(t, b.Open(), "a running handler may still fail")
	b.Tick(false)
	assert.False(t, b.Open())
}

func TestWindowFollowsTheCostOfHandlers(t *testing.T) {
	var w Window
	w.Reset(10, 20)
	observe := func(n int, cost time.Duration) {
		for range n {
			w.Observe(cost)
		}
	}
	observe(100, 100*time.Millisecond)
	assert.Equal(t, 20, w.Size())
	observe(100, time.Microsecond)
	assert.Equal(t, MaxWindow, w.Size())
	observe(1, time.Second)
	assert.Equal(t, 20, w.Size())
}

func TestWindowMakesRoomForBlockedMessages(t *testing.T) {
	var w Window
	w.Reset(1, 2)
	for _, blocked := range []int{1, 5, 40, 3} {
		w.MakeRoom(blocked)
		assert.GreaterOrEqual(t, w.Size()-blocked, 2)
	}
	w.MakeRoom(1_000_000)
	assert.Equal(t, 2+MaxWindow, w.Size())
	w.MakeRoom(0)
	assert.Equal(t, 2, w.Size())
}
