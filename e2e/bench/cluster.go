package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const replicas = 3

// launchCluster starts three nodes of Petrel or NATS, and returns once they serve.
func (l *lab) launchCluster(kind string) (*server, error) {
	var addresses [2 * replicas]string
	for i := range addresses {
		var err error
		addresses[i], err = freeAddress()
		if err != nil {
			return nil, err
		}
	}
	clients, peers := addresses[:replicas], addresses[replicas:]
	cluster := &server{url: "failover:(tcp://" + strings.Join(clients, ",tcp://") + ")"}
	for i := range replicas {
		command, err := l.nodeCommand(kind, clients[i], peers[i], peers)
		if err != nil {
			return nil, err
		}
		// Only Petrel's master opens its client port, so a node is up when its peers can reach it.
		node := &server{command: command, address: peers[i]}
		l.scope.atEnd(node.kill)
		if _, err := node.start(l.scope); err != nil {
			return nil, err
		}
		cluster.nodes = append(cluster.nodes, node)
	}
	if kind == petrel {
		return cluster, nil // a failover: URL waits for the election
	}
	cluster.url = "nats://" + strings.Join(clients, ",nats://")
	return cluster, within(l.scope, natsClient{cluster.url}.awaitReplicas)
}

func (l *lab) nodeCommand(kind, client, bind string, peers []string) ([]string, error) {
	data, errDir := os.MkdirTemp(l.dir, kind)
	if kind == petrel {
		program, err := l.petrelPath()
		return []string{
			program, "serve", "--store", "replicated", "--data", data, "--listen", "tcp://" + client,
			"--cluster-bind", bind, "--peers", strings.Join(peers, ","),
		}, errors.Join(errDir, err)
	}
	program, err := l.natsPath()
	if err := errors.Join(errDir, err); err != nil {
		return nil, err
	}
	config := filepath.Join(data, "nats.conf")
	return []string{program, "--config", config}, os.WriteFile(config, fmt.Appendf(nil,
		"server_name: n%s\nlisten: %q\njetstream {store_dir: %q}\ncluster {name: bench, listen: %q, routes: [\"nats://%s\"]}\n",
		portOf(client), client, data, bind, strings.Join(peers, `", "nats://`)), 0o600)
}

// awaitReplicas returns once JetStream can place a stream on all the nodes.
func (n natsClient) awaitReplicas(s *scope) error {
	conn, err := n.connect(s)
	if err != nil {
		return err
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(startTimeout); ; time.Sleep(100 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(s, time.Second)
		_, err := js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: "ready", Replicas: replicas})
		cancel()
		if err == nil || s.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}
