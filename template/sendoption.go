package template

import (
	"fmt"
	"slices"
	"time"

	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/jms"
)

// SendOption adjusts one send or, through [Defaults], every send.
type SendOption struct {
	// An option is plain data, since a closure would cost each send an allocation.
	kind  optionKind
	text  string
	value any
	send  []jms.SendOption
}

type optionKind uint8

const (
	passesOn          optionKind = iota // send
	setsTimeToLive                      // send
	postProcesses                       // value
	setsProperty                        // text and value
	setsKey                             // text
	setsType                            // text
	setsGroup                           // text
	setsCorrelationID                   // text
	setsReplyTo                         // value
)

func (k optionKind) needs() jms.Capabilities {
	switch k {
	case setsProperty, setsKey:
		return jms.MessageProperties
	case setsType, setsCorrelationID, setsReplyTo:
		return jms.Headers
	case setsGroup:
		return jms.Groups
	}
	return 0
}

func hasKind(opts []SendOption, kind optionKind) bool {
	return slices.ContainsFunc(opts, func(opt SendOption) bool { return opt.kind == kind })
}

// With passes on options of package jms, such as jms.Cron or jms.Compress.
func With(opts ...jms.SendOption) SendOption { return SendOption{send: opts} }

// Persistent says whether the message survives a broker's restart. By default it does.
func Persistent(on bool) SendOption { return With(jms.Persistent(on)) }

// Priority is 0 to 9. The default is 4.
func Priority(n int) SendOption { return With(jms.Priority(n)) }

// TimeToLive makes the message expire.
func TimeToLive(d time.Duration) SendOption {
	return SendOption{kind: setsTimeToLive, send: []jms.SendOption{jms.TimeToLive(d)}}
}

// Delay has the broker hold the message back.
func Delay(d time.Duration) SendOption { return With(jms.Delay(d)) }

// PostProcess changes the message after it is encoded. An error cancels the send.
// Priority and Persistent hold what the send would use, and a change to them or
// to Expiration takes effect.
func PostProcess(edit func(*jms.Message) error) SendOption {
	if edit == nil {
		return SendOption{}
	}
	return SendOption{kind: postProcesses, value: edit}
}

// Property sets a property, which selectors can test.
func Property(name string, value any) SendOption {
	return SendOption{kind: setsProperty, text: name, value: value}
}

// DeduplicationKey names a send, so that repeating it is harmless. Petrel's broker
// and Artemis confirm and drop a second send with the same key to the same
// destination, for as long as they remember the first. Other brokers deliver both.
func DeduplicationKey(key string) SendOption { return SendOption{kind: setsKey, text: key} }

// Type sets JMSType, by which a container can route.
func Type(name string) SendOption { return SendOption{kind: setsType, text: name} }

// Group puts the message in a group, whose messages are handled in order.
func Group(id string) SendOption { return SendOption{kind: setsGroup, text: id} }

// CorrelationID sets JMSCorrelationID.
func CorrelationID(id string) SendOption { return SendOption{kind: setsCorrelationID, text: id} }

// ReplyTo says where the receiver should answer.
func ReplyTo(d jms.Destination) SendOption { return SendOption{kind: setsReplyTo, value: d} }

// sendOptions gathers what package jms applies, with no allocation unless two options hold some.
func (s *settings) sendOptions(opts []SendOption) (all []jms.SendOption) {
	for _, list := range [...][]SendOption{s.defaults, opts} {
		for i := range list {
			if all == nil {
				all = slices.Clip(list[i].send)
			} else {
				all = append(all, list[i].send...)
			}
		}
	}
	return all
}

// apply gives out the template's defaults, and then a send's own options.
func (t *Template) apply(out *outgoing, opts []SendOption) error {
	out.opts = t.sendOptions(opts)
	m := out.message
	for _, list := range [...][]SendOption{t.defaults, opts} {
		for i := range list {
			switch opt := &list[i]; opt.kind {
			case postProcesses:
				if err := t.postProcess(out, opt.value.(func(*jms.Message) error)); err != nil {
					return err
				}
			case setsProperty:
				m.SetProperty(opt.text, opt.value)
			case setsKey:
				if opt.text == "" {
					return fmt.Errorf("%w: the DeduplicationKey is empty", jms.ErrInvalidOption)
				}
				m.SetProperty(wellknown.DeduplicationKey, opt.text)
			case setsType:
				m.Type = opt.text
			case setsGroup:
				m.GroupID = opt.text
			case setsCorrelationID:
				m.CorrelationID = opt.text
			case setsReplyTo:
				m.ReplyTo = opt.value.(jms.Destination)
			}
		}
	}
	return nil
}

// postProcess fills in the priority and persistence first, or it could not tell
// when edit sets them to zero.
func (t *Template) postProcess(out *outgoing, edit func(*jms.Message) error) error {
	m := out.message
	qos, err := framework.QualityOf(t.factory, m, out.opts...)
	if err != nil {
		return err
	}
	m.Priority, m.Persistent = qos.Priority, qos.Persistent
	if err := edit(m); err != nil {
		return err
	}
	out.opts = append(out.opts, jms.Priority(m.Priority), jms.Persistent(m.Persistent))
	return nil
}
