package amqp

import "math"

// Role is the end of a link that a frame comes from.
type Role bool

// The roles.
const (
	Sender   Role = false
	Receiver Role = true
)

// SenderSettleMode says whether the sender settles before it sends.
type SenderSettleMode uint8

// The sender's modes.
const (
	SendUnsettled SenderSettleMode = 0
	SendSettled   SenderSettleMode = 1
	SendMixed     SenderSettleMode = 2
)

// Attach starts a link.
type Attach struct {
	Name       string
	Handle     uint32
	Role       Role
	SenderMode SenderSettleMode
	// ReceiverSettlesSecond says that the receiver settles only after the sender.
	ReceiverSettlesSecond bool
	Source                *Source
	Target                *Target
	InitialDeliveryCount  uint32
	// MaxMessageSize is zero for no limit.
	MaxMessageSize   uint64
	Offered, Desired []Symbol
	Properties       Value
}

// Decode reads the fields of a frame.
func (a *Attach) Decode(list Value) error {
	f := openList(list)
	a.Name = f.require("name").string()
	a.Handle = f.require("handle").uint()
	a.Role = Role(f.require("role").bool())
	a.SenderMode = SenderSettleMode(f.ubyte(uint8(SendMixed), uint8(SendMixed)))
	a.ReceiverSettlesSecond = f.ubyte(0, 1) == 1
	a.Source, a.Target = f.source(), f.target()
	f.skip(2) // the unsettled map, which only a resumed link has
	a.InitialDeliveryCount = f.uint()
	a.MaxMessageSize, _ = f.unsigned(math.MaxUint64)
	a.Offered, a.Desired = f.symbols(), f.symbols()
	a.Properties = f.checked()
	return f.err
}

// Append appends the performative.
func (a Attach) Append(b []byte) []byte {
	w := beginList(b, KindAttach)
	w.mandatory(a.Name)
	w.uint(a.Handle)
	w.bool(bool(a.Role))
	w.ubyte(uint8(a.SenderMode))
	if a.ReceiverSettlesSecond {
		w.ubyte(1)
	} else {
		w.ubyte(0)
	}
	if w.field(a.Source != nil) {
		w.b = a.Source.append(w.b)
	}
	if w.field(a.Target != nil) {
		w.b = a.Target.append(w.b)
	}
	w.null()
	w.null()
	w.optional(Optional[uint32]{a.InitialDeliveryCount, a.Role == Sender})
	if w.field(a.MaxMessageSize != 0) {
		w.b = appendUlong(w.b, a.MaxMessageSize)
	}
	w.symbols(a.Offered)
	w.symbols(a.Desired)
	w.value(a.Properties)
	return w.end()
}

// Terminus is what the two ends of a link have in common.
type Terminus struct {
	Address string
	// Durable is 0 for nothing, 1 for configuration and 2 for unsettled state too.
	Durable      uint32
	ExpiryPolicy Symbol
	Timeout      uint32
	Dynamic      bool
	// NodeProperties is a map that describes a dynamic node.
	NodeProperties Value
	Capabilities   []Symbol
}

func (t *Terminus) decode(f *fields) {
	t.Address = f.string()
	t.Durable = f.uint()
	t.ExpiryPolicy = f.symbol()
	t.Timeout = f.uint()
	t.Dynamic = f.bool()
	t.NodeProperties = f.checked()
}

func (t *Terminus) write(w *listWriter) {
	w.string(t.Address)
	w.nonzero(t.Durable)
	w.symbol(t.ExpiryPolicy)
	w.nonzero(t.Timeout)
	w.flag(t.Dynamic)
	w.value(t.NodeProperties)
}

// Source is where the messages of a link come from.
type Source struct {
	Terminus
	DistributionMode Symbol
	// Filters maps names to described values.
	Filters Value
	// DefaultOutcome applies to a delivery that is settled with no outcome.
	DefaultOutcome State
	Outcomes       []Symbol
}

func (f *fields) source() *Source {
	kind, inner := f.composite()
	if kind == 0 {
		return nil
	}
	if kind != KindSource {
		f.fail(unexpected(kind, "a source"))
	}
	s := new(Source)
	s.decode(&inner)
	s.DistributionMode = inner.symbol()
	s.Filters = inner.checked()
	s.DefaultOutcome = inner.state()
	s.Outcomes, s.Capabilities = inner.symbols(), inner.symbols()
	f.fail(inner.err)
	return s
}

func (s *Source) append(b []byte) []byte {
	w := beginList(b, KindSource)
	s.write(&w)
	w.symbol(s.DistributionMode)
	w.value(s.Filters)
	w.state(&s.DefaultOutcome)
	w.symbols(s.Outcomes)
	w.symbols(s.Capabilities)
	return w.end()
}

// Target is where the messages of a link go.
type Target struct {
	Terminus
	// Coordinator marks the transaction coordinator, which has only capabilities.
	Coordinator bool
}

func (f *fields) target() *Target {
	kind, inner := f.composite()
	if kind == 0 {
		return nil
	}
	t := &Target{Coordinator: kind == KindCoordinator}
	if kind == KindTarget {
		t.decode(&inner)
	} else if !t.Coordinator {
		f.fail(unexpected(kind, "a target"))
	}
	t.Capabilities = inner.symbols()
	f.fail(inner.err)
	return t
}

func (t *Target) append(b []byte) []byte {
	var w listWriter
	if t.Coordinator {
		w = beginList(b, KindCoordinator)
	} else {
		w = beginList(b, KindTarget)
		t.write(&w)
	}
	w.symbols(t.Capabilities)
	return w.end()
}

// Detach ends a link. Unless Closed is set, its terminus may live on.
type Detach struct {
	Handle uint32
	Closed bool
	Error  *Error
}

// Decode reads the fields of a frame.
func (d *Detach) Decode(list Value) error {
	f := openList(list)
	d.Handle, d.Closed, d.Error = f.require("handle").uint(), f.bool(), f.error()
	return f.err
}

// Append appends the performative.
func (d Detach) Append(b []byte) []byte {
	w := beginList(b, KindDetach)
	w.uint(d.Handle)
	w.flag(d.Closed)
	w.error(d.Error)
	return w.end()
}
