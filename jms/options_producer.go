package jms

import (
	"math"
	"strings"
	"time"
)

// ProducerOption is a setting for a producer.
type ProducerOption interface {
	configureProducer(*producerSettings) error
}

// SendOption is a setting for one send, or for all of a producer's.
type SendOption interface {
	ProducerOption
	configureSend(*sendSettings) error
}

// ProducerDefault is a [ProducerOption] that a factory or connection also
// takes, for all its producers.
type ProducerDefault interface {
	Option
	ProducerOption
}

// SendDefault is a [SendOption] that a factory or connection also takes, for
// all its sends.
type SendDefault interface {
	Option
	SendOption
}

type producerOption func(*producerSettings) error

func (o producerOption) configure(s *settings) error                 { return o(&s.producer) }
func (o producerOption) configureProducer(s *producerSettings) error { return o(s) }

type sendOption func(*sendSettings) error

func (o sendOption) configure(s *settings) error                 { return o(&s.producer.send) }
func (o sendOption) configureProducer(s *producerSettings) error { return o(&s.send) }
func (o sendOption) configureSend(s *sendSettings) error         { return o(s) }

// ProducerWindow lets a producer have this many bytes of one-way sends that the
// broker has yet to accept. Without one, a full ActiveMQ stalls the whole
// connection instead of just the producer.
func ProducerWindow(bytes int) ProducerDefault {
	return producerOption(func(s *producerSettings) error {
		s.window = bytes
		return require(bytes >= 0 && bytes <= math.MaxInt32, "ProducerWindow", bytes, "0 to 2147483647")
	})
}

// MaxInFlight bounds a producer's unconfirmed asynchronous sends; the next one
// waits for room. The default is 4096 messages and 32 MiB of bodies.
func MaxInFlight(messages, bytes int) ProducerDefault {
	return producerOption(func(s *producerSettings) error {
		s.maxInFlight, s.maxInBytes = messages, bytes
		return require(min(messages, bytes) > 0, "MaxInFlight", min(messages, bytes), "1 or more")
	})
}

// Persistent, on by default, has the broker store a message before confirming it.
func Persistent(on bool) SendDefault {
	return sendOption(func(s *sendSettings) error { s.persistent = on; return nil })
}

// Priority is from 0 to 9, and 4 by default. A queue reorders by it only if its
// policy has prioritizedMessages.
func Priority(n int) SendDefault {
	return sendOption(func(s *sendSettings) error {
		s.priority = uint8(n)
		return require(n >= 0 && n <= maxPriority, "Priority", n, "0 to 9")
	})
}

// TimeToLive makes a message expire. The default, 0, is never.
func TimeToLive(d time.Duration) SendDefault {
	return sendOption(func(s *sendSettings) error {
		s.timeToLive = d
		return require(d >= 0, "TimeToLive", d, "0 or more")
	})
}

// expireAt comes before any [TimeToLive].
func expireAt(t time.Time) SendOption {
	return sendOption(func(s *sendSettings) error { s.expiration = t; return nil })
}

// Compress deflates bodies. Receivers inflate them unasked.
func Compress(on bool) SendDefault {
	return sendOption(func(s *sendSettings) error { s.compress = on; return nil })
}

// UseAsyncSend lets Send return before the broker has stored a persistent
// message. A failure then goes to [OnError]; SendAsync says which send it was.
func UseAsyncSend(on bool) SendDefault {
	return sendOption(func(s *sendSettings) error { s.useAsync = on; return nil })
}

// AlwaysSyncSend makes Send wait for the broker even when the message is not
// persistent or is in a transaction.
func AlwaysSyncSend(on bool) SendDefault {
	return sendOption(func(s *sendSettings) error { s.alwaysSync = on; return nil })
}

// SendTimeout makes Send wait for the broker, and bounds the wait. It also
// bounds how long SendAsync waits for room. The default, 0, leaves that to the context.
func SendTimeout(d time.Duration) SendDefault {
	return sendOption(func(s *sendSettings) error {
		s.timeout = d
		return require(d >= 0, "SendTimeout", d, "0 or more")
	})
}

// Delay has the broker hold a message back. On an ActiveMQ without schedulerSupport,
// a send with a delay or another schedule fails with [ErrUnsupported].
func Delay(d time.Duration) SendOption {
	return sendOption(func(s *sendSettings) error {
		s.schedule.Delay, s.deliverAt = d, time.Time{}
		return require(d >= 0, "Delay", d, "0 or more")
	})
}

// DeliverAt is a [Delay] until t. A time that has passed means at once.
func DeliverAt(t time.Time) SendOption {
	return sendOption(func(s *sendSettings) error { s.schedule.Delay, s.deliverAt = 0, t; return nil })
}

// RepeatForever is the count with which [Repeat] never stops.
const RepeatForever = -1

// Repeat delivers a message again every period, times more times. The first
// delivery follows the [Delay], or one period if there is none.
func Repeat(period time.Duration, times int) SendOption {
	return sendOption(func(s *sendSettings) error {
		s.schedule.Period, s.schedule.Repeat = period, times
		if period <= 0 {
			return require(false, "Repeat", period, "a period of more than 0")
		}
		return require(times >= RepeatForever && times <= math.MaxInt32, "Repeat", times, "a count of 0 or more, or RepeatForever")
	})
}

// Cron delivers a message on a schedule of five fields (minute, hour, day,
// month, weekday) in the broker's time zone, until its job is removed.
func Cron(expression string) SendOption {
	return sendOption(func(s *sendSettings) error {
		fields := strings.Fields(expression)
		s.schedule.Cron = strings.Join(fields, " ")
		return require(len(fields) == 5, "Cron", expression, "five fields: minute, hour, day, month and weekday")
	})
}
