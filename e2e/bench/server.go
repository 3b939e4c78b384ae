package main

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

const startTimeout = 3 * time.Minute

// server is a broker's process.
type server struct {
	command []string
	url     string
	address string
	cmd     *exec.Cmd
	exited  chan struct{}
	// stompURL is set for Petrel.
	stompURL string
	// nodes are a cluster's processes. It has none of its own.
	nodes []*server
}

func freeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

// start returns how long the broker took to accept a connection.
func (s *server) start(ctx context.Context) (time.Duration, error) {
	var output bytes.Buffer
	cmd, exited := exec.CommandContext(ctx, s.command[0], s.command[1:]...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = &output, &output
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	s.cmd, s.exited = cmd, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // it ends by being killed
	}()
	for !s.accepts() {
		select {
		case <-exited:
			return 0, fmt.Errorf("%s ended at once: %v\n%s", s.command[0], cmd.ProcessState, &output)
		case <-time.After(time.Since(began) / 100):
		}
		if time.Since(began) > startTimeout {
			return 0, fmt.Errorf("%s did not open %s", s.command[0], s.address)
		}
	}
	return time.Since(began), nil
}

func (s *server) accepts() bool {
	conn, err := net.Dial("tcp", s.address)
	if err != nil {
		return false
	}
	defer conn.Close()
	// A dial of a free loopback port now and then connects to itself.
	return conn.LocalAddr().String() != conn.RemoteAddr().String()
}

// kill is kill -9.
func (s *server) kill() error {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill() // it may have ended already
		<-s.exited
	}
	return nil
}

func (s *server) pid() int { return s.cmd.Process.Pid }

// memory reads a figure such as VmRSS, in MiB.
func (s *server) memory(field string) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.pid()))
	if err != nil {
		return 0, err
	}
	var kib float64
	_, rest, _ := strings.Cut(string(status), field+":")
	_, err = fmt.Sscan(rest, &kib)
	return kib / 1024, err
}

func (s *server) cpuSeconds() (seconds float64) {
	if s.nodes == nil {
		return cpuSeconds(s.pid())
	}
	for _, node := range s.nodes {
		seconds += node.cpuSeconds()
	}
	return seconds
}

// cpuSeconds is a process's user and system time, or 0 if it has ended.
func cpuSeconds(pid int) (seconds float64) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0
	}
	const user, system, ticksPerSecond = 11, 12, 100
	for _, field := range strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))[user : system+1] {
		ticks, _ := strconv.ParseFloat(field, 64)
		seconds += ticks / ticksPerSecond
	}
	return seconds
}

type stopwatch struct {
	broker               *server
	began                time.Time
	brokerCPU, clientCPU float64
}

func startStopwatch(broker *server) stopwatch {
	return stopwatch{broker: broker, brokerCPU: broker.cpuSeconds(), clientCPU: cpuSeconds(os.Getpid()), began: time.Now()}
}

func (w stopwatch) stop(messages int64) sample {
	seconds := time.Since(w.began).Seconds()
	return sample{
		Messages: messages, Seconds: seconds, PerSecond: float64(messages) / seconds,
		BrokerCPU: w.broker.cpuSeconds() - w.brokerCPU, ClientCPU: cpuSeconds(os.Getpid()) - w.clientCPU,
	}
}
