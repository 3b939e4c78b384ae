package amqp

import "math"

// Open starts a connection.
type Open struct {
	ContainerID, Hostname string
	MaxFrameSize          uint32
	ChannelMax            uint16
	// IdleTimeout is in milliseconds; zero is none.
	IdleTimeout      uint32
	Offered, Desired []Symbol
	Properties       Value
}

// Decode reads the fields of a frame.
func (o *Open) Decode(list Value) error {
	f := openList(list)
	o.ContainerID = f.require("container-id").string()
	o.Hostname = f.string()
	o.MaxFrameSize = f.optional().Or(math.MaxUint32)
	o.ChannelMax = f.ushort().Or(math.MaxUint16)
	o.IdleTimeout = f.uint()
	f.skip(2) // locales
	o.Offered, o.Desired = f.symbols(), f.symbols()
	o.Properties = f.checked()
	return f.err
}

// Append appends the performative.
func (o Open) Append(b []byte) []byte {
	w := beginList(b, KindOpen)
	w.mandatory(o.ContainerID)
	w.string(o.Hostname)
	w.uint(o.MaxFrameSize)
	w.ushort(Some(o.ChannelMax))
	w.nonzero(o.IdleTimeout)
	w.null()
	w.null()
	w.symbols(o.Offered)
	w.symbols(o.Desired)
	w.value(o.Properties)
	return w.end()
}

// Begin starts a session.
type Begin struct {
	RemoteChannel                  Optional[uint16]
	NextOutgoingID                 uint32
	IncomingWindow, OutgoingWindow uint32
	HandleMax                      uint32
}

// Decode reads the fields of a frame.
func (s *Begin) Decode(list Value) error {
	f := openList(list)
	s.RemoteChannel = f.ushort()
	s.NextOutgoingID = f.require("next-outgoing-id").uint()
	s.IncomingWindow = f.require("incoming-window").uint()
	s.OutgoingWindow = f.require("outgoing-window").uint()
	s.HandleMax = f.optional().Or(math.MaxUint32)
	return f.err
}

// Append appends the performative.
func (s Begin) Append(b []byte) []byte {
	w := beginList(b, KindBegin)
	w.ushort(s.RemoteChannel)
	w.uint(s.NextOutgoingID)
	w.uint(s.IncomingWindow)
	w.uint(s.OutgoingWindow)
	w.uint(s.HandleMax)
	return w.end()
}

// End ends a session.
type End struct{ Error *Error }

// Decode reads the fields of a frame.
func (e *End) Decode(list Value) error {
	f := openList(list)
	e.Error = f.error()
	return f.err
}

// Append appends the performative.
func (e End) Append(b []byte) []byte {
	w := beginList(b, KindEnd)
	w.error(e.Error)
	return w.end()
}

// Close ends a connection.
type Close struct{ Error *Error }

// Decode reads the fields of a frame.
func (c *Close) Decode(list Value) error { return (*End)(c).Decode(list) }

// Append appends the performative.
func (c Close) Append(b []byte) []byte {
	w := beginList(b, KindClose)
	w.error(c.Error)
	return w.end()
}
