package network

import (
	"errors"
	"io"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// Status is one link's state. broker.LinkStats explains the fields.
type Status struct {
	Name, Address, Peer          string
	Dialed, Duplex, Up           bool
	Since                        time.Time
	Error                        string
	Connects                     uint64
	Forwarded, Received, Refused uint64
	InFlight, Subscriptions      int64
}

// state outlasts the sockets of a link that reconnects.
type state struct {
	log      *slog.Logger
	warnings rate.Sometimes
	outages  rate.Sometimes

	forwarded, received, refused atomic.Uint64
	inFlight, subscriptions      atomic.Int64

	mu     sync.Mutex
	status Status
}

func (n *Network) newState(status Status) *state {
	status.Since = time.Now()
	return &state{
		log: n.log.With("link", status.Name, "address", status.Address), status: status,
		warnings: rate.Sometimes{Interval: 10 * time.Second}, outages: rate.Sometimes{Interval: time.Minute},
	}
}

func (s *state) up(peer string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status.Peer, s.status.Up, s.status.Since, s.status.Error = peer, true, time.Now(), ""
	s.status.Connects++
	s.log.Info("network link up", "peer", peer, "duplex", s.status.Duplex)
}

func (s *state) upFor() (time.Duration, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.status.Since), s.status.Up
}

// down logs the end of a link, and then a failure to connect once a minute.
func (s *state) down(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status.Error = strings.ReplaceAll(cause.Error(), "\n", "; ")
	if s.status.Up {
		s.status.Up, s.status.Since = false, time.Now()
		s.log.Warn("network link down", "peer", s.status.Peer, "cause", s.status.Error)
		return
	}
	s.outages.Do(func() { s.log.Warn("network link cannot connect; trying again", "cause", s.status.Error) })
}

// trouble reports what a link that is up cannot do. It logs now and then, since the causes come in floods.
func (s *state) trouble(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status.Error = err.Error()
	s.warnings.Do(func() { s.log.Warn("network link in trouble", "peer", s.status.Peer, "cause", err) })
}

func (s *state) snapshot() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := s.status
	status.Forwarded, status.Received, status.Refused = s.forwarded.Load(), s.received.Load(), s.refused.Load()
	status.InFlight, status.Subscriptions = s.inFlight.Load(), s.subscriptions.Load()
	return status
}

var errHungUp = errors.New("the other broker closed the connection")

func explainEnd(err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		return errHungUp
	}
	return err
}
