package mqtt_test

import (
	"log/slog"
	"testing"

	"go.uber.org/goleak"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/internal/conformance"
	"github.com/petrel/petrel/testbroker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	b := testbroker.Start(t, testbroker.Over(testbroker.MQTT), testbroker.LogLevel(slog.LevelError),
		testbroker.Configure(func(config *broker.Config) { config.Policies = conformance.PetrelPolicies() }))
	conformance.Run(t, conformance.Target{URL: b.URLFor(testbroker.MQTT), Configured: true})
}
