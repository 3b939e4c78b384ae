// Package framework is what template, container, outbox and telemetry need
// beneath them, and a user does not: the unexported parts of package jms, and
// the transactions and diversions that a context carries.
package framework

import (
	"context"
	"time"

	"github.com/petrel/petrel/internal/framework/hook"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/jms/driver"
)

// ConsumerSettings is the outcome of a consumer's options.
type ConsumerSettings = hook.ConsumerSettings[jms.RedeliveryPolicy]

// Questions for a factory. None of them connects.
var (
	// Require returns a jms.ErrUnsupported that names the capabilities which the factory lacks, or nil.
	Require = hook.Require.(func(*jms.ConnectionFactory, jms.Capabilities) error)
	// CheckSend returns the error that a producer for a destination, which may be
	// zero, would meet with these options before it reached a broker.
	CheckSend = hook.CheckSend.(func(*jms.ConnectionFactory, jms.Destination, ...jms.ProducerOption) error)
	// CheckConsumer checks a consumer's options, and returns their outcome.
	CheckConsumer = hook.CheckConsumer.(func(*jms.ConnectionFactory, jms.Destination, ...jms.ConsumerOption) (ConsumerSettings, error))
	// QualityOf returns what a send with these options would ask for, given the factory's defaults.
	QualityOf = hook.QualityOf.(func(*jms.ConnectionFactory, *jms.Message, ...jms.SendOption) (hook.QualityOfService, error))
	// Resolve checks a send as a producer would, and returns what would go to the protocol, with no id.
	Resolve = hook.Resolve.(func(*jms.ConnectionFactory, jms.Destination, *jms.Message, ...jms.SendOption) (*driver.Send, error))
	// BrokerHost returns the broker's host. If the URL lists several it is one that is connected, or else empty.
	BrokerHost = hook.BrokerHost.(func(*jms.ConnectionFactory) string)
)

// Extended reports whether a connection is up, and its broker is a Petrel that has agreed to Petrel's extensions.
var Extended = hook.Extended.(func(*jms.Connection) bool)

// Sending.
var (
	// BeforeSending has each new producer of the factory call prepare, and fail
	// with its error, until it has succeeded once. Calls may overlap.
	BeforeSending = hook.BeforeSending.(func(f *jms.ConnectionFactory, prepare func(context.Context) error))
	// Observe tells a function the outcome of a SendAsync just before its callback.
	// Unlike a callback, it leaves a failure to jms.OnError as well. Send refuses it.
	Observe = hook.Observe.(func(func(jms.SendResult, error)) jms.SendOption)
	// OnMessageID tells a function the message's id before the message leaves, and
	// so before any answer to it can come. A send that is tried again may get
	// another id. The function must not block or send.
	OnMessageID = hook.OnMessageID.(func(func(id string)) jms.SendOption)
	// HasWork reports whether a session's transaction has sent or received anything.
	HasWork = hook.HasWork.(func(*jms.Session) bool)
)

// Receiving.
var (
	// StrictPrefetch makes the prefetch a bound on all unacknowledged messages.
	// Otherwise the window widens when Receive would wait behind those that the
	// program has, so a batch or transaction may be larger than the prefetch.
	StrictPrefetch = hook.StrictPrefetch.(jms.ConsumerOption)
	// SetPrefetch changes a prefetch without waiting for the broker. Messages that have already arrived stay.
	SetPrefetch = hook.SetPrefetch.(func(*jms.Consumer, int) error)
	// Original returns a received message with the headers, properties and body
	// that it arrived with, whatever the program has set since; only a body's bytes
	// are shared. Either of the two may be acknowledged. A message that was not
	// received, or was consumed as it was, is returned as it is.
	Original = hook.Original.(func(*jms.Message) *jms.Message)
	// Release says that no handler started on a message, so closing the consumer
	// should not raise its delivery count. A broker still raises that of any
	// message which arrived before one that was started and left unsettled.
	Release = hook.Release.(func(*jms.Message))
	// Exhausted reports whether a message that has failed so often should be dead-lettered.
	Exhausted = hook.Exhausted.(func(p jms.RedeliveryPolicy, failures int) bool)
	// DelayAfter returns the wait after a message has failed so often.
	DelayAfter = hook.DelayAfter.(func(p jms.RedeliveryPolicy, failures int) time.Duration)
)
