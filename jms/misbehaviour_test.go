package jms_test

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/internal/wire/primitive"
	"github.com/petrel/petrel/jms"
)

// inBubble runs a test on fake time, where a hang fails at once.
func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func TestAWrongPortIsNamed(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := listener.Addr().String()
	go func() {
		conn, err := listener.Accept()
		if err == nil {
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn)
		}
	}()
	_, err = newFactory(t, "failover:(tcp://"+address+")").Connect(t.Context())
	require.ErrorIs(t, err, jms.ErrProtocol)
	assert.ErrorContains(t, err, "HTTP")
	assert.False(t, jms.Retryable(err))

	require.NoError(t, listener.Close())
	_, err = newFactory(t, "tcp://"+address).Connect(t.Context())
	require.ErrorIs(t, err, jms.ErrUnreachable)
	assert.ErrorContains(t, err, address)
	assert.True(t, jms.Retryable(err))
}

func TestHeartBeats(t *testing.T) {
	const options = "?wireFormat.maxInactivityDuration=1000&wireFormat.maxInactivityDurationInitalDelay=0"
	inBubble(t, "come at half the period, and a late one is forgiven", func(t *testing.T) {
		var last, longest atomic.Int64
		last.Store(time.Now().UnixMilli())
		b := startScripted(t, func(*scriptedSocket, wire.Command) bool {
			now := time.Now().UnixMilli()
			longest.Store(max(longest.Load(), now-last.Swap(now)))
			return false
		})
		conn := open(t, newFactory(t, b.url+options), jms.AutoAcknowledge).Connection()
		socket := <-b.sockets
		for range 20 {
			time.Sleep(1200 * time.Millisecond)
			socket.send(&wire.KeepAliveInfo{})
		}
		assert.Equal(t, jms.Connected, conn.State())
		assert.LessOrEqual(t, longest.Load(), int64(500))
	})
	inBubble(t, "a silent broker is given up on, however much is written to it", func(t *testing.T) {
		session := open(t, newFactory(t, startScripted(t, nil).url+options), jms.AutoAcknowledge)
		producer := must(session.NewProducer(t.Context(), orders, jms.Persistent(false)))
		start := time.Now()
		var err error
		for ; err == nil; time.Sleep(10 * time.Millisecond) {
			_, err = producer.Send(t.Context(), jms.NewTextMessage("x"))
		}
		assert.ErrorIs(t, err, jms.ErrConnectionLost)
		assert.ErrorContains(t, err, "maxInactivityDuration")
		assert.Less(t, time.Since(start), 2*time.Second)
	})
}

func TestAMisbehavingBroker(t *testing.T) {
	subscribe := func(t *testing.T, url string, opts ...jms.Option) (*jms.Consumer, *scriptedSocket, wire.ConsumerID) {
		b := startScripted(t, nil)
		session := open(t, newFactory(t, b.url+url, opts...), jms.IndividualAcknowledge)
		consumer := must(session.NewConsumer(t.Context(), orders, jms.Prefetch(10)))
		socket := <-b.sockets
		return consumer, socket, next[*wire.ConsumerInfo](socket).ConsumerID
	}
	inBubble(t, "garbage ends the connection", func(t *testing.T) {
		consumer, socket, _ := subscribe(t, "")
		must(socket.Write([]byte{0, 0, 0, 3, 0xee, 0xee, 0xee}))
		_, err := consumer.Receive(t.Context())
		assert.ErrorIs(t, err, jms.ErrProtocol)
	})
	inBubble(t, "so does an oversized frame", func(t *testing.T) {
		consumer, socket, _ := subscribe(t, "?wireFormat.maxFrameSize=4096")
		must(socket.Write([]byte{0x7f, 0, 0, 0, 21, 0, 0, 0}))
		_, err := consumer.Receive(t.Context())
		assert.ErrorIs(t, err, jms.ErrTooLarge)
		assert.ErrorContains(t, err, "maxFrameSize")
	})
	inBubble(t, "so does a flood past the prefetch", func(t *testing.T) {
		failed := make(chan error, 1)
		_, socket, id := subscribe(t, "", jms.OnError(func(err error) { failed <- err }))
		for n := range int64(70_000) {
			socket.dispatch(id, n, wire.Message{Kind: wire.CodePlainMessage})
		}
		assert.ErrorContains(t, <-failed, "prefetch")
	})
	inBubble(t, "commands that answer nothing are ignored", func(t *testing.T) {
		consumer, socket, id := subscribe(t, "")
		for _, cmd := range []wire.Command{
			&wire.Response{CorrelationID: 1}, &wire.ExceptionResponse{CorrelationID: 999}, &wire.ProducerAck{Size: -5},
			&wire.MessageDispatch{ConsumerID: id}, &wire.ConsumerControl{ConsumerID: id, Prefetch: -1}, &wire.ConsumerControl{Close: true},
			&wire.ConnectionControl{ReconnectTo: "vm://elsewhere"}, &wire.ConnectionError{}, &wire.SessionInfo{}, &wire.ShutdownInfo{},
		} {
			socket.send(cmd)
		}
		socket.dispatch(wire.ConsumerID{Value: 77}, 1, wire.Message{})
		socket.dispatch(id, 2, wire.Message{Kind: wire.CodeBytesMessage, Content: []byte("mine"), Priority: 100})
		m := must(consumer.Receive(t.Context()))
		assert.Equal(t, "mine", must(m.Body.Text()))
		assert.Equal(t, 9, m.Priority)
	})
	inBubble(t, "an unreadable message is delivered, so that it can be dead-lettered", func(t *testing.T) {
		consumer, socket, id := subscribe(t, "")
		bomb := primitive.CompressBytes(nil)
		bomb[0] = 0x7f
		for n, m := range []wire.Message{
			{Kind: wire.CodeTextMessage, Content: []byte{0, 0, 0, 9, 'x'}},
			{Kind: wire.CodeTextMessage, Content: []byte("not zlib"), Compressed: true},
			{Kind: wire.CodeBytesMessage, Content: bomb, Compressed: true},
			{Kind: wire.CodeBytesMessage, Properties: []byte{0x7f, 0xff, 0xff, 0xff}},
			{Kind: wire.CodeBlobMessage},
		} {
			socket.dispatch(id, int64(n), m)
			got := must(consumer.Receive(t.Context()))
			_, err := got.Body.Bytes()
			require.ErrorIs(t, err, jms.ErrInvalidMessage)
			require.NoError(t, got.DeadLetter(err))
			ack := next[*wire.MessageAck](socket)
			assert.Equal(t, wire.AckPoison, ack.AckType)
			assert.Contains(t, ack.PoisonCause.Message, "unreadable")
		}
	})
	inBubble(t, "an evicted consumer says so", func(t *testing.T) {
		consumer, socket, id := subscribe(t, "")
		socket.send(&wire.ConsumerControl{ConsumerID: id, Close: true})
		_, err := consumer.Receive(t.Context())
		assert.ErrorContains(t, err, "the broker ended the consumer of queue://orders")
	})
	inBubble(t, "or is restored, if the connection recovers by itself", func(t *testing.T) {
		consumer, socket, id := subscribe(t, "", jms.Reconnect(true))
		socket.send(&wire.ConsumerControl{ConsumerID: id, Close: true})
		assert.Equal(t, id, next[*wire.RemoveInfo](socket).ObjectID)
		socket.dispatch(next[*wire.ConsumerInfo](socket).ConsumerID, 1, wire.Message{})
		assert.Equal(t, "1", must(must(consumer.Receive(t.Context())).Body.Text()))
	})
	inBubble(t, "a policy may turn a consumer to pulling", func(t *testing.T) {
		consumer, socket, id := subscribe(t, "")
		go func() {
			socket.send(&wire.ConsumerControl{ConsumerID: id, Prefetch: 0})
			socket.dispatch(next[*wire.MessagePull](socket).ConsumerID, 1, wire.Message{})
		}()
		must(consumer.Receive(t.Context()))
		assert.Zero(t, consumer.Prefetch())
	})
	inBubble(t, "one that stops answering cannot hold any call past its context", func(t *testing.T) {
		var deaf atomic.Bool
		b := startScripted(t, func(*scriptedSocket, wire.Command) bool { return deaf.Load() })
		session := open(t, newFactory(t, b.url+"?useInactivityMonitor=false"), jms.Transacted, jms.ClientID("billing"))
		conn := session.Connection()
		producer := must(session.NewProducer(t.Context(), orders, jms.AlwaysSyncSend(true)))
		puller := must(session.NewConsumer(t.Context(), orders, jms.Prefetch(0)))
		deaf.Store(true)
		defer deaf.Store(false)
		for i, call := range []func(context.Context) error{
			func(ctx context.Context) error { _, err := producer.Send(ctx, &jms.Message{}); return err },
			session.Commit,
			func(ctx context.Context) error { _, err := session.NewConsumer(ctx, orders); return err },
			func(ctx context.Context) error { _, err := session.NewProducer(ctx, orders); return err },
			func(ctx context.Context) error { _, err := puller.TryReceive(ctx); return err },
			func(ctx context.Context) error { _, err := puller.Receive(ctx); return err },
			func(ctx context.Context) error { _, err := conn.NewTemporaryQueue(ctx); return err },
			func(ctx context.Context) error { return conn.Unsubscribe(ctx, "audit") },
			conn.Ping,
		} {
			start := time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			assert.ErrorIs(t, call(ctx), context.DeadlineExceeded, "call %d", i)
			assert.Equal(t, time.Second, time.Since(start), "call %d", i)
			cancel()
		}
	})
	inBubble(t, "one that stops reading cannot hang a send or Close", func(t *testing.T) {
		resume := make(chan struct{})
		defer close(resume)
		b := startScripted(t, func(_ *scriptedSocket, cmd wire.Command) bool {
			if _, ok := cmd.(*wire.Message); ok {
				<-resume
			}
			return false
		})
		session := open(t, newFactory(t, b.url+"?jms.closeTimeout=2000&useInactivityMonitor=false"), jms.AutoAcknowledge)
		producer := must(session.NewProducer(t.Context(), orders, jms.Persistent(false)))
		stopped := make(chan error)
		go func() {
			var err error
			for err == nil {
				_, err = producer.Send(t.Context(), jms.NewBytesMessage(make([]byte, 64<<10)))
			}
			stopped <- err
		}()
		synctest.Wait()
		assert.Less(t, session.Connection().Stats().Sent, uint64(100), "buffers are bounded")
		start := time.Now()
		assert.ErrorIs(t, session.Connection().Close(), context.DeadlineExceeded)
		assert.Equal(t, 2*time.Second, time.Since(start))
		assert.ErrorIs(t, <-stopped, jms.ErrClosed)
	})
}

func TestLogin(t *testing.T) {
	refuseUnless := func(password *atomic.Value) script {
		return func(s *scriptedSocket, cmd wire.Command) bool {
			login, ok := cmd.(*wire.ConnectionInfo)
			if !ok || login.Password == password.Load() {
				return false
			}
			s.send(&wire.ExceptionResponse{CorrelationID: login.CommandID, Exception: &wire.Throwable{Class: "java.lang.SecurityException", Message: "no"}})
			return true
		}
	}
	inBubble(t, "a refusal is never retried", func(t *testing.T) {
		var password atomic.Value
		password.Store("first")
		b := startScripted(t, refuseUnless(&password))
		factory := newFactory(t, "failover:("+b.url+")", jms.Credentials("app", "first"))
		conn := must(factory.Connect(t.Context()))
		password.Store("second")
		(<-b.sockets).Close()
		<-conn.Done()
		assert.ErrorIs(t, conn.Err(), jms.ErrLoginRefused)
		_, err := factory.Connect(t.Context())
		assert.ErrorIs(t, err, jms.ErrLoginRefused)
		assert.Len(t, b.sockets, 2)
	})
	inBubble(t, "credentials are fetched for each attempt", func(t *testing.T) {
		b := startScripted(t, nil)
		passwords := []string{"first", "", "second"}
		conn := must(newFactory(t, "failover:("+b.url+")").Connect(t.Context(), jms.CredentialsFunc(func(context.Context) (user, password string, err error) {
			password, passwords = passwords[0], passwords[1:]
			if password == "" {
				err = errors.New("the vault is sealed")
			}
			return "app", password, err
		})))
		socket := <-b.sockets
		first := next[*wire.ConnectionInfo](socket)
		socket.Close()
		second := next[*wire.ConnectionInfo](<-b.sockets)
		assert.Equal(t, []any{"first", true, false}, []any{first.Password, first.FaultTolerant, first.FailoverReconnect})
		assert.Equal(t, []any{"second", true, first.ConnectionID}, []any{second.Password, second.FailoverReconnect, second.ConnectionID})
		assert.NoError(t, conn.Close())
	})
}

func TestReconnection(t *testing.T) {
	inBubble(t, "backs off with jitter, even from a broker that accepts and then hangs up", func(t *testing.T) {
		b := startScripted(t, nil)
		must(newFactory(t, "failover:("+b.url+")?initialReconnectDelay=100&maxReconnectDelay=800").Connect(t.Context()))
		socket, jittered := <-b.sockets, false
		for _, full := range []time.Duration{100, 200, 400, 800, 800, 800} {
			synctest.Wait()
			start := time.Now()
			socket.Close()
			socket = <-b.sockets
			full *= time.Millisecond
			assert.InDelta(t, float64(full)*0.875, float64(time.Since(start)), float64(full)*0.125)
			jittered = jittered || time.Since(start) != full
		}
		assert.True(t, jittered)
	})
	inBubble(t, "uses the addresses that a broker gives, unless told not to", func(t *testing.T) {
		home, other := startScripted(t, nil), startScripted(t, nil)
		must(newFactory(t, "failover:("+home.url+")?reconnectSupported=false").Connect(t.Context()))
		(<-home.sockets).send(&wire.ConnectionControl{ReconnectTo: other.url})
		time.Sleep(time.Second)
		assert.Empty(t, other.sockets)

		must(newFactory(t, "failover:("+home.url+")").Connect(t.Context()))
		(<-home.sockets).send(&wire.ConnectionControl{ReconnectTo: other.url})
		assert.True(t, next[*wire.ConnectionInfo](<-other.sockets).FailoverReconnect)
	})
	inBubble(t, "keeps trying a consumer that is refused, without holding up the connection", func(t *testing.T) {
		var subscriptions atomic.Int32
		b := startScripted(t, func(s *scriptedSocket, cmd wire.Command) bool {
			info, ok := cmd.(*wire.ConsumerInfo)
			if !ok {
				return false
			}
			switch subscriptions.Add(1) {
			case 2, 3:
				s.send(&wire.ExceptionResponse{CorrelationID: info.CommandID, Exception: &wire.Throwable{Message: "in use"}})
				return true
			case 4:
				s.dispatch(info.ConsumerID, 1, wire.Message{})
			}
			return false
		})
		session := open(t, newFactory(t, "failover:("+b.url+")"), jms.AutoAcknowledge)
		consumer := must(session.NewConsumer(t.Context(), orders))
		(<-b.sockets).Close()
		must(consumer.Receive(t.Context()))
		assert.Equal(t, uint64(1), session.Connection().Stats().Reconnects)
	})
	inBubble(t, "a commit that is given up on leaves the broker to say what was consumed", func(t *testing.T) {
		b := startScripted(t, func(_ *scriptedSocket, cmd wire.Command) bool {
			_, ignored := cmd.(*wire.TransactionInfo)
			return ignored
		})
		session := open(t, newFactory(t, b.url), jms.Transacted)
		consumer := must(session.NewConsumer(t.Context(), orders))
		socket := <-b.sockets
		socket.dispatch(next[*wire.ConsumerInfo](socket).ConsumerID, 1, wire.Message{})
		must(consumer.Receive(t.Context()))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, session.Commit(ctx), jms.ErrOutcomeUnknown)
		socket.dispatch(next[*wire.ConsumerInfo](socket).ConsumerID, 2, wire.Message{})
		assert.Equal(t, "2", must(must(consumer.Receive(t.Context())).Body.Text()))
	})
}
