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
	// Paused is subscribed, between Pause and Resume.
	Paused
	// Probing is subscribed, with intake slowed by the breaker.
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
	// Waiting messages were prefetched and have not been tried. Retrying ones have.
	Waiting, Retrying int
	// Prefetch is the window that the broker has been given.
	Prefetch int

	// Handled counts messages whose handler succeeded, and Failed the calls that did not.
	Handled, Failed uint64
	// DeadLettered counts the messages that were given up on.
	DeadLettered uint64
	// Dropped counts what was waiting here when a topic subscription that is not
	// durable ended, and those of the DeadLettered that brokers do not keep by default.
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
		stats.Workers, stats.Active, stats.Prefetch = s.workers(), s.active, s.prefetch
		stats.Retrying = len(s.delayed) + s.backlog.Retries()
		stats.Waiting = s.untried()
		stats.AckFrames = s.conn.Stats().AckFrames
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
	s := c.current
	switch lost := cmp.Or(s.conn.Err(), s.source.Err()); {
	case errors.Is(lost, jms.ErrClientIDInUse):
		return Standby, nil
	case lost != nil:
		return Recovering, lost
	case c.paused:
		return Paused, nil
	case s.outage.Open() && (!s.outage.Stale() || s.untried() > 0):
		// A few bad messages alone must not keep a service from the traffic that would clear its name.
		return Probing, s.lastErr
	}
	return Running, nil
}

func (s *subscription) untried() int {
	return s.backlog.Len() - s.backlog.Retries() + s.source.Stats().Buffered
}

// isReady counts a state that was chosen as ready: a standby that never became
// ready would block the rolling update that is meant to replace the active process.
func (s State) isReady() bool { return s == Running || s == Paused || s == Standby || s == Stopped }

// Ready returns nil if the container is running, or is paused, stopped or a
// standby on purpose. Otherwise it says what is wrong.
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
// not, with a line for each. It gives states but no causes, because a handler's
// error may quote a message and a probe's address is seldom private.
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

// settled is the container's answer to a test's clock. See clock.Watcher.
func (c *Container) settled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch state, _ := c.stateLocked(); {
	case state == Connecting || state == Stopping:
		return false
	case c.current == nil:
		return true
	case state == Recovering:
		return c.current.active == 0
	}
	return c.current.settled()
}
