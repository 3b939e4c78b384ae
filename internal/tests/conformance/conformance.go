// Package conformance is the one test suite for package jms. It runs against
// any broker and through any driver, and names the refusal of each case
// that needs what the protocol or the broker lacks.
package conformance

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
)

// Target is a running broker and a way to reach it. The suite makes
// destinations with random names, and leaves other ones alone.
type Target struct {
	// URL is a plain one: the suite adds failover: itself.
	URL     string
	Options []jms.Option
	// Configured says that the broker answers for statistics, and has the
	// policies that [PriorityQueues], [RetainingTopics] and [SmallQueues] describe.
	Configured bool
	// Extended says that the broker has the extensions of package driver, and needs no login.
	// Only then are their cases run.
	Extended bool
	// DeadLetters is the broker's dead-letter queue, if that is not [jms.DeadLetterQueue].
	DeadLetters jms.Destination
	// MayRefuse lets a case end at a call that is refused with [jms.ErrUnsupported],
	// for a broker that has two features but not both at once.
	MayRefuse bool
	// Skip gives, by a case's name, the reason why this broker is excused from it.
	Skip map[string]string
}

// The destinations of a [Target] that is Configured.
const (
	// PriorityQueues have prioritizedMessages.
	PriorityQueues = "priority.>"
	// RetainingTopics keep their last message for retroactive consumers, and
	// honour a consumer's pending limit.
	RetainingTopics = "retaining.>"
	// SmallQueues have a memory limit of 64 KiB, and hold up the producers of
	// non-persistent messages there. ActiveMQ needs a vmQueueCursor for that.
	SmallQueues = "small.>"
)

// concurrency is how many cases run at once. Most of their time is waiting, so
// it is more than t.Parallel would allow.
const concurrency = 12

type testCase struct {
	name  string
	needs jms.Capabilities
	run   func(*fixture)
}

// Run runs every case as a subtest. It returns the capabilities that the cases
// which passed have shown.
func Run(t *testing.T, target Target) (shown jms.Capabilities) {
	factory, err := jms.NewConnectionFactory(target.URL, target.Options...)
	require.NoError(t, err)
	_, err = factory.Connect(t.Context()) // so that the factory knows its broker
	require.NoError(t, errors.Join(err, factory.Close()))

	cases := slices.Concat(schedulingCases, connectionCases, failoverCases, messageCases, sendingCases,
		acknowledgementCases, transactionCases, queueCases, topicCases, brokerCases, limitCases)
	if target.Extended {
		cases = append(cases, extensionCases...)
	}
	for name := range target.Skip {
		require.True(t, slices.ContainsFunc(cases, func(c testCase) bool { return c.name == name }), "no case is named %s", name)
	}
	var mu sync.Mutex
	var group sync.WaitGroup
	slots := make(chan struct{}, concurrency)
	for _, c := range cases {
		slots <- struct{}{}
		group.Go(func() {
			defer func() { <-slots }()
			t.Run(c.name, func(t *testing.T) {
				// The case WhatTheProtocolLacksIsRefused makes the calls that need these.
				if err := framework.Require(factory, c.needs); err != nil {
					t.Skipf("refused: %v", err)
				}
				if reason, ok := target.Skip[c.name]; ok {
					t.Skip(reason)
				}
				c.run(newFixture(t, target, factory.Capabilities()))
				mu.Lock()
				defer mu.Unlock()
				if !t.Failed() {
					shown |= c.needs
				}
			})
		})
	}
	group.Wait()
	return shown
}
