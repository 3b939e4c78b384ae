// Package hook lets package jms hand unexported functions to package framework,
// which imports it. Their signatures name the types of jms, which this package
// cannot import, so framework gives each its type and its documentation.
package hook

import "time"

// Package jms sets these as it is initialised.
var (
	Require, CheckSend, CheckConsumer, QualityOf, Resolve, BeforeSending, BrokerHost any
	Extended, StrictPrefetch, Observe, OnMessageID                                   any
	Own, SetPrefetch, Original, Release, HasWork, Exhausted, DelayAfter              any
)

// ConsumerSettings is what a consumer ends up with, from the URL, the factory,
// its own options and its destination's. Policy is jms.RedeliveryPolicy.
type ConsumerSettings[Policy any] struct {
	Prefetch int
	// PrefetchSet is false if Prefetch is only the default.
	PrefetchSet         bool
	OptimizeAcknowledge bool
	Redelivery          Policy
	Durable             string
}

// QualityOfService is how a broker is asked to treat a message.
type QualityOfService struct {
	Persistent bool
	Priority   int
	TimeToLive time.Duration
}

// History is what a message's failures have left behind. A delivery count cannot
// stand in for it: a lost connection raises that for all that was prefetched.
type History struct {
	// Failures counts the tries that failed.
	Failures int
	// Due is the earliest time for the next try, on the factory's clock.
	Due time.Time
}

// Request is what a handler asked for by calling a message's DeadLetter or Retry.
type Request struct {
	// Cause is nil for a retry.
	Cause error
	Delay time.Duration
}
