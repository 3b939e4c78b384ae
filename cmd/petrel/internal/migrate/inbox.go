package migrate

import (
	"context"
	"errors"
	"time"

	wire "github.com/petrel/petrel/internal/wire/openwire"
)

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
	if ok = len(in.held) > 0; ok {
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

// close gives back what was not acknowledged, without marking it as redelivered.
func (in *inbox) close() error {
	in.link.mu.Lock()
	delete(in.link.inboxes, in.info.ConsumerID.Value)
	in.link.mu.Unlock()
	return in.link.call(&wire.RemoveInfo{ObjectID: in.info.ConsumerID, LastDeliveredSequenceID: wire.NothingDelivered})
}

// peek returns a queue's first message, even if a consumer has it, or nil.
func (l *link) peek(name string) (*wire.Message, error) {
	browser, err := l.subscribe(wire.ConsumerInfo{Destination: queue(name), Browser: true, PrefetchSize: 1})
	if err != nil {
		return nil, err
	}
	m, err := browser.take(answerWait)
	if err != nil {
		return nil, err
	}
	return m, browser.close()
}
