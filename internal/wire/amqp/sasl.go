package amqp

// SASLMechanisms is the server's offer.
type SASLMechanisms struct{ Mechanisms []Symbol }

// Decode reads the fields of a frame.
func (m *SASLMechanisms) Decode(list Value) error {
	f := openList(list)
	m.Mechanisms = f.symbols()
	return f.err
}

// Append appends the performative.
func (m SASLMechanisms) Append(b []byte) []byte {
	w := beginList(b, KindSASLMechanisms)
	w.symbols(m.Mechanisms)
	return w.end()
}

// SASLInit is the client's choice. Response is nil if it waits for a challenge.
type SASLInit struct {
	Mechanism Symbol
	Response  []byte
}

// Decode reads the fields of a frame.
func (i *SASLInit) Decode(list Value) error {
	f := openList(list)
	i.Mechanism, i.Response = f.symbol(), f.binary()
	return f.err
}

// Append appends the performative.
func (i SASLInit) Append(b []byte) []byte {
	w := beginList(b, KindSASLInit)
	w.symbol(i.Mechanism)
	w.binary(i.Response)
	return w.end()
}

// SASLChallenge is an empty challenge, which asks for the response that
// SASLInit left out.
type SASLChallenge struct{}

// Append appends the performative.
func (SASLChallenge) Append(b []byte) []byte {
	w := beginList(b, KindSASLChallenge)
	w.binary([]byte{})
	return w.end()
}

// SASLResponse answers a challenge.
type SASLResponse struct{ Response []byte }

// Decode reads the fields of a frame.
func (r *SASLResponse) Decode(list Value) error {
	f := openList(list)
	r.Response = f.binary()
	return f.err
}

// Append appends the performative.
func (r SASLResponse) Append(b []byte) []byte {
	w := beginList(b, KindSASLResponse)
	w.binary(r.Response)
	return w.end()
}

// SASLOutcome ends the exchange.
type SASLOutcome struct{ Code uint8 }

// The codes of a SASLOutcome.
const (
	SASLOK        = 0
	SASLAuth      = 1
	SASLTransient = 4
)

// Decode reads the fields of a frame.
func (o *SASLOutcome) Decode(list Value) error {
	f := openList(list)
	o.Code = f.require("code").ubyte(0, SASLTransient)
	return f.err
}

// Append appends the performative.
func (o SASLOutcome) Append(b []byte) []byte {
	w := beginList(b, KindSASLOutcome)
	w.ubyte(o.Code)
	return w.end()
}
