package migrate

import (
	"context"
	"errors"
	"time"

	wire "github.com/petrel/petrel/internal/wire/openwire"
)

const browsePrefetch = 100

var errQuiet = errors.New("the broker sent nothing in time")

// inbox is a consumer. The broker bounds what it holds, by its prefetch.
type inbox struct {
	link    *link
	info    wire.ConsumerInfo
	arrived chan struct{}
	// held is guarded by the link's lock. A nil message ends a browse.
	held []*wire.Message
}

func queue(name string) wire.Destination { return wire.Destination{Kind: wire.CodeQueue, Name: name} }

func (l *link) subscribe(info wire.ConsumerInfo) (*inbox, error) {
	info.ConsumerID = wire.ConsumerID{ConnectionID: l.id, SessionID: session, Value: l.next()}
	in := &inbox{link: l, info: info, arrived: make(chan struct{}, 1)}
	l.mu.Lock()
	l.inboxes[info.ConsumerID.Value] = in
	l.mu.Unlock()
	return in, l.call(&info)
}

func (l *link) deliver(dispatch *wire.MessageDispatch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	in := l.inboxes[dispatch.ConsumerID.Value]
	if in == nil {
		return
	}
	var m *wire.Message
	if dispatch.Message != nil {
		m = new(*dispatch.Message)
		m.RedeliveryCounter = dispatch.RedeliveryCounter
	}
	in.held = append(in.held, m)
	select {
	case in.arrived <- struct{}{}:
	default:
	}
}

// take returns the next message, or errQuiet.
func (in *inbox) take(wait time.Duration) (*wire.Message, error) {
	for {
		if m, ok := in.pop(); ok {
			return m, nil
		}
		select {
		case <-in.arrived:
		case <-time.After(wait):
			return nil, errQuiet
		case <-in.link.life.Done():
			return nil, context.Cause(in.link.life)
		}
	}
}

func (in *inbox) pop() (m *wire.Message, ok bool) {
	in.link.mu.Lock()
	defer in.link.mu.Unlock()
	ok = len(in.held) > 0
	if ok {
		m, in.held[0], in.held = in.held[0], nil, in.held[1:]
	}
	return m, ok
}

func (in *inbox) ack(tx wire.TransactionID, id wire.MessageID) *wire.MessageAck {
	return &wire.MessageAck{
		ConsumerID: in.info.ConsumerID, Destination: in.info.Destination, TransactionID: tx,
		AckType: wire.AckIndividual, FirstMessageID: id, LastMessageID: id, MessageCount: 1,
	}
}

// release acknowledges a message outside a transaction, and waits for no answer.
func (in *inbox) release(m *wire.Message) error {
	_, err := in.link.post(in.ack(wire.TransactionID{}, m.MessageID))
	return err
}

// close gives back what was not acknowledged, without marking it as redelivered.
func (in *inbox) close() error {
	in.link.mu.Lock()
	delete(in.link.inboxes, in.info.ConsumerID.Value)
	in.link.mu.Unlock()
	return in.link.call(&wire.RemoveInfo{ObjectID: in.info.ConsumerID, LastDeliveredSequenceID: wire.NothingDelivered})
}

// browse visits messages, also those that a consumer has, up to a limit. It returns their number.
func (l *link) browse(name, selector string, limit int, visit func(*wire.Message)) (count int, err error) {
	browser, err := l.subscribe(wire.ConsumerInfo{Destination: queue(name), Selector: selector, Browser: true, PrefetchSize: int32(min(limit, browsePrefetch))})
	if err != nil {
		return 0, err
	}
	for count < limit {
		m, err := browser.take(answerWait)
		if err != nil {
			return 0, err
		}
		if m == nil {
			break
		}
		visit(m)
		count++
		if count < limit {
			if err := browser.release(m); err != nil {
				return 0, err
			}
		}
	}
	return count, browser.close()
}

// peek returns a queue's first message, or nil.
func (l *link) peek(name string) (first *wire.Message, err error) {
	_, err = l.browse(name, "", 1, func(m *wire.Message) { first = m })
	return first, err
}

// pull returns the first message that a consumer would get, or nil, and gives it back.
func (l *link) pull(info wire.ConsumerInfo) (*wire.Message, error) {
	info.PrefetchSize = 0
	in, err := l.subscribe(info)
	if err != nil {
		return nil, err
	}
	if _, err := l.post(&wire.MessagePull{ConsumerID: in.info.ConsumerID, Destination: info.Destination, Timeout: -1}); err != nil {
		return nil, err
	}
	m, err := in.take(answerWait)
	if err != nil {
		return nil, err
	}
	return m, in.close()
}
