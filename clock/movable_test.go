package clock_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/petrel/petrel/clock"
)

func TestAdvanceFiresDueTimersInOrderAtTheirOwnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clock.NewMovable()
		start := c.Now()
		var fired []string
		for _, timer := range []struct {
			name  string
			delay time.Duration
		}{{"c", time.Hour}, {"a", time.Minute}, {"b", time.Minute}, {"late", 3 * time.Hour}} {
			c.AfterFunc(timer.delay, func() { fired = append(fired, timer.name+" "+c.Now().Sub(start).String()) })
		}
		c.Advance(2*time.Hour, nil)
		assert.Equal(t, []string{"a 1m0s", "b 1m0s", "c 1h0m0s"}, fired)
		assert.Equal(t, 2*time.Hour, c.Now().Sub(start))
	})
}

func TestAdvanceReachesTimersSetWhileSettling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clock.NewMovable()
		var attempts atomic.Int32
		var attempt func()
		attempt = func() {
			delay := time.Duration(attempts.Add(1)) * 10 * time.Minute
			c.AfterFunc(delay, func() { go attempt() })
		}
		go attempt()
		c.Advance(time.Hour, synctest.Wait)
		assert.EqualValues(t, 4, attempts.Load(), "at 0, 10, 30 and 60 minutes")
	})
}

func TestTheRestOfADelayPassesByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clock.NewMovable()
		start, fired := time.Now(), make(chan struct{})
		c.AfterFunc(time.Hour+time.Second, func() { close(fired) })
		c.Advance(time.Hour, nil)
		<-fired
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestStopCancelsOnlyATimerThatHasNotFired(t *testing.T) {
	c := clock.NewMovable()
	stopped := c.AfterFunc(time.Minute, func() { t.Error("a stopped timer fired") })
	fired := c.AfterFunc(time.Hour, func() {})
	assert.True(t, stopped.Stop())
	c.Advance(time.Hour, nil)
	assert.False(t, stopped.Stop())
	assert.False(t, fired.Stop())
}

func TestSettledAsksWhatIsWatched(t *testing.T) {
	c := clock.NewMovable()
	c.Watch(func() bool { return true })
	stop := c.Watch(func() bool { return false })
	assert.False(t, c.Settled())
	stop()
	assert.True(t, c.Settled())
}
