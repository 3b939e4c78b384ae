package template

import (
	"time"

	"github.com/petrel/petrel/jms"
)

// SendOption adjusts one send or, through [Defaults], every send.
type SendOption struct {
	send  []jms.SendOption
	edit  func(*jms.Message) error
	needs jms.Capabilities
	// routesReply marks the headers that Request sets itself.
	routesReply bool
}

// With passes on options of package jms, such as jms.Cron or jms.Compress.
func With(opts ...jms.SendOption) SendOption { return SendOption{send: opts} }

// Persistent says whether the message survives a broker's restart. By default it does.
func Persistent(on bool) SendOption { return With(jms.Persistent(on)) }

// Priority is 0 to 9. The default is 4.
func Priority(n int) SendOption { return With(jms.Priority(n)) }

// TimeToLive makes the message expire.
func TimeToLive(d time.Duration) SendOption { return With(jms.TimeToLive(d)) }

// Delay has the broker hold the message back.
func Delay(d time.Duration) SendOption { return With(jms.Delay(d)) }

// PostProcess changes the message after it is encoded. An error cancels the send.
func PostProcess(edit func(*jms.Message) error) SendOption { return SendOption{edit: edit} }

// Property sets a property, which selectors can test.
func Property(name string, value any) SendOption {
	return header(jms.MessageProperties, func(m *jms.Message) { m.SetProperty(name, value) })
}

// Type sets JMSType, by which a container can route.
func Type(name string) SendOption {
	return header(jms.Headers, func(m *jms.Message) { m.Type = name })
}

// Group puts the message in a group, whose messages are handled in order.
func Group(id string) SendOption {
	return header(jms.Groups, func(m *jms.Message) { m.GroupID = id })
}

// CorrelationID sets JMSCorrelationID.
func CorrelationID(id string) SendOption {
	opt := header(jms.Headers, func(m *jms.Message) { m.CorrelationID = id })
	opt.routesReply = true
	return opt
}

// ReplyTo says where the receiver should answer.
func ReplyTo(d jms.Destination) SendOption {
	opt := header(jms.Headers, func(m *jms.Message) { m.ReplyTo = d })
	opt.routesReply = true
	return opt
}

func header(needs jms.Capabilities, set func(*jms.Message)) SendOption {
	return SendOption{needs: needs, edit: func(m *jms.Message) error {
		set(m)
		return nil
	}}
}

// sendOptions gathers what package jms applies, with no allocation unless two options hold some.
func (s *settings) sendOptions(opts []SendOption) (all []jms.SendOption) {
	for _, list := range [...][]SendOption{s.defaults, opts} {
		for _, opt := range list {
			if all == nil {
				all = opt.send[:len(opt.send):len(opt.send)]
			} else {
				all = append(all, opt.send...)
			}
		}
	}
	return all
}

// encode makes the message for v and applies the options that change it.
func (s *settings) encode(v any, opts []SendOption) (m *jms.Message, err error) {
	if given, ok := v.(*jms.Message); ok && given != nil {
		m = given.Clone()
	} else if m, err = s.codec.Encode(v); err != nil {
		return nil, err
	}
	for _, list := range [...][]SendOption{s.defaults, opts} {
		for _, opt := range list {
			if opt.edit == nil {
				continue
			}
			if err := opt.edit(m); err != nil {
				return nil, err
			}
		}
	}
	return m, nil
}
