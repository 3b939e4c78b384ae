package stomp_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/internal/transport"
	wire "github.com/petrel/petrel/internal/wire/stomp"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/testbroker"
)

func TestTheHighestCommonVersionIsChosen(t *testing.T) {
	b := start(t)
	for offer, want := range map[string]string{"host:h": "1.0", "accept-version:1.0,1.1,2.0": "1.1", "accept-version:1.2,1.1": "1.2"} {
		for _, command := range []string{"CONNECT", "STOMP"} {
			c := dial(t, b.InProcessURL())
			c.send(command, "", offer)
			require.Equal(t, want, c.expect(wire.Connected).Get("version"))
		}
	}
	c := dial(t, b.InProcessURL())
	c.send("CONNECT", "", "accept-version:2.0")
	require.Equal(t, "1.0,1.1,1.2", c.dropped("supported versions").Get("version"))
}

func TestAFaultyFrameGetsAnErrorAndOnlyAnUnreadableOneEndsItsConnection(t *testing.T) {
	b := start(t)
	bystander := connect(t, b)
	for frame, words := range map[string]string{
		"SEND\n\n":                                             "destination",
		"SEND\ndestination:/queue/\n\n":                        "no name",
		"SEND\ndestination:/queue/a.*\n\n":                     "wildcard",
		"SEND\ndestination:/remote-temp-queue/x\n\n":           "does not exist",
		"SEND\ndestination:q\npersistent:yes\n\n":              "true or false",
		"SEND\ndestination:q\nexpires:soon\n\n":                "whole number",
		"SEND\ndestination:q\namq-msg-type:map\n\n":            "text or bytes",
		"SEND\ndestination:q\ntransaction:none\n\n":            "no such transaction",
		"SEND\ncontent-length:999999999999\n\n":                "too large",
		"SUBSCRIBE\ndestination:q\n\n":                         `"id"`,
		"SUBSCRIBE\nid:1\ndestination:q\nack:no\n\n":           "client-individual",
		"SUBSCRIBE\nid:1\ndestination:q\nselector:(\n\n":       "selector",
		"UNSUBSCRIBE\nid:9\n\n":                                "no subscription",
		"ACK\n\n":                                              `"id"`,
		"ACK\nid:nonsense\n\n":                                 "not an id",
		"BEGIN\ntransaction:t\n\n\x00BEGIN\ntransaction:t\n\n": "already begun",
		"COMMIT\n\n":                   `"transaction"`,
		"ABORT\ntransaction:t\n\n":     "no such transaction",
		"CONNECT\n\n":                  "cannot send",
		"\x01\x02garbage that goes on": "malformed",
	} {
		c := connect(t, b)
		_, err := io.WriteString(c.socket, frame+"\x00")
		require.NoError(t, err)
		if words == "too large" || words == "cannot send" || words == "malformed" {
			c.dropped(words)
		} else {
			c.refused(words)
			c.expectNothing(b)
		}
	}
	bystander.expectNothing(b)
}

func TestAnErrorFollowsEarlierReceiptsAndNamesItsOwn(t *testing.T) {
	c := connect(t, start(t))
	c.send("SEND", "", "destination:q", "persistent:true", "receipt:1")
	c.send("SEND", "", "receipt:2")
	require.Equal(t, "1", c.expect(wire.Receipt).Get("receipt-id"))
	require.Equal(t, "2", c.refused("destination").Get("receipt-id"))
}

func TestARefusalSaysItsSort(t *testing.T) {
	c := connect(t, start(t))
	c.send("SUBSCRIBE", "", "id:1", "destination:q", "selector:(", "receipt:1")
	require.Equal(t, "selector", c.expect(wire.Error).Get("petrel.refusal"))
	c.do("SEND", "", "destination:q")
}

func TestAnEndlessFrameIsCutAtTheConnectorsLimit(t *testing.T) {
	const url = "stomp+vm://endless"
	start(t, testbroker.Configure(func(config *broker.Config) {
		config.Connectors = append(config.Connectors, broker.Connector{URI: url + "?wireFormat.maxFrameSize=100000"})
	}))
	for _, opening := range []string{"CONNECT\nk:", "CONNECT\n\n\x00SEND\ndestination:q\n\n"} {
		c := dial(t, url)
		go func() {
			for text := opening; ; text = strings.Repeat("x", 4096) {
				if _, err := io.WriteString(c.socket, text); err != nil {
					return
				}
			}
		}()
		if strings.Contains(opening, "SEND") {
			c.expect(wire.Connected)
		}
		c.dropped("too large")
	}
}

func TestASubscriberThatStopsReadingHoldsNobodyUp(t *testing.T) {
	b := start(t)
	deaf, err := transport.Dial(t.Context(), b.InProcessURL())
	require.NoError(t, err)
	defer deaf.Close()
	_, err = io.WriteString(deaf, "CONNECT\n\n\x00SUBSCRIBE\ndestination:/topic/t\nreceipt:1\n\n\x00")
	require.NoError(t, err)
	for reader, i := wire.NewReader(deaf, 4096), 0; i < 2; i++ {
		_, err = reader.Read()
		require.NoError(t, err)
	}
	c, body := connect(t, b), strings.Repeat("x", 64<<10)
	c.do("SUBSCRIBE", "", "id:1", "destination:/topic/t")
	for range 200 {
		c.send("SEND", body, "destination:/topic/t")
		c.receive(body)
	}
}

func TestHeartBeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := start(t)
		socket, err := transport.Dial(t.Context(), b.InProcessURL())
		require.NoError(t, err)
		defer socket.Close()
		_, err = io.WriteString(socket, "CONNECT\naccept-version:1.2\nheart-beat:4000,1000\n\n\x00")
		require.NoError(t, err)
		answer, err := wire.NewReader(socket, 4096).Read()
		require.NoError(t, err)
		require.Equal(t, "1000,4000", answer.Get("heart-beat"))

		// A beat that is half an interval late is forgiven.
		began, last := time.Now(), time.Now()
		time.AfterFunc(6*time.Second, func() { _, _ = io.WriteString(socket, "\n") })
		for beat := make([]byte, 1); ; last = time.Now() {
			if _, err := socket.Read(beat); err != nil {
				break
			}
			require.Equal(t, "\n", string(beat))
			require.Less(t, time.Since(last), time.Second)
		}
		require.InDelta(t, 6+2*4, time.Since(began).Seconds(), 0.1)
	})
}

// reader may do anything but write to the queue "secret".
type reader string

func (r reader) Name() string { return string(r) }

func (reader) May(op broker.Operation, a address.Address) bool {
	return op != broker.OperationWrite || a.Name != "secret"
}

func TestLoginAndPermissions(t *testing.T) {
	b := start(t, testbroker.ClientOptions(jms.Credentials("test", `a:b\c`)), testbroker.Configure(func(config *broker.Config) {
		config.Authenticate = func(given broker.Credentials) (broker.Identity, error) {
			if given.Password != `a:b\c` {
				return nil, errors.New("wrong password")
			}
			return reader(given.User), nil
		}
	}))
	c := dial(t, b.InProcessURL())
	c.send("CONNECT", "", "accept-version:1.2", "login:ann", "passcode:hunter2")
	require.Equal(t, "login refused: wrong password", c.dropped("login").Get("message"))

	connect(t, b, "login:ann", `passcode:a\cb\\c`) // escaped, as ActiveMQ expects it

	// The COMMIT is on its way before the refusal is known.
	c = connect(t, b, "login:ann", `passcode:a:b\c`)
	_, err := io.WriteString(c.socket, "BEGIN\ntransaction:t\n\n\x00SEND\ndestination:open\ntransaction:t\n\n\x00"+
		"SEND\ndestination:secret\ntransaction:t\n\n\x00COMMIT\ntransaction:t\n\n\x00")
	require.NoError(t, err)
	c.refused("not authorized")
	b.Settle()
	require.Empty(t, b.Peek(jms.Queue("open")))
}

func TestAClientIDHasOneConnection(t *testing.T) {
	b := start(t)
	connect(t, b, "client-id:one")
	c := dial(t, b.InProcessURL())
	c.send("CONNECT", "", "client-id:one")
	c.dropped("already connected")
}

func TestDisconnectIsConfirmedAndAbortsTransactions(t *testing.T) {
	b := start(t)
	c := connect(t, b)
	c.send("SEND", "kept", "destination:q")
	c.send("BEGIN", "", "transaction:t")
	c.send("SEND", "dropped", "destination:q", "transaction:t")
	c.do("DISCONNECT", "")
	require.Nil(t, c.next())
	require.Equal(t, []string{"kept"}, testbroker.Peek[string](b, jms.Queue("q")))
}

func TestConnectorOptions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const url = "stomp+vm://options"
		start(t, testbroker.Configure(func(config *broker.Config) {
			const options = "?transport.defaultHeartBeat=2000,0&transport.hbGracePeriodMultiplier=1.5&wireFormat.maxDataLength=3"
			config.Connectors = append(config.Connectors, broker.Connector{URI: url + options})
		}))
		silent, wordy, began := dial(t, url), dial(t, url), time.Now()
		for _, c := range []*client{silent, wordy} {
			c.send("CONNECT", "")
			c.expect(wire.Connected)
		}
		wordy.send("SEND", "four", "destination:q")
		wordy.refused("maxDataLength")
		require.Nil(t, silent.next())
		require.InDelta(t, 3, time.Since(began).Seconds(), 0.1)
	})
}
