package broker

import (
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
)

// Step is a point at which [Faults] may cut a connection. An acknowledgement of several messages is a step for each.
type Step struct {
	Kind StepKind
	// Destination is zero for a commit.
	Destination address.Address
	// From is the client's address.
	From string
}

// StepKind is something that a client and the broker do together.
type StepKind uint8

// The kinds of step.
const (
	StepSend     = StepKind(core.StepSend)
	StepDelivery = StepKind(core.StepDelivery)
	StepAck      = StepKind(core.StepAck)
	StepCommit   = StepKind(core.StepCommit)
)

// Cut says whether a connection is cut at a [Step], and when.
type Cut uint8

// The cuts. CutBefore keeps the step from happening. CutAfter lets it, but no answer gets out.
const (
	NoCut     = Cut(core.NoCut)
	CutBefore = Cut(core.CutBefore)
	CutAfter  = Cut(core.CutAfter)
)
