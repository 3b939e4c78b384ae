package mqtt_test

import (
	"bytes"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/testbroker"
)

func refusal(t *testing.T, b *testbroker.Broker, id string, changes ...change) byte {
	t.Helper()
	c := dial(t, b)
	c.send(connectPacket(id, changes...))
	answer := expect[*packets.ConnackPacket](c)
	require.False(t, answer.SessionPresent)
	require.Nil(t, c.next())
	return answer.ReturnCode
}

func legacy(p *packets.ConnectPacket) { p.ProtocolName, p.ProtocolVersion = "MQIsdp", 3 }

func TestVersionsAndClientIDs(t *testing.T) {
	b := start(t)
	connect(t, b, "old", legacy, persistent).disconnect()
	require.False(t, connect(t, b, "old", legacy, persistent).connack.SessionPresent, "3.1 has no such flag")
	first, second := connect(t, b, ""), connect(t, b, "")
	first.ping()
	second.ping()

	require.EqualValues(t, packets.ErrRefusedBadProtocolVersion, refusal(t, b, "a", func(p *packets.ConnectPacket) { p.ProtocolVersion = 5 }))
	require.EqualValues(t, packets.ErrRefusedIDRejected, refusal(t, b, "", persistent))
	connect(t, b, "", legacy).ping()
	require.EqualValues(t, packets.ErrRefusedIDRejected, refusal(t, b, strings.Repeat("x", 2000)))
}

func TestAMalformedConnectGetsNoAnswer(t *testing.T) {
	c := dial(t, start(t))
	c.send(connectPacket("a", func(p *packets.ConnectPacket) { p.WillRetain = true }))
	require.Nil(t, c.next())
}

func TestConnackComesFirstWhenPacketsArePipelined(t *testing.T) {
	c := dial(t, start(t))
	var all bytes.Buffer
	require.NoError(t, connectPacket("a", persistent).Write(&all))
	require.NoError(t, packets.NewControlPacket(packets.Pingreq).Write(&all))
	c.write(all.Bytes())
	expect[*packets.ConnackPacket](c)
	expect[*packets.PingrespPacket](c)
}

func TestAViolationEndsOnlyItsConnectionAndSendsTheWill(t *testing.T) {
	b := start(t)
	watcher := connect(t, b, "watcher")
	watcher.subscribe("wills", 0)
	var again bytes.Buffer
	require.NoError(t, connectPacket("a").Write(&again))
	for _, data := range []string{
		again.String(),
		"\x30\x05\x00\x03a/#",  // a wildcard
		"\x30\x02\x00\x00",     // no topic
		"\x30\x03\x00\x01\xff", // not UTF-8
		"\x20\x02\x00\x00",     // CONNACK
		"\x30\xff\xff\xff\x7f", // 256 MiB
		"garbage",
	} {
		c := connect(t, b, "a", will("wills", false))
		c.write([]byte(data))
		require.Nil(t, c.next(), "%q", data)
		watcher.receive("gone")
	}
}

func TestWills(t *testing.T) {
	b := start(t)
	watcher := connect(t, b, "watcher")
	watcher.subscribe("wills/+", 1)
	connect(t, b, "polite", will("wills/polite", true)).disconnect()
	watcher.expectNothing()

	connect(t, b, "a", will("wills/plain", false)).socket.Close()
	require.EqualValues(t, 1, watcher.receive("gone").Qos)
	connect(t, b, "b", will("wills/kept", true)).socket.Close()
	watcher.receive("gone")

	late := connect(t, b, "late")
	late.subscribe("wills/+", 0)
	require.Equal(t, "wills/kept", late.receive("gone").TopicName)
	late.expectNothing()
}

func TestSilenceEndsAConnectionAtOneAndAHalfKeepAlives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := start(t)
		watcher := connect(t, b, "watcher")
		watcher.subscribe("wills", 0)
		c := connect(t, b, "a", will("wills", false), func(p *packets.ConnectPacket) { p.Keepalive = 10 })
		time.Sleep(14 * time.Second)
		c.ping()
		pinged := time.Now()
		require.Nil(t, c.next())
		require.InDelta(t, 15, time.Since(pinged).Seconds(), 0.1)
		watcher.receive("gone")
	})
}

func TestTakeOverOfAClientThatHasStoppedReading(t *testing.T) {
	b := start(t)
	watcher := connect(t, b, "watcher")
	watcher.subscribe("wills", 0)
	first := connect(t, b, "device", persistent)
	first.subscribe("big", 1)
	first.disconnect()

	stuck, err := transport.Dial(t.Context(), b.InProcessURL())
	require.NoError(t, err)
	defer stuck.Close()
	require.NoError(t, connectPacket("device", persistent, will("wills", false)).Write(stuck))
	_, err = packets.ReadPacket(stuck)
	require.NoError(t, err)
	body := strings.Repeat("x", 1<<20)
	for range 8 {
		watcher.publish("big", body, 1)
	}

	c := connect(t, b, "device", persistent)
	watcher.receive("gone")
	for range 8 {
		c.receive(body)
	}
}

func TestOfRacingConnectionsOneSurvives(t *testing.T) {
	b := start(t)
	var clients []*client
	var racing sync.WaitGroup
	for range 20 {
		c := dial(t, b)
		clients = append(clients, c)
		racing.Go(func() {
			c.send(connectPacket("same", persistent))
			c.next()
		})
	}
	racing.Wait()
	alive := 0
	for _, c := range clients {
		if packets.NewControlPacket(packets.Pingreq).Write(c.socket) == nil && c.next() != nil {
			alive++
		}
	}
	require.Equal(t, 1, alive)
}

// user may not touch "secret", and only "test" administers "private".
type user string

func (u user) Name() string { return string(u) }

func (u user) May(op broker.Operation, a address.Address) bool {
	return a.Name != "secret" && (op != broker.OperationAdmin || a.Name != "private" || u == "test")
}

func as(name, password string) change {
	return func(p *packets.ConnectPacket) {
		p.UsernameFlag, p.Username, p.PasswordFlag, p.Password = true, name, true, []byte(password)
	}
}

func TestLoginAndPermissions(t *testing.T) {
	b := start(t, testbroker.ClientOptions(jms.Credentials("test", "right")), testbroker.Configure(func(config *broker.Config) {
		config.Authenticate = func(given broker.Credentials) (broker.Identity, error) {
			if given.Password != "right" {
				return nil, errors.New("wrong password")
			}
			return user(given.User), nil
		}
	}))
	ann, bob := as("ann", "right"), as("bob", "right")
	require.EqualValues(t, packets.ErrRefusedBadUsernameOrPassword, refusal(t, b, "a", as("ann", "wrong")))
	require.EqualValues(t, packets.ErrRefusedNotAuthorised, refusal(t, b, "a", ann, will("secret", false)))

	b.Send(jms.Topic("private"), "makes the topic")
	c := connect(t, b, "a", ann, persistent)
	require.EqualValues(t, 0x80, c.subscribe("secret", 1))
	require.EqualValues(t, 1, c.subscribe("private", 1))
	require.EqualValues(t, packets.ErrRefusedIDRejected, refusal(t, b, "a", bob), "another user cannot take over")
	c.send(publishPacket("secret", "", 1))
	require.Nil(t, c.next(), "a refused message is not acknowledged")

	require.EqualValues(t, packets.ErrRefusedNotAuthorised, refusal(t, b, "a", bob, persistent))
	require.EqualValues(t, packets.ErrRefusedNotAuthorised, refusal(t, b, "a", bob))
	require.True(t, connect(t, b, "a", ann, persistent).connack.SessionPresent)
}
