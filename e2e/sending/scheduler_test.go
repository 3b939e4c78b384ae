package sending_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/stomp"
	"github.com/petrel/petrel/template"
)

func TestDelayIsRefusedByAnActiveMQThatWouldIgnoreIt(t *testing.T) {
	schemes := []string{"tcp", "stomp"}
	broker := peer.ActiveMQ(t, schemes...)
	delay := func(t *testing.T, scheme string) error {
		factory, err := jms.NewConnectionFactory(broker.URL(scheme))
		require.NoError(t, err)
		defer factory.Close()
		tmpl, err := template.New(factory, template.ReceiveTimeout(time.Minute))
		require.NoError(t, err)
		queue := jms.Queue("reminders." + scheme)
		_, delayErr := tmpl.Send(t.Context(), queue, "later", template.Delay(time.Hour))
		_, err = tmpl.Send(t.Context(), queue, "now")
		require.NoError(t, err)
		first, err := template.Receive[string](t.Context(), tmpl, queue)
		require.NoError(t, err)
		assert.Equal(t, "now", first)
		return delayErr
	}
	for _, scheme := range schemes {
		t.Run("with a scheduler over "+scheme, func(t *testing.T) { assert.NoError(t, delay(t, scheme)) })
	}

	path := filepath.Join(broker.Dir, "activemq.xml")
	config, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, bytes.Replace(config, []byte(`schedulerSupport="true"`), nil, 1), 0o600))
	broker.Stop()
	broker.Start()
	for _, scheme := range schemes {
		t.Run("without one over "+scheme, func(t *testing.T) {
			err := delay(t, scheme)
			assert.ErrorIs(t, err, jms.ErrUnsupported)
			assert.ErrorContains(t, err, "schedulerSupport")
		})
	}
}
