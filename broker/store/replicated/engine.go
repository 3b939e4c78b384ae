// Package replicated is a store that three or five brokers keep together with
// Raft. A batch is confirmed once a majority has synced it, so it survives the
// loss of any minority, and a power cut on all. The Raft leader is the master.
//
// A node that is damaged or has lost its disk comes back under a new id. The
// master streams it a snapshot, and gives it the old id's vote once it has caught up.
package replicated

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/dirlock"
	"github.com/petrel/petrel/broker/store/internal/disk"
	"github.com/petrel/petrel/broker/store/replicated/internal/mesh"
	"github.com/petrel/petrel/broker/store/replicated/internal/raftlog"
)

const kind = "replicated"

// Joining is the role of a member that is catching up, and does not vote yet.
const Joining store.Role = "joining"

// Engine is one node. It implements store.Engine, and takes part in its cluster
// from the first Acquire until Close.
type Engine struct {
	config Config
	medium medium
	status atomic.Pointer[store.Status]

	// The rest is set by start.
	address string
	network *mesh.Network
	lock    *dirlock.Lock
	listing atomic.Pointer[listing]

	// sockets and claims are taken by whichever node is running.
	sockets chan net.Conn
	claims  chan *claim

	starting sync.Once
	// life ends with Close or with a failure that a restart cannot mend.
	life       context.Context
	end        context.CancelCauseFunc
	background sync.WaitGroup
}

// listing is the addresses to look for nodes at.
type listing struct {
	addresses []string
	// trouble says why it may be out of date.
	trouble error
}

// claim is an Acquire that waits for its node to lead.
type claim struct {
	ctx     context.Context
	granted chan *term
}

// New returns a node, which first touches disk and network in Acquire.
func New(config Config) *Engine {
	e := &Engine{medium: osMedium(config.Dir), sockets: make(chan net.Conn), claims: make(chan *claim)}
	e.life, e.end = context.WithCancelCause(context.Background())
	var err error
	e.config, err = config.complete()
	if err != nil {
		e.end(err)
	}
	e.listing.Store(&listing{addresses: e.config.Peers})
	e.setWaiting("")
	return e
}

// Acquire waits until this node is the master and has applied all that its
// predecessors confirmed.
func (e *Engine) Acquire(ctx context.Context) (store.Store, error) {
	e.starting.Do(func() {
		if e.life.Err() != nil {
			return
		}
		if err := e.start(); err != nil {
			e.fail(err)
		}
	})
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(e.life, func() { cancel(context.Cause(e.life)) })()
	for ctx.Err() == nil {
		if t := e.claimTerm(ctx); t != nil {
			if t.begin(ctx) == nil {
				return t, nil
			}
			t.Close()
		}
	}
	return nil, context.Cause(ctx)
}

// claimTerm returns nil if ctx or the running node ends first.
func (e *Engine) claimTerm(ctx context.Context) *term {
	c := &claim{ctx, make(chan *term, 1)}
	select {
	case e.claims <- c:
		return <-c.granted
	case <-ctx.Done():
		return nil
	}
}

func (e *Engine) fail(err error) {
	e.status.Store(&store.Status{Kind: kind, Location: e.config.Dir, Role: store.Standby, Waiting: err.Error(), Trouble: err.Error(), Failed: true})
	e.end(fmt.Errorf("replicated store in %s: %w", e.config.Dir, err))
}

func lockDir(dir string) (lock *dirlock.Lock, err error) {
	if err := disk.MakeDir(dir); err != nil {
		return nil, err
	}
	if _, err := damagedCopies(dir); err != nil {
		return nil, err
	}
	err = (&dirlock.Dir{Path: dir}).Acquire(context.Background(), func(held *dirlock.Lock) error { lock = held; return nil })
	if errors.Is(err, store.ErrInUse) {
		err = fmt.Errorf("%w; each node needs a directory of its own", store.ErrInUse)
	}
	return lock, err
}

func (e *Engine) start() (err error) {
	e.lock, err = lockDir(e.config.Dir)
	if err != nil {
		return err
	}
	e.network, err = mesh.New(e.config.SecurityToken, e.config.OtherToken, e.config.patience())
	if err != nil {
		return err
	}
	if length := len(e.config.SecurityToken); length > 0 && length < 16 {
		e.config.Logger.Warn("the cluster's security token is short enough to guess; use 16 random characters or more")
	}
	listener, err := net.Listen("tcp", e.config.Bind)
	if err != nil {
		return err
	}
	e.background.Go(func() { <-e.life.Done(); listener.Close() })
	bound := listener.Addr().(*net.TCPAddr)
	e.address, err = e.advertised(bound)
	if err != nil {
		return err
	}
	if !bound.IP.IsUnspecified() {
		e.network.Source = bound.IP
	}
	e.background.Go(func() { e.accept(listener) })
	e.background.Go(e.supervise)
	if e.config.ZooKeeper.Address != "" {
		e.background.Go(e.followZooKeeper)
	}
	return nil
}

func (e *Engine) advertised(bound *net.TCPAddr) (_ string, err error) {
	host := e.config.Hostname
	if host == "" && bound.IP.IsUnspecified() {
		host, err = os.Hostname()
	} else if host == "" {
		host, _, err = net.SplitHostPort(e.config.Bind)
	}
	if err != nil {
		return "", err
	}
	return parseAddress(host, fmt.Sprint(bound.Port))
}

func (e *Engine) accept(listener net.Listener) {
	for e.life.Err() == nil {
		socket, err := listener.Accept()
		if err != nil {
			sleep(e.life, e.config.tick())
			continue
		}
		select {
		case e.sockets <- socket:
		case <-e.life.Done():
			socket.Close()
		}
	}
}

// supervise runs the node, and runs it again from its files when it fails.
func (e *Engine) supervise() {
	log := e.config.Logger
	for first := true; e.life.Err() == nil; first = false {
		n, err := newNode(e)
		if err == nil {
			err = n.run()
		}
		if err != nil {
			e.setWaiting(err.Error())
		}
		switch {
		case err == nil:
		case errors.Is(err, errCopied), errors.Is(err, store.ErrLockLost):
			e.fail(err)
		case errors.Is(err, raftlog.ErrDamaged):
			kept, moveErr := setAside(e.config.Dir)
			if moveErr != nil {
				e.fail(errors.Join(err, moveErr))
				return
			}
			log.Error("this node's data is damaged; it will be rebuilt from the other nodes", "error", err, "kept", kept)
		case first && n == nil:
			e.fail(err)
		default:
			log.Error("this node has failed, and will start again", "error", err)
			sleep(e.life, e.config.ElectionTimeout)
		}
	}
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}

func (e *Engine) setWaiting(reason string) {
	e.status.Store(&store.Status{Kind: kind, Location: e.config.Dir, Role: store.Standby, Waiting: reason, Trouble: reason})
}

// Status implements store.Engine. A standby reports the members as its master sees them.
func (e *Engine) Status() store.Status { return *e.status.Load() }

// Close stops the node. A master first hands its role to another.
func (e *Engine) Close() error {
	e.end(store.ErrClosed)
	e.starting.Do(func() {})
	e.background.Wait()
	if e.lock != nil {
		e.lock.Release()
	}
	e.setWaiting("")
	return nil
}
