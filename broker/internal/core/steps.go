package core

import (
	"fmt"
	"iter"

	"github.com/petrel/petrel/broker/address"
)

// StepKind is something that a client and the broker do together.
type StepKind uint8

// The kinds of step.
const (
	StepSend StepKind = iota + 1
	StepDelivery
	StepAck
	StepCommit
)

// Step is a point at which a test may cut a connection. An acknowledgement of several messages is a step for each.
type Step struct {
	Kind StepKind
	// Destination is zero for a commit.
	Destination address.Address
	// From is the client's address.
	From string
}

// Cut says whether a connection is cut at a Step, and when.
type Cut uint8

// The cuts. CutBefore keeps the step from happening. CutAfter lets it, but no answer gets out.
const (
	NoCut Cut = iota
	CutBefore
	CutAfter
)

var errCut = fmt.Errorf("%w: a test cut it", ErrClosed)

func (conn *Conn) cutAt(kind StepKind, destination address.Address) Cut {
	ask := conn.core.faults.AtStep
	if ask == nil || isAdvisory(destination) {
		return NoCut
	}
	return ask(Step{kind, destination, conn.login.RemoteAddress})
}

// cutDeliveries returns the events that a writer may have before a cut.
func (conn *Conn) cutDeliveries(events []Event) []Event {
	for i, e := range events {
		if e.Kind != Delivery || e.Consumer.options.Browse {
			continue
		}
		cut := conn.cutAt(StepDelivery, e.Message.Destination)
		if cut == NoCut {
			continue
		}
		conn.evict(errCut)
		if cut == CutAfter {
			i++
		}
		return events[:i]
	}
	return events
}

// cutAcks returns the first cut among the messages of a settlement that ends them.
func (consumer *Consumer) cutAcks(entries iter.Seq[*entry], outcome Outcome) Cut {
	if consumer.conn.core.faults.AtStep == nil || outcome != Consumed && outcome != Poisoned || consumer.options.Browse {
		return NoCut
	}
	for e := range entries {
		from := consumer.parts[0]
		if d := e.lane.backlog.destination; d != nil {
			from = d.address
		}
		if cut := consumer.conn.cutAt(StepAck, from); cut != NoCut {
			return cut
		}
	}
	return NoCut
}
