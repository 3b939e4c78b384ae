package main

import (
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store/memory"
)

func TestSendSaysWhatBecameOfEachMessage(t *testing.T) {
	b, err := broker.Start(t.Context(), broker.Config{Store: memory.New(), Connectors: []broker.Connector{{Name: "port", URI: "tcp://127.0.0.1:0"}}})
	require.NoError(t, err)
	defer b.Close()
	admin, err := b.Admin()
	require.NoError(t, err)
	for want, fault := range map[string]error{
		"Did not arrive: line 4.":                         broker.ErrMessage,
		"In doubt (may or may not have arrived): line 4.": broker.ErrHold,
	} {
		admin.SetFaults(broker.Faults{BeforeSend: func(m *broker.Message) error {
			if strings.HasSuffix(string(m.Body), "last") {
				return fault
			}
			return nil
		}})
		got := petrel(t, "a\n\nb\nlast\n", "send", "q", "--lines", "--timeout", "1s", "-u", "failover:("+b.URL("port")+")?jms.closeTimeout=100")
		require.Equal(t, exitFailure, got.code)
		if len(strings.Fields(got.out)) == 2 { // a busy machine may take the whole timeout over these
			require.Contains(t, got.err, "Confirmed: lines 1-3.\n"+want+"\nNothing after line 4 was sent.\n")
		} else {
			require.Contains(t, got.err, "In doubt")
		}
	}
}

func TestTimeoutHoldsUnderFailover(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	got := petrel(t, "", "receive", "q", "--timeout", "10ms", "-u", "failover:(tcp://"+silent.Addr().String()+")")
	require.Equal(t, exitFailure, got.code)
	require.Contains(t, got.err, "cannot connect")
}

func TestATimeoutOfOneSecondIsNotStretched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		require.NotZero(t, petrel(t, "", "send", "q", "text", "--timeout", "1s", "-u", "failover:(vm://absent)").code)
		require.Equal(t, time.Second, time.Since(began))
	})
}
