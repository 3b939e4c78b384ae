package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	wire "github.com/petrel/petrel/internal/wire/openwire"
)

const (
	// stallLimit is how long a backlog that is not empty may deliver nothing.
	stallLimit = 15 * time.Second
	batchBytes = 16 << 20
	// countLimit is as far as a dry run counts a queue.
	countLimit = 10_000
)

// backlog is a queue or a durable subscription of the source.
type backlog struct {
	kind, name string
	link       *link
	consumer   wire.ConsumerInfo
	placement  wire.Placement
	// peek returns its first message, or nil. It is called while the backlog has no consumer of the migration's.
	peek func() (*wire.Message, error)
}

func (b *backlog) markerName() string {
	if b.kind == queueKind {
		return b.name
	}
	return fmt.Sprintf("subscription://%q/%q", b.consumer.ClientID, b.consumer.SubscriptionName)
}

func (m *migration) moveQueue(name string, consumed bool) error {
	// Even an empty queue matters: it may collect the messages of a virtual topic.
	if !m.DryRun {
		if err := m.target.call(&wire.DestinationInfo{ConnectionID: m.target.id, Destination: queue(name)}); err != nil {
			return fmt.Errorf("at the target: %w", err)
		}
	}
	peek := func() (*wire.Message, error) { return m.source.peek(name) }
	if consumed {
		if first, err := peek(); first == nil || err != nil {
			return err
		}
		return obstacle{errors.New("it has a consumer, which could take a message that has been moved; stop it, and migrate again")}
	}
	if m.DryRun {
		count, err := m.source.browse(name, "", countLimit, func(*wire.Message) {})
		if count > 0 {
			m.count(queueKind, name, count)
		}
		return err
	}
	return m.drain(&backlog{kind: queueKind, name: name, link: m.source, consumer: wire.ConsumerInfo{Destination: queue(name)}, peek: peek})
}

// drain moves batches until the backlog is empty.
func (m *migration) drain(b *backlog) error {
	for lastBatch := time.Now(); ; {
		first, err := b.peek()
		if err != nil {
			return err
		}
		if first == nil {
			m.emptied[b.markerName()] = true
			return nil
		}
		if time.Since(lastBatch) > stallLimit {
			return obstacle{errors.New("it holds messages that it does not deliver: it is paused, or another consumer or a transaction has them")}
		}
		info := b.consumer
		info.PrefetchSize, info.DispatchAsync = int32(min(m.Batch, max(batchBytes/(len(first.Content)+1), 1))), true
		in, err := b.link.subscribe(info)
		if err != nil {
			return err
		}
		moved, err := m.moveUntilQuiet(b, in)
		if err := cmp.Or(err, in.close()); err != nil {
			return err
		}
		if moved {
			lastBatch = time.Now()
		}
	}
}

func (m *migration) moveUntilQuiet(b *backlog, in *inbox) (moved bool, err error) {
	arrived := m.target.has(b.markerName())
	for wait := quiet; ; wait = quiet / 4 {
		batch, err := takeBatch(in, wait)
		if len(batch) == 0 || err != nil {
			return moved, err
		}
		if err := m.moveBatch(b, in, batch, arrived); err != nil {
			return moved, err
		}
		moved = true
	}
}

func takeBatch(in *inbox, wait time.Duration) (batch []*wire.Message, err error) {
	for size := 0; len(batch) < int(in.info.PrefetchSize) && size < batchBytes; {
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

func (m *migration) moveBatch(b *backlog, in *inbox, batch []*wire.Message, arrived map[string]bool) error {
	mark := marker{Source: m.sourceName(), Queue: b.markerName()}
	var fresh []*wire.Message
	for _, message := range batch {
		if b.kind == queueKind {
			message.Destination = b.consumer.Destination
		}
		// ActiveMQ's JDBC store gives a message another sequence number when it reads it back.
		isSame := !b.link.isPetrel && message.OriginalDestination.Kind == 0 && arrived[message.MessageID.String()]
		if key := keyOf(message); !arrived[key] && !isSame {
			fresh, mark.Keys = append(fresh, message), append(mark.Keys, key)
		}
	}
	if err := m.target.commit(mark, b.placement, fresh); err != nil {
		return fmt.Errorf("at the target: %w", err)
	}
	m.count(b.kind, b.name, len(fresh))
	err := b.link.transact(func(tx wire.TransactionID) []wire.Command {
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

// listLatecomers looks at every queue again, and for new ones.
func (m *migration) listLatecomers(found survey) (err error) {
	if found.known {
		found, err = m.source.survey()
		if err != nil {
			return err
		}
	}
	queues, _, err := found.choose(m.Queues)
	if err != nil {
		return err
	}
	for _, name := range queues {
		if slices.ContainsFunc(m.left, func(l Left) bool { return l.Kind == queueKind && l.Name == name }) {
			continue
		}
		if late, err := m.source.peek(name); err != nil {
			return fmt.Errorf("queue %s: %w", name, err)
		} else if late != nil {
			m.leave(queueKind, name, "more messages came meanwhile; stop its producers, and migrate again")
		}
	}
	return nil
}
