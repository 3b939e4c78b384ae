package disks

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

const (
	diskSize    = 256 << 20
	messageSize = 512 << 10
	patience    = time.Minute
)

var orders = jms.Queue("orders")

type server struct {
	*peer.Broker
	console string
}

func (s server) hasParkedASend(t *testing.T) bool { return s.reports(t, "parked_sends 1") }

// reports says whether a line of the broker's metrics ends with the text.
func (s server) reports(t *testing.T, text string) bool {
	answer, err := http.Get("http://" + s.console + "/metrics")
	require.NoError(t, err)
	defer answer.Body.Close()
	metrics, err := io.ReadAll(answer.Body)
	require.NoError(t, err)
	return strings.Contains(string(metrics), text+"\n")
}

// onSmallDisk starts a broker whose data directory is a file system of its own.
func onSmallDisk(t *testing.T, flags ...string) server {
	t.Parallel() // two of these wait for the periodic clean-up
	console := peer.Address(peer.FreePort(t))
	broker := peer.PetrelWith(t, append(flags, "--console", console))
	broker.Kill()
	if err := unix.Mount("tmpfs", broker.Dir, "tmpfs", 0, fmt.Sprint("size=", diskSize)); err != nil {
		peer.Missing(t, "cannot mount a tmpfs: %v", err)
	}
	t.Cleanup(func() {
		broker.Kill()
		require.NoError(t, unix.Unmount(broker.Dir, unix.MNT_DETACH))
	})
	broker.Start()
	return server{broker, console}
}

// A sender numbers its messages. Its connection never reconnects, so it also shows that the broker stayed up.
type sender struct {
	*jms.Producer
	t      *testing.T
	broker server
	sent   int
}

func newSender(t *testing.T, broker server, options ...jms.ProducerOption) *sender {
	session := peer.Session(t, broker.URL("tcp")+"?jms.alwaysSyncSend=true", jms.AutoAcknowledge)
	return &sender{Producer: peer.Producer(t, session, orders, options...), t: t, broker: broker}
}

func (s *sender) start() <-chan error {
	body := make([]byte, messageSize)
	binary.BigEndian.PutUint32(body, uint32(s.sent))
	s.sent++
	answer := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(s.t.Context(), 2*patience)
		defer cancel()
		_, err := s.Send(ctx, jms.NewBytesMessage(body))
		answer <- err
	}()
	return answer
}

func (s *sender) send(n int) {
	for range n {
		require.NoError(s.t, <-s.start())
	}
}

// fill sends until a send is parked, and returns its answer to come.
func (s *sender) fill() <-chan error {
	for {
		require.Less(s.t, s.sent, 3*diskSize/messageSize, "the disk never filled")
		answer := s.start()
		for answered := false; !answered; {
			select {
			case err := <-answer:
				require.NoError(s.t, err)
				answered = true
			case <-time.After(300 * time.Millisecond):
				if s.broker.hasParkedASend(s.t) {
					s.broker.AwaitOutput("producers must wait")
					return answer
				}
			}
		}
	}
}

func numberOf(t *testing.T, m *jms.Message) int {
	body, err := m.Body.Bytes()
	require.NoError(t, err)
	return int(binary.BigEndian.Uint32(body))
}

func newConsumer(t *testing.T, broker server, from jms.Destination) *jms.Consumer {
	return peer.Consumer(t, peer.Session(t, broker.URL("tcp"), jms.AutoAcknowledge), from, jms.Prefetch(20))
}

func requireNumbers(t *testing.T, consumer *jms.Consumer, from, to int) {
	for want := from; want < to; want++ {
		require.Equal(t, want, numberOf(t, peer.Receive(t, consumer)))
	}
}

func onEachStore(t *testing.T, test func(*testing.T, jms.ProducerOption)) {
	t.Run("journal", func(t *testing.T) { test(t, jms.Persistent(true)) })
	t.Run("spill", func(t *testing.T) { test(t, jms.Persistent(false)) })
}

func TestAFullDiskParksSendsUntilConsumersHaveDrainedIt(t *testing.T) {
	onEachStore(t, func(t *testing.T, mode jms.ProducerOption) {
		broker := onSmallDisk(t)
		s := newSender(t, broker, mode)
		for range 2 {
			// The space of the last round comes back in the background.
			require.Eventually(t, func() bool { return broker.DiskUsage() < diskSize/2 }, patience, 50*time.Millisecond)
			first := s.sent
			parked := s.fill()
			require.Greater(t, (s.sent-first)*messageSize, diskSize/8, "the disk was far from full")
			consumer := newConsumer(t, broker, orders)
			requireNumbers(t, consumer, first, s.sent)
			require.NoError(t, <-parked)
			require.NoError(t, consumer.Close())
		}
	})
}

func TestAFullDiskRefusesSendsIfAskedTo(t *testing.T) {
	onEachStore(t, func(t *testing.T, mode jms.ProducerOption) {
		broker := onSmallDisk(t, peer.Configured(t, `<systemUsage><systemUsage sendFailIfNoSpace="true"/></systemUsage>`)...)
		s := newSender(t, broker, mode)
		var err error
		for err == nil {
			err = <-s.start()
		}
		require.ErrorIs(t, err, jms.ErrBrokerFull)
		consumer := newConsumer(t, broker, orders)
		requireNumbers(t, consumer, 0, s.sent-1)
		require.Eventually(t, func() bool { return <-s.start() == nil }, patience, 100*time.Millisecond)
		requireNumbers(t, consumer, s.sent-1, s.sent)
	})
}

// awaitReserves waits until each journal in use has written its spare file, which takes a moment after a burst.
func awaitReserves(t *testing.T, broker server) {
	require.Eventually(t, func() bool {
		indexes, _ := filepath.Glob(filepath.Join(broker.Dir, "*", "*.data"))
		spares, _ := filepath.Glob(filepath.Join(broker.Dir, "*", "*-spare-*"))
		return len(slices.DeleteFunc(spares, func(path string) bool {
			info, err := os.Stat(path)
			return err != nil || info.Size() < 32<<20
		})) >= len(indexes)
	}, patience, 20*time.Millisecond)
}

// takeAllSpace fills the disk to its last byte, as another program might.
func takeAllSpace(t *testing.T, broker server) (giveBack func()) {
	awaitReserves(t, broker)
	filler, err := os.Create(filepath.Join(broker.Dir, "filler"))
	require.NoError(t, err)
	defer filler.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = filler.Write(block)
	}
	require.ErrorIs(t, err, unix.ENOSPC)
	return func() { require.NoError(t, os.Remove(filler.Name())) }
}

func TestADiskThatAnotherProgramFillsLosesNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, mode jms.ProducerOption) {
		broker := onSmallDisk(t)
		s := newSender(t, broker, mode)
		s.send(80)
		giveBack := takeAllSpace(t, broker)
		parked := s.fill()
		consumer := newConsumer(t, broker, orders)
		requireNumbers(t, consumer, 0, s.sent-1)
		giveBack()
		require.NoError(t, <-parked)
		s.send(10)
		requireNumbers(t, consumer, s.sent-11, s.sent)
	})
}

// The other program takes each byte that comes free, while more expires and falls due than the reserve holds.
func TestADiskThatAnotherProgramKeepsFullIsStillServed(t *testing.T) {
	const each, wait = 70, 8 * time.Second
	broker := onSmallDisk(t)
	session, later := peer.Session(t, broker.URL("tcp"), jms.AutoAcknowledge), jms.Queue("later")
	s := newSender(t, broker)
	s.send(20)
	expiring, delayed := peer.Producer(t, session, jms.Queue("expiring"), jms.TimeToLive(wait)), peer.Producer(t, session, later)
	for range each {
		_, err := expiring.Send(t.Context(), jms.NewBytesMessage(make([]byte, messageSize)))
		require.NoError(t, err)
		_, err = delayed.Send(t.Context(), jms.NewBytesMessage(make([]byte, messageSize)), jms.Delay(wait))
		require.NoError(t, err)
	}
	giveBack := takeAllSpace(t, broker)
	filler, err := os.OpenFile(filepath.Join(broker.Dir, "filler"), os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(t, err)
	block, until := make([]byte, 64<<20), time.Now().Add(wait+3*time.Second)
	for tick := time.Tick(5 * time.Millisecond); time.Now().Before(until); <-tick {
		_, _ = filler.Write(block) // it is meant to fail
	}
	require.NoError(t, filler.Close())

	parked := s.fill()
	receiver := peer.Session(t, broker.URL("tcp"), jms.Transacted)
	requireNumbers(t, peer.Consumer(t, receiver, orders), 0, s.sent-1)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.NoError(t, receiver.Commit(ctx), "acknowledgements have room")

	giveBack()
	require.NoError(t, <-parked)
	for _, from := range []jms.Destination{jms.DeadLetterQueue, later} {
		consumer := newConsumer(t, broker, from)
		for range each {
			peer.Receive(t, consumer)
		}
	}
	require.NotContains(t, broker.Output(), "the ports are closed")
}

func TestTheFirstSpillMayFindTheDiskFull(t *testing.T) {
	broker := onSmallDisk(t)
	s := newSender(t, broker, jms.Persistent(false))
	giveBack := takeAllSpace(t, broker)
	parked := s.fill()
	giveBack()
	require.NoError(t, <-parked)
	requireNumbers(t, newConsumer(t, broker, orders), 0, s.sent)
}

func TestABrokerStartsAndIsDrainedOnAFullDisk(t *testing.T) {
	for name, stop := range map[string]func(*peer.Broker){"killed": (*peer.Broker).Kill, "stopped": func(b *peer.Broker) { b.Stop() }} {
		t.Run(name, func(t *testing.T) {
			broker := onSmallDisk(t)
			s := newSender(t, broker)
			s.send(80)
			awaitReserves(t, broker)
			stop(broker.Broker)
			takeAllSpace(t, broker)
			broker.Start()
			requireNumbers(t, newConsumer(t, broker, orders), 0, s.sent)
		})
	}
}

// Each of these writes the whole backlog a second time, on a disk that has no room for two.
func TestAFullDisksBacklogCanBeMoved(t *testing.T) {
	t.Run("by transactions", func(t *testing.T) {
		broker := onSmallDisk(t)
		s := newSender(t, broker)
		parked := s.fill()
		session, moved := peer.Session(t, broker.URL("tcp"), jms.Transacted), jms.Queue("moved")
		from, to := peer.Consumer(t, session, orders, jms.Prefetch(20)), peer.Producer(t, session, moved)
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		for range s.sent - 1 {
			_, err := to.Send(ctx, peer.Receive(t, from))
			require.NoError(t, err)
			require.NoError(t, session.Commit(ctx))
		}
		requireNumbers(t, newConsumer(t, broker, moved), 0, s.sent-1)
		require.NoError(t, <-parked)
	})
	t.Run("by expiry", func(t *testing.T) {
		broker := onSmallDisk(t)
		s := newSender(t, broker, jms.TimeToLive(3*time.Second))
		parked := s.fill()
		// All but the parked one have moved, with no consumer to make room.
		require.Eventually(t, func() bool {
			return broker.reports(t, fmt.Sprint("dead_lettered_total ", s.sent-1)) || broker.reports(t, fmt.Sprint("dead_lettered_total ", s.sent))
		}, patience, 50*time.Millisecond)
		consumer, seen := newConsumer(t, broker, jms.DeadLetterQueue), map[int]bool{}
		for len(seen) < s.sent {
			seen[numberOf(t, peer.Receive(t, consumer))] = true
		}
		require.NoError(t, <-parked)
	})
}
