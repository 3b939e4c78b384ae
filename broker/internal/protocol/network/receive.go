package network

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/broker/internal/protocol/openwire"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

const (
	// wantsAnswer marks a token that holds a command's id in its low half.
	wantsAnswer = 1 << 32
	// advisoryWindow is only for the core. Advisories are settled as they are written, so the socket is the limit.
	advisoryWindow = 1 << 20
)

// receiver is the reader's part of the receiving half.
type receiver struct {
	incoming openwire.Converter
	sends    protocol.Sends
}

// receive hands a message to the core, whose receipt follows its sync.
func (l *link) receive(m *wire.Message) {
	var token core.Token
	if m.ResponseRequired {
		token.N = wantsAnswer | uint64(uint32(m.CommandID))
	}
	converted, err := l.incoming.Import(m)
	switch {
	case err != nil:
	case m.TransactionID.Kind != 0:
		err = fmt.Errorf("%w: a link carries no transaction", core.ErrMessage)
	case converted.ID.Producer.Connection == "":
		err = fmt.Errorf("%w: a forwarded message needs its producer's id", core.ErrMessage)
	case l.dialed && slices.ContainsFunc(converted.Destination.Parts(), l.excludes):
		err = fmt.Errorf("%w: link %q does not carry %q", core.ErrDenied, l.settings.Name, converted.Destination)
	}
	if err != nil {
		l.session.Post(core.Token{N: token.N, Ref: err})
		return
	}
	l.state.received.Add(1)
	from := core.Forwarded{Hops: max(len(m.BrokerPath), 1), Seq: m.MessageID.BrokerSequenceID}
	l.sends.Add(l.session, core.Send{Message: converted, Token: token, Forwarded: from})
}

func (l *link) excludes(a address.Address) bool { return !l.settings.permits(a) }

// answer is the writer's report on a message that was received.
func (l *link) answer(out *protocol.Output, token core.Token, refusal error) error {
	if refusal == nil {
		l.response.CorrelationID = int32(token.N)
		return l.write(out, &l.response)
	}
	exception := openwire.Exception(refusal)
	if at := strings.Index(exception.Message, "temp-"); at >= 0 && errors.Is(refusal, core.ErrNoDestination) {
		// ActiveMQ gives up its link for any refusal but one that starts with a temporary destination.
		exception.Message = exception.Message[at:]
	} else {
		l.state.trouble(fmt.Errorf("a message from the other broker was refused: %w", refusal))
	}
	if token.N&wantsAnswer == 0 {
		return nil
	}
	return l.write(out, &wire.ExceptionResponse{CorrelationID: int32(token.N), Exception: exception})
}

// serveAdvisories tells the other broker of this one's consumers and temporary destinations.
func (l *link) serveAdvisories(info *wire.ConsumerInfo) error {
	topics := openwire.Address(info.Destination)
	parts := topics.Parts()
	if slices.ContainsFunc(parts, func(a address.Address) bool { return !isAdvisory(a) }) {
		return fmt.Errorf("%w: a link listens only to advisories, not to %q", core.ErrDestination, topics)
	}
	// The core keeps a consumer that starts with these ahead of others, so no request overtakes the news of its reply queue.
	if at := slices.Index(parts, address.Topic(tempQueueAdvisories)); at > 0 {
		topics.Name = tempQueueAdvisories + "," + topics.Name
	}
	_, err := l.session.Subscribe(core.ConsumerOptions{Destination: topics, Prefetch: advisoryWindow, Attachment: &info.ConsumerID})
	return err
}

// advise writes an advisory: as a dispatch to a broker that listens as a client would, and else as a message.
func (l *link) advise(out *protocol.Output, event *core.Event, listener wire.ConsumerID) error {
	delivery{event.Consumer, event.Seq}.settle(core.Consumed, "")
	if event.Message.NativeFormat != message.FormatAdvisory || !isDemand(event.Message.Destination) {
		return nil // a client has sent it, and ActiveMQ's link would fail on it
	}
	m := new(wire.Message)
	if err := l.outgoing.Export(m, event.Message); err != nil {
		return err
	}
	m.MessageID.BrokerSequenceID = int64(event.Seq)
	if l.settings.Duplex {
		return l.write(out, m)
	}
	return l.write(out, &wire.MessageDispatch{ConsumerID: listener, Destination: m.Destination, Message: m})
}
