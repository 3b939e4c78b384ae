package protocol_test

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/internal/wire/readbuf"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type adapterFunc func(*protocol.Conn) error

func (f adapterFunc) Serve(conn *protocol.Conn) error { return f(conn) }

// encode writes a posted or confirmed string as it is.
func encode(out *protocol.Output, event *core.Event) error {
	switch text, _ := event.Token.Ref.(string); text {
	case "panic":
		panic("in the encoder")
	default:
		out.Buf = append(out.Buf, '<')
		out.Body([]byte(text))
		out.Buf = append(out.Buf, '>')
		return nil
	}
}

// served is one connection whose adapter logs in and then runs a script.
type served struct {
	client net.Conn
	done   chan struct{}
	log    bytes.Buffer
}

func serve(t *testing.T, script func(*protocol.Conn, *core.Conn) error) *served {
	client, socket := transport.Pipe(&net.TCPAddr{}, &net.TCPAddr{})
	return serveOn(t, client, socket, script)
}

func serveOn(t *testing.T, client, socket net.Conn, script func(*protocol.Conn, *core.Conn) error) *served {
	s := &served{done: make(chan struct{})}
	held, err := memory.New().Acquire(t.Context())
	require.NoError(t, err)
	messaging, err := core.New(core.Config{Store: held, Spill: memory.New()})
	require.NoError(t, err)
	port := &protocol.Port{
		Carrier: transport.VM, Term: &protocol.Term{Core: messaging}, Log: slog.New(slog.NewTextHandler(&s.log, nil)),
		Adapters: map[transport.Protocol]protocol.Adapter{transport.STOMP: adapterFunc(func(conn *protocol.Conn) error {
			session := conn.Open(protocol.Encoder{Event: encode, Anywhere: true})
			_, err := io.ReadFull(conn, make([]byte, len("CONNECT")))
			err = errors.Join(err, session.Login(conn.Login("", "")))
			if err != nil {
				return err
			}
			return script(conn, session)
		})},
	}
	s.client = client
	_, err = io.WriteString(client, "CONNECT")
	require.NoError(t, err)
	go func() {
		defer close(s.done)
		protocol.NewConn(port, socket).Serve()
	}()
	t.Cleanup(func() {
		client.Close()
		<-s.done
		assert.Empty(t, messaging.Connections())
		messaging.Close()
	})
	return s
}

// end reads all that the broker sends, and says how long that took.
func (s *served) end() (string, time.Duration) {
	start := time.Now()
	all, _ := io.ReadAll(s.client)
	<-s.done
	return string(all), time.Since(start)
}

func readForEver(conn *protocol.Conn) error {
	_, err := io.Copy(io.Discard, conn)
	return err
}

func post(session *core.Conn, text string) { session.Post(core.Token{Ref: text}) }

func TestFramesAndDueReceiptsAreSentBeforeClosing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		large := strings.Repeat("x", 1<<20)
		s := serve(t, func(conn *protocol.Conn, session *core.Conn) error {
			conn.Send([]byte("hello"))
			post(session, large)
			post(session, "small")
			m := &message.Message{ID: session.NewMessageID(), Destination: address.Queue("q"), Persistent: true}
			session.Send(core.Send{Message: m, Token: core.Token{Ref: "stored"}})
			return errors.New("a bad frame")
		})
		sent, took := s.end()
		assert.Equal(t, "hello<L><small><stored>", strings.Replace(sent, large, "L", 1))
		assert.Zero(t, took)
		assert.Contains(t, s.log.String(), "a bad frame")
	})
}

func TestAClientThatNeverLogsInIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serve(t, func(conn *protocol.Conn, _ *core.Conn) error { return readForEver(conn) })
		_, took := s.end()
		assert.Equal(t, protocol.DefaultHandshakeTimeout, took)
		assert.Contains(t, s.log.String(), "did not log in")
	})
}

func TestHeartbeatsAreIndependent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serve(t, func(conn *protocol.Conn, _ *core.Conn) error {
			conn.Established(protocol.Heartbeats{Silence: 55 * time.Second, Interval: 10 * time.Second, Frame: []byte(".")})
			return readForEver(conn)
		})
		time.Sleep(50 * time.Second)
		_, err := io.WriteString(s.client, "still here")
		require.NoError(t, err)
		sent, took := s.end()
		assert.Equal(t, strings.Repeat(".", 10), sent)
		assert.Equal(t, 55*time.Second, took)
		assert.Contains(t, s.log.String(), "sent nothing")
	})
}

func TestAReaderThatIsHeldBackIsNotSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serve(t, func(conn *protocol.Conn, _ *core.Conn) error {
			conn.Established(protocol.Heartbeats{Silence: time.Minute})
			time.Sleep(time.Hour)
			return readForEver(conn)
		})
		_, took := s.end()
		assert.Equal(t, time.Hour+time.Minute, took)
	})
}

func TestAClientThatAsksWithoutReadingIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serve(t, func(conn *protocol.Conn, session *core.Conn) error {
			conn.Established(protocol.Heartbeats{})
			post(session, strings.Repeat("x", 1<<20))
			synctest.Wait()
			for range 40_000 { // the core stops this reader part of the way
				session.Confirm(core.Token{Ref: "receipt"})
			}
			return readForEver(conn)
		})
		start := time.Now()
		<-s.done
		assert.InEpsilon(t, protocol.DefaultWriteTimeout, time.Since(start), 0.2)
		assert.Contains(t, s.log.String(), "has not read")
	})
}

func TestAPanicEndsOnlyItsConnection(t *testing.T) {
	for want, script := range map[string]func(*protocol.Conn, *core.Conn) error{
		"in the reader": func(*protocol.Conn, *core.Conn) error { panic("in the reader") },
		"in the encoder": func(conn *protocol.Conn, session *core.Conn) error {
			post(session, "panic")
			return readForEver(conn)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := serve(t, script)
			_, took := s.end()
			assert.Zero(t, took)
			assert.Contains(t, s.log.String(), want)
		})
	}
}

func TestInputThatAClientLeftBehindIsStillRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var last string
		s := serve(t, func(conn *protocol.Conn, session *core.Conn) (err error) {
			time.Sleep(time.Second)
			post(session, "to a closed socket")
			time.Sleep(time.Second)
			last, err = bufio.NewReader(conn).ReadString('\n')
			return err
		})
		_, err := io.WriteString(s.client, "a last send\n")
		require.NoError(t, err)
		s.client.Close()
		<-s.done
		assert.Equal(t, "a last send\n", last)
	})
}

func TestAQuietConnectionGivesUpALargeBuffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var errs [2]error
		s := serve(t, func(conn *protocol.Conn, _ *core.Conn) error {
			_, errs[0] = conn.Input().Read(make([]byte, 64<<10))
			_, errs[1] = conn.Input().Read(make([]byte, 512))
			return nil
		})
		time.Sleep(20 * time.Second)
		s.client.Close()
		<-s.done
		assert.Equal(t, [2]error{readbuf.ErrIdle, io.EOF}, errs)
	})
}

func TestFewClientsThatStopReadingKeepALargeBuffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const clients = 100
		held, err := memory.New().Acquire(t.Context())
		require.NoError(t, err)
		messaging, err := core.New(core.Config{Store: held, Spill: memory.New()})
		require.NoError(t, err)
		defer messaging.Close()
		buffers, frame := make(chan *atomic.Int64, clients), strings.Repeat("x", 1000)
		flood := adapterFunc(func(conn *protocol.Conn) error {
			buffered, posted := new(atomic.Int64), make(chan struct{})
			buffers <- buffered
			session := conn.Open(protocol.Encoder{Event: func(out *protocol.Output, event *core.Event) error {
				<-posted
				defer func() { buffered.Store(int64(len(out.Buf))) }()
				return encode(out, event)
			}})
			for range 2000 {
				post(session, frame)
			}
			close(posted)
			return readForEver(conn)
		})
		port := &protocol.Port{
			Carrier: transport.VM, Term: &protocol.Term{Core: messaging}, Log: slog.New(slog.DiscardHandler),
			Adapters: map[transport.Protocol]protocol.Adapter{transport.STOMP: flood},
		}
		var serving sync.WaitGroup
		defer serving.Wait()
		for range clients {
			client, socket := transport.Pipe(&net.TCPAddr{}, &net.TCPAddr{})
			defer client.Close()
			_, err = io.WriteString(client, "CONNECT")
			require.NoError(t, err)
			serving.Go(protocol.NewConn(port, socket).Serve)
			synctest.Wait()
		}
		large := 0
		for range clients {
			if (<-buffers).Load() > 32<<10 {
				large++
			}
		}
		require.Positive(t, large)
		require.LessOrEqual(t, large, 32)
	})
}
