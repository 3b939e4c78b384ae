package console

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
)

const (
	sampleInterval = 2 * time.Second
	keptSamples    = int(10 * time.Minute / sampleInterval)
	// destinationsPerInterval keeps the sampler's share of the CPU from growing
	// with the broker: each so many destinations add an interval between samples.
	destinationsPerInterval = 10_000
	// keptCharts is how many destinations have their history kept at once.
	keptCharts = 256
)

// Rates are in messages a second, between the last two samples.
type Rates struct {
	In  float64 `json:"inRate"`
	Out float64 `json:"outRate"`
}

// Sample is one point of a chart.
type Sample struct {
	Time     time.Time `json:"time"`
	Messages int64     `json:"messages"`
	Rates
}

// sampler turns the broker's counters into rates. It keeps the history of the
// whole broker, under the zero address, and of every destination or, if there
// are too many, of those looked at last.
type sampler struct {
	mu       sync.Mutex
	at       time.Time
	readings map[address.Address]reading
	charts   map[address.Address][]Sample
	watched  []address.Address
}

type reading struct {
	enqueued, dequeued uint64
	Sample
}

func (s *sampler) run(ctx context.Context, b *broker.Broker) {
	for {
		pause := sampleInterval
		if admin, err := b.Admin(); err == nil {
			destinations := admin.Destinations()
			s.take(time.Now(), admin.Stats().Totals, destinations)
			pause *= time.Duration(1 + len(destinations)/destinationsPerInterval)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

func (s *sampler) take(now time.Time, totals broker.Totals, destinations []broker.DestinationStats) {
	s.mu.Lock()
	defer s.mu.Unlock()
	readings := make(map[address.Address]reading, len(destinations)+1)
	note := func(a address.Address, enqueued, dequeued uint64, messages int64) {
		before := s.readings[a]
		readings[a] = reading{enqueued, dequeued, Sample{now, messages, Rates{s.rate(now, before.enqueued, enqueued), s.rate(now, before.dequeued, dequeued)}}}
	}
	var messages int64
	for _, d := range destinations {
		note(d.Address, d.Enqueued, d.Dequeued, d.Messages)
		messages += d.Messages
	}
	note(address.Address{}, totals.Enqueued, totals.Dequeued, messages)

	charted := append([]address.Address{{}}, s.watched...)
	if len(destinations) <= keptCharts {
		charted = slices.Collect(maps.Keys(readings))
	}
	charts := make(map[address.Address][]Sample, len(charted))
	for _, a := range charted {
		if latest, ok := readings[a]; ok && !s.at.IsZero() {
			chart := append(s.charts[a], latest.Sample)
			charts[a] = chart[max(len(chart)-keptSamples, 0):]
		}
	}
	s.at, s.readings, s.charts = now, readings, charts
}

func (s *sampler) rate(now time.Time, before, after uint64) float64 {
	if s.at.IsZero() || after < before { // a new term, or a new destination of the same name
		return 0
	}
	return float64(after-before) / now.Sub(s.at).Seconds()
}

// latest returns a map that nobody changes.
func (s *sampler) latest() map[address.Address]reading {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.readings
}

// chart returns the history of a, and has it kept from now on.
func (s *sampler) chart(a address.Address) []Sample {
	s.mu.Lock()
	defer s.mu.Unlock()
	latest, exists := s.readings[a]
	if exists && !a.IsZero() {
		s.watched = append(slices.DeleteFunc(s.watched, func(b address.Address) bool { return a == b }), a)
		s.watched = s.watched[max(len(s.watched)-keptCharts, 0):]
	}
	if exists && len(s.charts[a]) == 0 {
		return []Sample{latest.Sample}
	}
	return append([]Sample{}, s.charts[a]...)
}
