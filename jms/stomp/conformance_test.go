package stomp_test

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/internal/tests/conformance"
	"github.com/petrel/petrel/testbroker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	b := testbroker.Start(t, testbroker.Over(testbroker.STOMP), testbroker.LogLevel(slog.LevelError),
		testbroker.Configure(func(config *broker.Config) { config.Policies = conformance.PetrelPolicies() }))
	shown := conformance.Run(t, conformance.Target{URL: b.URLFor(testbroker.STOMP), Configured: true, Extended: true})
	require.Empty(t, (b.Factory().Capabilities() &^ shown).String(), "no case shows these capabilities")
}
