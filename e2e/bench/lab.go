package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"
)

// A side is a broker and the client that drives it.
type side struct{ broker, client string }

func (s side) String() string { return s.broker + "-" + s.client }

// The brokers.
const (
	petrel   = "petrel"
	activeMQ = "activemq"
	rabbitMQ = "rabbitmq"
	// natsDefault confirms without a sync, and natsAlways has sync_interval: always.
	natsDefault = "nats"
	natsAlways  = "natsalways"
)

var (
	petrelGo       = side{petrel, "go"}
	petrelJMS      = side{petrel, "jms"}
	petrelJava     = side{petrel, "java"}
	activeMQJava   = side{activeMQ, "java"}
	activeMQGo     = side{activeMQ, "go"}
	activeMQSpring = side{activeMQ, "spring"}
	rabbitMQGo     = side{rabbitMQ, "go"}
	natsGo         = side{natsDefault, "go"}
	natsAlwaysGo   = side{natsAlways, "go"}
)

// lab builds and starts each program when it is first needed.
type lab struct {
	options
	scope   *scope
	dir     string
	brokers map[string]*server

	petrelPath, natsPath, classPath func() (string, error)
	java, spring                    func() (*jvm, error)
}

func newLab(s *scope, o options) (*lab, error) {
	dir, err := os.MkdirTemp(o.Dir, "petrel-bench")
	if err != nil {
		return nil, err
	}
	s.atEnd(func() error { return os.RemoveAll(dir) })
	l := &lab{options: o, scope: s, dir: dir, brokers: map[string]*server{}}
	l.petrelPath = sync.OnceValues(l.buildPetrel)
	l.natsPath = sync.OnceValues(func() (string, error) {
		path, err := l.output("go", "tool", "-n", "nats-server")
		return path, err
	})
	l.classPath = sync.OnceValues(l.compileJava)
	l.java = sync.OnceValues(func() (*jvm, error) { return l.startJVM("JmsBench") })
	l.spring = sync.OnceValues(func() (*jvm, error) { return l.startJVM("SpringDrain") })
	return l, nil
}

func (l *lab) output(command ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(l.scope, command[0], command[1:]...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", command[0], err, &stderr)
	}
	return string(bytes.TrimSpace(output)), nil
}

// buildPetrel builds in the product's own module, with the versions and settings of a release.
func (l *lab) buildPetrel() (string, error) {
	if l.Petrel != "" {
		return l.Petrel, nil
	}
	root, err := l.output("go", "list", "-m", "-f", "{{.Dir}}", "github.com/petrel/petrel")
	if err != nil {
		return "", err
	}
	path := filepath.Join(l.dir, "petrel")
	_, err = l.output("env", "CGO_ENABLED=0", "go", "build", "-C", root, "-o", path, "./cmd/petrel")
	return path, err
}

// launch starts a broker on an empty directory, and returns how long that took.
func (l *lab) launch(kind string) (*server, time.Duration, error) {
	data, errDir := os.MkdirTemp(l.dir, kind)
	address, errPort := freeAddress()
	err := errors.Join(errDir, errPort)
	if err != nil {
		return nil, 0, err
	}
	s := &server{address: address, url: "tcp://" + address}
	var program string
	switch kind {
	case petrel:
		stomp, errPort := freeAddress()
		program, err = l.petrelPath()
		s.stompURL, err = "stomp://"+stomp, errors.Join(err, errPort)
		s.command = []string{program, "serve", "--data", data, "--listen", s.stompURL, "--listen", s.url}
	case rabbitMQ:
		err = l.configureRabbitMQ(s, data)
	case activeMQ:
		s.command = []string{l.ActiveMQ, "run", data, s.url}
	default:
		config := filepath.Join(data, "nats.conf")
		settings := map[string]string{natsAlways: ", sync_interval: always"}[kind]
		program, err = l.natsPath()
		err = errors.Join(err, os.WriteFile(config, fmt.Appendf(nil, "listen: %q\njetstream {store_dir: %q%s}\n", address, data, settings), 0o600))
		s.url, s.command = "nats://"+address, []string{program, "--config", config}
	}
	if err != nil {
		return nil, 0, err
	}
	l.scope.atEnd(s.kill)
	took, err := s.start(l.scope)
	return s, took, err
}

// broker returns the broker of a kind that the workloads share, or the one that w has to itself.
func (l *lab) broker(kind string, w workload) (broker *server, err error) {
	key := kind
	if w.feature == threeReplicas || w.feature == selectors {
		key += "-" + w.name
	}
	if l.brokers[key] != nil {
		return l.brokers[key], nil
	}
	if w.feature == threeReplicas {
		broker, err = l.launchCluster(kind)
	} else {
		broker, _, err = l.launch(kind)
	}
	if err == nil && w.feature == selectors {
		err = fill(l.scope, framework{broker.url}, async, &queue{name: "bench." + w.name}, min(unmatched, l.Backlog))
	}
	if err == nil {
		l.brokers[key] = broker
	}
	return broker, err
}

func (l *lab) stopBrokers() {
	for _, broker := range l.brokers {
		for _, process := range append(broker.nodes, broker) {
			_ = process.kill()
		}
	}
	clear(l.brokers)
}

// measure runs a workload once.
func (l *lab) measure(s side, w workload, length time.Duration) (sample, error) {
	broker, err := l.broker(s.broker, w)
	if err != nil {
		return sample{}, err
	}
	var c client = framework{broker.url}
	switch {
	case s.client == "java":
		java, err := l.java()
		if err != nil {
			return sample{}, err
		}
		return java.run(broker.url, broker.pid(), 0, length.Seconds(), w.name)
	case w.feature == overSTOMP:
		c = framework{broker.stompURL}
	case s.broker == rabbitMQ:
		c = rabbitMQClient{broker.url}
	case s.client == "jms":
		c = plainJMS{broker.url}
	case s.broker == natsDefault || s.broker == natsAlways:
		c = natsClient{broker.url}
	}
	switch {
	case w.mode == requestReply:
		return timeRequests(l.scope, c, broker, length)
	case w.mode == drain:
		return l.measureDrain(s, c, broker, w, length)
	case w.queues > 1 || w.feature == selectors:
		// The same queues each time, or the broker would hold more with every round.
		return timeStream(l.scope, c, broker, w, &queue{name: "bench." + w.name}, length)
	}
	return timeStream(l.scope, c, broker, w, &queue{name: freshName()}, length)
}

// drainRate sizes the queue to drain: this many messages for each second of a slice.
const drainRate = 20_000

func (l *lab) measureDrain(s side, c client, broker *server, w workload, length time.Duration) (sample, error) {
	q := &queue{name: freshName()}
	filling := w
	filling.mode = transacted
	if err := fill(l.scope, c, filling, q, int(length.Seconds()*drainRate)); err != nil {
		return sample{}, err
	}
	if s != activeMQSpring {
		return timeDrain(l.scope, c, broker, w, q)
	}
	spring, err := l.spring()
	if err != nil {
		return sample{}, err
	}
	return spring.run(broker.url, q.name, q.sent)
}
