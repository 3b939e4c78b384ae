package protocol

import "github.com/petrel/petrel/broker/internal/core"

// Sends gathers the messages that came in a row, for the core to take in one
// call. The reader must submit them before it waits for input or asks the core
// for anything that should follow them.
type Sends struct{ gathered []core.Send }

// Add submits at once if that makes enough.
func (s *Sends) Add(to *core.Conn, send core.Send) {
	s.gathered = append(s.gathered, send)
	if len(s.gathered) == core.SendsPerLock {
		s.Submit(to)
	}
}

// Submit hands over what has gathered, if anything.
func (s *Sends) Submit(to *core.Conn) {
	if sends := s.gathered; len(sends) > 0 {
		s.gathered = sends[:0]
		to.Send(sends...)
		clear(sends)
	}
}
