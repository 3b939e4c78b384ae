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
				b.Add(Job[int]{Message: next, Key: key})
			},
			"take": func(t *rapid.T) {
				limit := rapid.IntRange(0, 4).Draw(t, "limit")
				fresh := b.Fresh()
				jobs := b.Take(nil, limit)
				if len(jobs) == 0 || !jobs[0].Tried {
					require.Len(t, jobs, min(limit, fresh))
				}
				for _, job := range jobs {
					require.False(t, job.Tried && len(jobs) > 1, "a tried job joined a batch")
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
					b.Split(jobs)
				default:
					b.Retry(jobs[0], rapid.Bool().Draw(t, "first"))
				}
			},
		})
		for _, jobs := range running {
			finish(jobs)
		}
		for b.Len() > 0 {
			finish(b.Take(nil, 3))
		}
		require.ElementsMatch(t, added[""], finished[""])
		delete(added, "")
		delete(finished, "")
		require.Equal(t, added, finished)
		require.Empty(t, b.lanes)
		require.Zero(t, b.Fresh())
	})
}

func TestFreshJobsAndRetriesTakeTurns(t *testing.T) {
	var b Backlog[string]
	b.Retry(Job[string]{Message: "bad"}, false)
	b.Add(Job[string]{Message: "one"})
	b.Add(Job[string]{Message: "two"})
	var order []string
	for range 4 {
		job := b.Take(nil, 1)[0]
		order = append(order, job.Message)
		if job.Tried {
			b.Retry(job, false)
		}
	}
	assert.Equal(t, []string{"one", "bad", "two", "bad"}, order)
}

func TestBreakerProbesAtAGrowingInterval(t *testing.T) {
	b := Breaker{Threshold: 2, Probe: time.Second, MaxProbe: 5 * time.Second}
	assert.Zero(t, b.Failed())
	b.Succeeded()
	assert.Zero(t, b.Failed(), "a success ends the streak")
	assert.Equal(t, time.Second, b.Failed())

	for _, want := range []time.Duration{2 * time.Second, 4 * time.Second, 5 * time.Second} {
		assert.False(t, b.Allows())
		b.Tick(false)
		assert.True(t, b.Allows())
		assert.Equal(t, want, b.Started())
	}
	b.Succeeded()
	assert.False(t, b.Open())
}

func TestBreakerClosesWhenNothingIsLeftToProbeWith(t *testing.T) {
	b := Breaker{Threshold: 1, Probe: time.Second, MaxProbe: time.Second}
	b.Failed()
	b.Tick(false)
	b.Tick(true)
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
		w.Hold(blocked)
		assert.GreaterOrEqual(t, w.Size()-blocked, 2)
	}
	w.Hold(1_000_000)
	assert.Equal(t, 2+MaxWindow, w.Size())
	w.Hold(0)
	assert.Equal(t, 2, w.Size())
}
