package migrate

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/internal/wellknown"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

const advisories = wellknown.AdvisoryPrefix

// survey is what a source has. A new subscriber to an advisory topic is first
// told of all that exists, which needs neither JMX nor a plugin.
type survey struct {
	// known is false on a broker without advisories.
	known     bool
	queues    []string
	hasTopics bool
	consumers []address.Address
	clientIDs []string
}

func (l *link) survey() (s survey, err error) {
	var inboxes []*inbox
	// The Connection topic reports at least this connection, if advisories are on.
	for _, topic := range []string{"Connection", "Consumer.Queue.>", "Topic", "Queue"} {
		in, err := l.subscribe(wire.ConsumerInfo{Destination: wire.Destination{Kind: wire.CodeTopic, Name: advisories + topic}, PrefetchSize: maxPrefetch})
		if err != nil {
			return s, fmt.Errorf("read the source's advisories: %w", err)
		}
		inboxes = append(inboxes, in)
	}
	// Once the last has fallen quiet the others are complete, though on a busy broker never quiet.
	wait := quiet
	for _, in := range slices.Backward(inboxes) {
		for {
			m, err := in.take(wait)
			if errors.Is(err, errQuiet) {
				break
			} else if err != nil {
				return s, err
			}
			s.note(m.DataStructure)
			if err := in.release(m); err != nil {
				return s, err
			}
		}
		if err := in.close(); err != nil {
			return s, err
		}
		wait = 0
	}
	unannounced, err := l.queuesOfJobs()
	s.queues = slices.Compact(slices.Sorted(slices.Values(append(s.queues, unannounced...))))
	return s, err
}

// queuesOfJobs returns the queues that hold a job's message. ActiveMQ sends no advisory for one that its scheduler has created.
func (l *link) queuesOfJobs() ([]string, error) {
	if l.isPetrel {
		return nil, nil
	}
	names := map[string]bool{}
	_, err := l.browse(">", wellknown.JobID+" IS NOT NULL", math.MaxInt, func(m *wire.Message) {
		if m.Destination.Kind == wire.CodeQueue {
			names[m.Destination.Name] = true
		}
	})
	if isRefusal(err) { // this user is confined to some queues
		return nil, nil
	}
	return slices.Collect(maps.Keys(names)), err
}

func (s *survey) note(event wire.DataStructure) {
	s.known = true
	switch e := event.(type) {
	case *wire.ConnectionInfo:
		s.clientIDs = append(s.clientIDs, e.ClientID)
	case *wire.ConsumerInfo:
		if !e.Browser && e.Destination.Kind == wire.CodeQueue {
			s.consumers = append(s.consumers, address.Queue(e.Destination.Name).Parts()...)
		}
	case *wire.DestinationInfo:
		switch name := e.Destination.Name; {
		case e.OperationType != wire.DestinationAdd, name == ProgressQueue:
		case e.Destination.Kind == wire.CodeTopic:
			s.hasTopics = s.hasTopics || !strings.HasPrefix(name, "ActiveMQ.")
		case e.Destination.Kind == wire.CodeQueue && !address.Queue(name).IsWildcard():
			s.queues = append(s.queues, name)
		}
	}
}

func (s *survey) isConsumed(name string) bool {
	return slices.ContainsFunc(s.consumers, func(a address.Address) bool { return a.Matches(address.Queue(name)) })
}

// isLinkedTo goes by the client ids that a network link has at its two ends.
func (s *survey) isLinkedTo(broker string) bool {
	return slices.ContainsFunc(s.clientIDs, func(id string) bool {
		return strings.Contains(id, "_"+broker+"_inbound_") || strings.HasSuffix(id, "_"+broker+"_outbound")
	})
}

// choose returns the queues that match the patterns, and the patterns that match none.
func (s *survey) choose(patterns []string) (queues, unmatched []string, err error) {
	if !s.known {
		if len(patterns) == 0 || slices.ContainsFunc(patterns, func(p string) bool { return address.Queue(p).IsWildcard() }) {
			return nil, nil, errors.New("the source does not tell its queues (advisorySupport is off): name each with --queue")
		}
		return patterns, nil, nil
	}
	if len(patterns) == 0 {
		return s.queues, nil, nil
	}
	chosen := map[string]bool{}
	for _, pattern := range patterns {
		matched := false
		for _, name := range s.queues {
			if address.Queue(pattern).Matches(address.Queue(name)) {
				chosen[name], matched = true, true
			}
		}
		if !matched {
			unmatched = append(unmatched, pattern)
		}
	}
	return slices.Sorted(maps.Keys(chosen)), unmatched, nil
}

func (l *link) preparedTransactions() (int, error) {
	answer, err := l.post(&wire.TransactionInfo{ConnectionID: l.id, Type: wire.TxRecover})
	if err != nil {
		return 0, err
	}
	got, err := l.await(answer)
	if list, ok := got.(*wire.DataArrayResponse); ok {
		return len(list.Data), nil
	}
	return 0, err
}
