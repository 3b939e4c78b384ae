// Package migrate moves the queued messages of one running broker to another,
// unchanged and in order, each exactly once however often it is interrupted.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/petrel/petrel/internal/uri"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

const (
	// quiet is how long a broker must be silent before it is asked whether it has more.
	quiet = 200 * time.Millisecond
	// stallLimit is how long a queue that is not empty may deliver nothing.
	stallLimit = 15 * time.Second
	answerWait = 2 * time.Minute
	batchBytes = 16 << 20
)

// Broker is an OpenWire address and a login.
type Broker struct{ URL, User, Password string }

// Plan says what to move.
type Plan struct {
	From, To Broker
	// Queues are names or wildcards. With none, the whole broker is meant.
	Queues []string
	// Batch is the most messages in one transaction.
	Batch int
	// Progress is told of each batch that is safe at the target.
	Progress func(Moved)
}

// Moved is how much of a queue this run has moved.
type Moved struct {
	Queue    string `json:"queue"`
	Messages int    `json:"messages"`
}

// Left is something that stays at the source.
type Left struct {
	// Kind is queue, scheduled, subscription or transaction.
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// Report is the outcome of a run.
type Report struct {
	Total int     `json:"total"`
	Moved []Moved `json:"moved"`
	Left  []Left  `json:"notMoved"`
}

type migration struct {
	Plan
	Report
	source *link
	target *target
}

// Run moves what it can. The report is true even if there is an error.
func Run(ctx context.Context, plan Plan) (Report, error) {
	m := &migration{Plan: plan, Report: Report{Moved: []Moved{}, Left: []Left{}}}
	err := m.run(ctx)
	return m.Report, err
}

func (m *migration) run(ctx context.Context) (err error) {
	if m.source, err = connect(ctx, m.From, true); err != nil {
		return err
	}
	defer m.source.close()
	to, err := connect(ctx, m.To, true)
	if err != nil {
		return err
	}
	defer to.close()
	found, err := m.source.survey()
	if isRefusal(err) && len(m.Queues) > 0 {
		found = survey{}
	} else if err != nil {
		return err
	}
	queues, unmatched, err := found.choose(m.Queues)
	if err != nil {
		return err
	}
	for _, pattern := range unmatched {
		m.leave(pattern, "the source has no such queue")
	}
	if m.target, err = openTarget(to); err != nil {
		return fmt.Errorf("keep progress in the target's queue %s: %w", ProgressQueue, err)
	}
	emptied, err := m.moveQueues(queues, found)
	if err != nil {
		return err
	}
	if err := m.target.finish(func(mark marker) bool { return mark.Source == m.sourceName() && emptied[mark.Queue] }); err != nil {
		return err
	}
	if err := m.listLatecomers(found); err != nil {
		return err
	}
	if len(m.Queues) == 0 {
		m.listOtherState(ctx, found)
	}
	return ctx.Err()
}

func (m *migration) sourceName() string { return uri.Redact(m.From.URL) }

func (m *migration) leave(queue, reason string) {
	m.Left = append(m.Left, Left{"queue", queue, reason})
}

// obstacle is a reason to leave one queue and go on with the others.
type obstacle struct{ error }

func (m *migration) moveQueues(queues []string, found survey) (emptied map[string]bool, err error) {
	emptied = map[string]bool{}
	for _, name := range queues {
		err := m.moveQueue(name, found.isConsumed(name))
		if _, blocked := errors.AsType[obstacle](err); blocked || isRefusal(err) {
			m.leave(name, err.Error())
		} else if err != nil {
			return nil, fmt.Errorf("queue %s: %w", name, err)
		}
		emptied[name] = err == nil
	}
	return emptied, nil
}

func (m *migration) moveQueue(name string, consumed bool) (err error) {
	// Even an empty queue matters: it may collect the messages of a virtual topic.
	if err := m.target.call(&wire.DestinationInfo{ConnectionID: m.target.id, Destination: queue(name)}); err != nil {
		return fmt.Errorf("at the target: %w", err)
	}
	first, err := m.source.peek(name)
	if first == nil || err != nil {
		return err
	}
	if consumed {
		return obstacle{errors.New("it has a consumer, which could take a message that has been moved; stop it, and migrate again")}
	}
	prefetch := min(m.Batch, max(batchBytes/(len(first.Content)+1), 1))
	in, err := m.source.subscribe(wire.ConsumerInfo{Destination: queue(name), PrefetchSize: int32(prefetch), DispatchAsync: true})
	if err != nil {
		return err
	}
	err = m.drain(in)
	if closeErr := in.close(); err == nil {
		return closeErr
	}
	return err
}

func (m *migration) drain(in *inbox) error {
	name := in.info.Destination.Name
	arrived := m.target.has(name)
	for lastBatch := time.Now(); ; {
		batch, err := takeBatch(in)
		if err != nil {
			return err
		}
		if len(batch) > 0 {
			if err := m.moveBatch(in, batch, arrived); err != nil {
				return err
			}
			lastBatch = time.Now()
		}
		if len(batch) == int(in.info.PrefetchSize) {
			continue
		}
		if rest, err := m.source.peek(name); rest == nil || err != nil {
			return err
		}
		if time.Since(lastBatch) > stallLimit {
			return obstacle{errors.New("it holds messages that it does not deliver: it is paused, or another consumer or a transaction has them")}
		}
	}
}

func takeBatch(in *inbox) (batch []*wire.Message, err error) {
	for size := 0; len(batch) < int(in.info.PrefetchSize) && size < batchBytes; {
		wait := quiet
		if len(batch) > 0 {
			wait = quiet / 10
		}
		m, err := in.take(wait)
		if errors.Is(err, errQuiet) {
			break
		} else if err != nil {
			return nil, err
		}
		batch, size = append(batch, m), size+len(m.Content)
	}
	return batch, nil
}

func (m *migration) moveBatch(in *inbox, batch []*wire.Message, arrived map[string]bool) error {
	mark := marker{Source: m.sourceName(), Queue: in.info.Destination.Name}
	var fresh []*wire.Message
	for _, message := range batch {
		if key := keyOf(message); !arrived[key] {
			fresh, mark.Keys = append(fresh, message), append(mark.Keys, key)
		}
	}
	if err := m.target.commit(mark, fresh); err != nil {
		return fmt.Errorf("at the target: %w", err)
	}
	m.count(mark.Queue, len(fresh))
	err := m.source.transact(func(tx wire.TransactionID) []wire.Command {
		ack := in.ack(tx, batch[len(batch)-1].MessageID)
		ack.AckType, ack.FirstMessageID, ack.MessageCount = wire.AckStandard, batch[0].MessageID, int32(len(batch))
		return []wire.Command{ack}
	})
	if err != nil {
		m.target.keepLast()
		return fmt.Errorf("at the source: %w", err)
	}
	return nil
}

func (m *migration) count(queue string, messages int) {
	if n := len(m.Moved); n == 0 || m.Moved[n-1].Queue != queue {
		m.Moved = append(m.Moved, Moved{Queue: queue})
	}
	moved := &m.Moved[len(m.Moved)-1]
	moved.Messages += messages
	m.Total += messages
	m.Progress(*moved)
}

// listLatecomers looks at every queue again, and for new ones.
func (m *migration) listLatecomers(found survey) (err error) {
	if found.known {
		if found, err = m.source.survey(); err != nil {
			return err
		}
	}
	queues, _, err := found.choose(m.Queues)
	if err != nil {
		return err
	}
	for _, name := range queues {
		if slices.ContainsFunc(m.Left, func(l Left) bool { return l.Name == name }) {
			continue
		}
		if late, err := m.source.peek(name); err != nil {
			return fmt.Errorf("queue %s: %w", name, err)
		} else if late != nil {
			m.leave(name, "more messages came meanwhile; stop its producers, and migrate again")
		}
	}
	return nil
}

// listOtherState adds what is not in a queue. What cannot be listed may be there, so that is listed too.
func (m *migration) listOtherState(ctx context.Context, found survey) {
	add := func(kind string, left []Left, err error) {
		if err != nil {
			left = []Left{{kind, "any", "the source would not list them: " + err.Error()}}
		}
		m.Left = append(m.Left, left...)
	}
	left, err := scheduledJobs(ctx, m.From)
	add("scheduled", left, err)
	left, err = m.source.preparedTransactions()
	add("transaction", left, err)
	// A subscription to a wildcard needs no topic, but has no backlog without one.
	if left, err = durableSubscriptions(ctx, m.From); err == nil || found.hasTopics {
		add("subscription", left, err)
	}
}
