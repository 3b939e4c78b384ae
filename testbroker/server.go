package testbroker

import (
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store/memory"
)

var errStopped = errors.New("the broker is stopped; call Restart first")

const privateConnector = "testbroker"

// server is the broker in this process, across restarts.
type server struct {
	owner *Broker
	store *memory.Engine
	// The test broker's own client has a private address, so that it is spared when
	// connections are dropped, and can subscribe first after a restart.
	public, private string
	opening         sync.Mutex        // parallel subtests may ask for a URL at once
	ports           map[string]string // URLs by scheme
	current         atomic.Pointer[instance]
}

// instance is one run of the broker.
type instance struct {
	broker.Admin
	broker *broker.Broker
}

func newServer(owner *Broker) *server {
	name := "vm://test-" + strings.ToLower(rand.Text())
	return &server{owner: owner, store: memory.New(), public: name, private: name + "-own", ports: map[string]string{}}
}

// running returns nil while the broker is stopped.
func (s *server) running() *instance { return s.current.Load() }

// start calls prepare, if set, before any address but the private one opens.
func (s *server) start(prepare func() error) error {
	config := broker.Config{Store: s.store, Clock: s.owner.clock, Logger: s.owner.log}
	for _, change := range s.owner.configure {
		change(&config)
	}
	admitOwnUser(&config)
	config.Connectors = append(config.Connectors, broker.Connector{Name: privateConnector, URI: s.private})
	ctx, cancel := s.owner.deadline()
	defer cancel()
	started, err := broker.Start(ctx, config)
	if err != nil {
		return err
	}
	admin, err := started.Admin()
	if err != nil {
		return errors.Join(err, started.Close())
	}
	s.current.Store(&instance{admin, started})
	s.owner.applyFaults()
	if prepare != nil {
		if err := prepare(); err != nil {
			return err
		}
	}
	for _, url := range append(slices.Collect(maps.Values(s.ports)), s.public) {
		if _, err := started.Listen(broker.Connector{URI: url}); err != nil {
			return err
		}
	}
	return nil
}

func (s *server) stop() error {
	if running := s.current.Swap(nil); running != nil {
		return running.broker.Close()
	}
	return nil
}

// listen opens a free port for a scheme, unless it has one.
func (s *server) listen(scheme string) (string, error) {
	s.opening.Lock()
	defer s.opening.Unlock()
	if url, ok := s.ports[scheme]; ok {
		return url, nil
	}
	running := s.running()
	if running == nil {
		return "", errStopped
	}
	url, err := running.broker.Listen(broker.Connector{URI: scheme + "://127.0.0.1:0"})
	if err == nil {
		s.ports[scheme] = url
	}
	return url, err
}
