package container

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/petrel/petrel/jms"
)

// State is what a container is doing.
type State uint8

// The states.
const (
	// NotRunning is before Run and after it.
	NotRunning State = iota
	// Connecting is the first attempt to subscribe after a start.
	Connecting
	// Running is subscribed and handling messages.
	Running
	// Paused is subscribed, during a Pause or PauseFor.
	Paused
	// Probing is subscribed, with tries postponed by the breaker. It counts as ready.
	Probing
	// Recovering has lost its connection or subscription.
	Recovering
	// Standby is waiting for another process to give up the client id.
	Standby
	// Stopping is letting its handlers finish.
	Stopping
	// Stopped is within Run, waiting for Start.
	Stopped
)

var stateNames = [...]string{"not running", "connecting", "running", "paused", "probing", "recovering", "standby", "stopping", "stopped"}

func (s State) String() string {
	if int(s) >= len(stateNames) {
		return fmt.Sprintf("State(%d)", s)
	}
	return stateNames[s]
}

// Stats is a snapshot of a container. Its counters run from New.
type Stats struct {
	State State
	// Workers is how many there are, and Active how many of them have a message.
	Workers, Active int
	// Waiting messages were prefetched and have not been tried. Retrying ones
	// have failed and are held here, which leaves out those that wait at the broker.
	Waiting, Retrying int
	// Replying messages have been handled, and their replies are not yet confirmed.
	Replying int
	// Prefetch is the window that the broker has been given.
	Prefetch int

	// Handled counts messages whose handler succeeded, and Failed the calls that did not.
	Handled, Failed uint64
	// DeadLettered counts the messages that were given up on.
	DeadLettered uint64
	// Dropped counts what was waiting here when a topic subscription that is not
	// durable ended, and those of the DeadLettered that no queue is known to have kept.
	Dropped uint64
	// DroppedReplies could not be sent, because the requester had gone.
	DroppedReplies uint64
	// Recoveries counts lost subscriptions, apart from those that a failover: URL restored.
	Recoveries uint64
	// AckFrames is how many acknowledgement frames the present connection has sent.
	AckFrames uint64
}

// Stats returns a snapshot.
func (c *Container) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	stats := c.totals
	stats.State, _ = c.stateLocked()
	stats.DroppedReplies = c.droppedReplies.Load()
	if s := c.current; s != nil {
		stats.Workers, stats.Active, stats.Prefetch = s.pool.size(), s.pool.active(), s.prefetch.size
		stats.Replying = len(s.replies.jobs)
		stats.Retrying = s.backlog.Waiting() + s.backlog.Retries()
		stats.Waiting = s.backlog.Len() - stats.Retrying + s.feed.source.Stats().Buffered
		stats.AckFrames = s.feed.conn.Stats().AckFrames
	}
	return stats
}

// stateLocked refines the state that Run knows, and gives its cause.
func (c *Container) stateLocked() (State, error) {
	if c.state == Stopped && c.started {
		return Connecting, nil
	}
	if c.state != Running {
		return c.state, c.cause
	}
	f := c.current.feed
	switch lost := cmp.Or(f.conn.Err(), f.source.Err()); {
	case errors.Is(lost, jms.ErrClientIDInUse):
		return Standby, nil
	case lost != nil:
		return Recovering, lost
	case c.isPaused():
		return Paused, nil
	case c.outage.Open():
		return Probing, nil
	}
	return Running, nil
}

// isReady counts a state that was chosen as ready: a standby that never became
// ready would block the rolling update that is meant to replace the active process.
// So does probing, or bad messages could take every replica out of service.
func (s State) isReady() bool {
	return s == Running || s == Probing || s == Paused || s == Standby || s == Stopped
}

// Ready returns nil if the container is running or probing, or is paused, stopped
// or a standby on purpose. Otherwise it says what is wrong.
func (c *Container) Ready() error {
	c.mu.Lock()
	state, cause := c.stateLocked()
	c.mu.Unlock()
	switch {
	case state.isReady():
		return nil
	case cause != nil:
		return fmt.Errorf("listener %s is %s: %w", c.name, state, cause)
	}
	return fmt.Errorf("listener %s is %s", c.name, state)
}

// Readiness answers 200 if all the containers are [Container.Ready] and 503 if
// not, with a line for each. It gives states but no causes, because an error
// may name a broker and a probe's address is seldom private.
func Readiness(containers ...*Container) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		var report strings.Builder
		status := http.StatusOK
		for _, c := range containers {
			state := c.Stats().State
			if !state.isReady() {
				status = http.StatusServiceUnavailable
			}
			fmt.Fprintf(&report, "%s: %s\n", c.name, state)
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("Cache-Control", "no-store")
		w.WriteHeader(status)
		fmt.Fprint(w, report.String())
	})
}

// idle is the container's answer to a test's clock. See clock.Watcher.
func (c *Container) idle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch state, _ := c.stateLocked(); {
	case state == Connecting || state == Stopping:
		return false
	case c.current == nil:
		return true
	case state == Recovering:
		return !c.current.busy()
	}
	return c.current.idle()
}
