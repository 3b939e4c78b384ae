package jms_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/internal/tests/conformance"
	"github.com/petrel/petrel/testbroker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	b := testbroker.Start(t, testbroker.Configure(func(c *broker.Config) { c.Policies = conformance.PetrelPolicies() }))
	conformance.Run(t, conformance.Target{URL: b.InProcessURL(), Configured: true, Extended: true})
}
