package jms

import "github.com/petrel/petrel/jms/driver"

// Resolve checks a send as a producer would, and returns what would go to the
// protocol, with no id. It does not connect. It is for frameworks that store a
// send to make it later, as package outbox does.
func (f *ConnectionFactory) Resolve(d Destination, m *Message, opts ...SendOption) (*driver.Send, error) {
	if err := f.CheckSend(d); err != nil {
		return nil, err
	}
	unbound := &Producer{conn: &Connection{factory: f, settings: f.settings}, settings: f.settings.producer}
	sent, err := unbound.prepare(d, m, opts)
	if err != nil {
		return nil, err
	}
	sent.Timestamp = f.Clock().Now()
	return unbound.encode(&sent, 0, false)
}
