package migrate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/petrel/petrel/broker/address"
	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/jms"
)

const advisories = "ActiveMQ.Advisory."

// survey is what a source has. A new subscriber to an advisory topic is first
// told of all that exists, which needs neither JMX nor a plugin.
type survey struct {
	// known is false on a broker without advisories.
	known     bool
	queues    []string
	hasTopics bool
	consumers []address.Address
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
			if _, err := l.post(in.ack(wire.TransactionID{}, m.MessageID)); err != nil {
				return s, err
			}
		}
		if err := in.close(); err != nil {
			return s, err
		}
		wait = 0
	}
	slices.Sort(s.queues)
	s.queues = slices.Compact(s.queues)
	return s, nil
}

func (s *survey) note(event wire.DataStructure) {
	s.known = true
	switch e := event.(type) {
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

func scheduledJobs(ctx context.Context, source Broker) (left []Left, err error) {
	options := []jms.Option{jms.Logger(slog.New(slog.DiscardHandler))}
	if source.User != "" {
		options = append(options, jms.Credentials(source.User, source.Password))
	}
	factory, err := jms.NewConnectionFactory(source.URL, options...)
	if err != nil {
		return nil, err
	}
	defer factory.Close()
	conn, err := factory.Connect(ctx)
	if err != nil {
		return nil, err
	}
	counts := map[string]int{}
	for job, err := range conn.ScheduledJobs(ctx) {
		if err != nil {
			return nil, err
		}
		counts[job.Destination.String()]++
	}
	for _, to := range slices.Sorted(maps.Keys(counts)) {
		left = append(left, Left{"scheduled", to, fmt.Sprintf("%d job(s); schedule them again, or migrate again once they have fired", counts[to])})
	}
	return left, nil
}

// durableSubscriptions asks as one broker of a network asks another, since
// nothing else in the protocol tells of a subscriber that is offline.
func durableSubscriptions(ctx context.Context, source Broker) (left []Left, err error) {
	l, err := connect(ctx, source, false)
	if err != nil {
		return nil, err
	}
	defer l.close()
	err = l.call(&wire.BrokerInfo{
		BrokerID: wire.BrokerID(l.id), BrokerName: clientID, NetworkConnection: true,
		NetworkProperties: "syncDurableSubs=true\ndynamicallyIncludedDestinations=[topic://>]",
	})
	if err != nil {
		return nil, err
	}
	select {
	case list := <-l.durables:
		for _, s := range list.SubscriptionInfos {
			left = append(left, Left{"subscription", s.ClientID + ":" + s.SubscriptionName,
				fmt.Sprintf("durable on %s; its client must drain it, and subscribe at the target", s.Destination)})
		}
		slices.SortFunc(left, func(a, b Left) int { return strings.Compare(a.Name, b.Name) })
		return left, nil
	case <-time.After(quiet): // the list precedes the answer
		return nil, errors.New("it needs ActiveMQ 5.14 or later")
	}
}

func (l *link) preparedTransactions() ([]Left, error) {
	answer, err := l.post(&wire.TransactionInfo{ConnectionID: l.id, Type: wire.TxRecover})
	if err != nil {
		return nil, err
	}
	got, err := l.await(answer)
	if list, ok := got.(*wire.DataArrayResponse); ok && len(list.Data) > 0 {
		return []Left{{"transaction", "prepared XA transactions", fmt.Sprintf("%d in doubt; let their manager finish them, and migrate again", len(list.Data))}}, nil
	}
	return nil, err
}
