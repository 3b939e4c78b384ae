package amqp

// Flow updates a session's windows and, if Handle is set, a link's credit.
type Flow struct {
	NextIncomingID                               Optional[uint32]
	IncomingWindow                               uint32
	NextOutgoingID, OutgoingWindow               uint32
	Handle, DeliveryCount, LinkCredit, Available Optional[uint32]
	Drain, Echo                                  bool
	Properties                                   Value
}

// Decode reads the fields of a frame.
func (l *Flow) Decode(list Value) error {
	f := openList(list)
	l.NextIncomingID = f.optional()
	l.IncomingWindow = f.require("incoming-window").uint()
	l.NextOutgoingID = f.require("next-outgoing-id").uint()
	l.OutgoingWindow = f.require("outgoing-window").uint()
	l.Handle, l.DeliveryCount, l.LinkCredit, l.Available = f.optional(), f.optional(), f.optional(), f.optional()
	l.Drain, l.Echo = f.bool(), f.bool()
	l.Properties = f.checked()
	return f.err
}

// Append appends the performative.
func (l Flow) Append(b []byte) []byte {
	w := beginList(b, KindFlow)
	w.optional(l.NextIncomingID)
	w.uint(l.IncomingWindow)
	w.uint(l.NextOutgoingID)
	w.uint(l.OutgoingWindow)
	w.optional(l.Handle)
	w.optional(l.DeliveryCount)
	w.optional(l.LinkCredit)
	w.optional(l.Available)
	w.flag(l.Drain)
	w.flag(l.Echo)
	w.value(l.Properties)
	return w.end()
}

// Transfer carries a message, or a part of one if More is set.
type Transfer struct {
	Handle          uint32
	DeliveryID      Optional[uint32]
	Tag             []byte
	Format          Optional[uint32]
	Settled, More   bool
	State           State
	Resume, Aborted bool
}

// Decode reads the fields of a frame.
func (t *Transfer) Decode(list Value) error {
	f := openList(list)
	t.Handle = f.require("handle").uint()
	t.DeliveryID = f.optional()
	t.Tag = f.binary()
	t.Format = f.optional()
	t.Settled, t.More = f.bool(), f.bool()
	f.skip(1) // rcv-settle-mode
	t.State = f.state()
	t.Resume, t.Aborted = f.bool(), f.bool()
	return f.err
}

// Append appends the performative.
func (t Transfer) Append(b []byte) []byte {
	w := beginList(b, KindTransfer)
	w.uint(t.Handle)
	w.optional(t.DeliveryID)
	w.binary(t.Tag)
	w.optional(t.Format)
	w.flag(t.Settled)
	w.flag(t.More)
	w.null()
	w.state(&t.State)
	w.flag(t.Resume)
	w.flag(t.Aborted)
	return w.end()
}

// Disposition gives the state of the deliveries from First to Last. The range
// may wrap around.
type Disposition struct {
	Role        Role
	First, Last uint32
	Settled     bool
	State       State
}

// Decode reads the fields of a frame.
func (d *Disposition) Decode(list Value) error {
	f := openList(list)
	d.Role = Role(f.require("role").bool())
	d.First = f.require("first").uint()
	d.Last = f.optional().Or(d.First)
	d.Settled = f.bool()
	d.State = f.state()
	return f.err
}

// Append appends the performative.
func (d Disposition) Append(b []byte) []byte {
	w := beginList(b, KindDisposition)
	w.bool(bool(d.Role))
	w.uint(d.First)
	w.optional(Optional[uint32]{d.Last, d.Last != d.First})
	w.flag(d.Settled)
	w.state(&d.State)
	return w.end()
}

// State is the state of a delivery. The zero State is none.
type State struct {
	// Outcome is KindAccepted, KindRejected, KindReleased, KindModified,
	// KindDeclared, or zero while there is none.
	Outcome Kind
	// Transaction is the transaction that was declared or, with any other
	// outcome, the one that the delivery belongs to.
	Transaction []byte
	// Error is why it was rejected.
	Error *Error
	// DeliveryFailed and UndeliverableHere say how it was modified.
	DeliveryFailed, UndeliverableHere bool
	// Annotations is the map that goes with a modified outcome.
	Annotations Value
}

func (f *fields) state() State {
	var s State
	kind, inner := f.composite()
	if kind == KindTransactionalState {
		s.Transaction = inner.require("txn-id").binary()
		outer := inner
		kind, inner = outer.composite()
		f.fail(outer.err)
	}
	s.Outcome = kind
	switch kind {
	case 0, KindReceived:
		s.Outcome = 0
	case KindAccepted, KindReleased:
	case KindRejected:
		s.Error = inner.error()
	case KindModified:
		s.DeliveryFailed, s.UndeliverableHere = inner.bool(), inner.bool()
		s.Annotations = inner.checked()
	case KindDeclared:
		s.Transaction = inner.require("txn-id").binary()
	default:
		f.fail(unexpected(kind, "a delivery state"))
	}
	f.fail(inner.err)
	return s
}

func (w *listWriter) state(s *State) {
	if s.Transaction == nil || s.Outcome == KindDeclared {
		w.outcome(s)
		return
	}
	w.field(true)
	inner := beginList(w.b, KindTransactionalState)
	inner.binary(s.Transaction)
	inner.outcome(s)
	w.b = inner.end()
}

func (w *listWriter) outcome(s *State) {
	if !w.field(s.Outcome != 0) {
		return
	}
	inner := beginList(w.b, s.Outcome)
	switch s.Outcome {
	case KindRejected:
		inner.error(s.Error)
	case KindModified:
		inner.flag(s.DeliveryFailed)
		inner.flag(s.UndeliverableHere)
		inner.value(s.Annotations)
	case KindDeclared:
		inner.binary(s.Transaction)
	}
	w.b = inner.end()
}

// Control is the body of a message to the transaction coordinator.
type Control struct {
	// Kind is KindDeclare or KindDischarge.
	Kind Kind
	// Distributed says that a declare names a global transaction.
	Distributed bool
	// Transaction is what to discharge, and Fail asks to roll it back.
	Transaction []byte
	Fail        bool
}

// Decode reads the content of an amqp-value section.
func (c *Control) Decode(body Value) error {
	kind, list, err := body.Kind()
	if err != nil {
		return err
	}
	f := openList(list)
	*c = (Control{Kind: kind})
	switch kind {
	case KindDeclare:
		c.Distributed = f.value() != nil
	case KindDischarge:
		c.Transaction, c.Fail = f.require("txn-id").binary(), f.bool()
	default:
		return unexpected(kind, "a declare or a discharge")
	}
	return f.err
}

// Append appends the declare or discharge of a local transaction.
func (c Control) Append(b []byte) []byte {
	w := beginList(b, c.Kind)
	w.binary(c.Transaction)
	w.flag(c.Fail)
	return w.end()
}
