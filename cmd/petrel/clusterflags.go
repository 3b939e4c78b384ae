package main

import (
	"cmp"
	"errors"
	"time"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/replicated"
)

// clusterFlags describe one node of a replicated store.
type clusterFlags struct {
	Peers             []string      `group:"Replicated store" placeholder:"HOST:PORT" help:"The addresses of all the nodes, this one included."`
	ClusterBind       string        `group:"Replicated store" placeholder:"HOST:PORT" help:"Where to listen for the other nodes. Default: 127.0.0.1:61619."`
	ClusterHostname   string        `group:"Replicated store" placeholder:"HOST[:PORT]" help:"How they reach this node, if not at that address."`
	ClusterToken      string        `group:"Replicated store" env:"PETREL_CLUSTER_TOKEN" placeholder:"TEXT" help:"The token that the nodes share. Required off loopback."`
	ZooKeeper         string        `group:"Replicated store" name:"zookeeper" placeholder:"HOST:PORT,..." help:"Find the nodes through ZooKeeper, in place of --peers."`
	ZooKeeperPath     string        `group:"Replicated store" name:"zookeeper-path" placeholder:"PATH" help:"The cluster's path there. Default: /default."`
	ZooKeeperPassword string        `group:"Replicated store" name:"zookeeper-password" env:"PETREL_ZOOKEEPER_PASSWORD" placeholder:"TEXT" help:"The password of that path."`
	Replicas          int           `group:"Replicated store" placeholder:"N" help:"With ZooKeeper, how many nodes found the cluster. Default: 3."`
	ElectionTimeout   time.Duration `group:"Replicated store" placeholder:"TIME" help:"How long a master may be silent before it is replaced. Default: 1s."`
}

var errNotReplicated = errors.New("--peers and the other flags of a cluster need --store replicated")

// given leaves out the secrets, which may be in the environment for another command.
func (f *clusterFlags) given() bool {
	return f.Peers != nil || f.Replicas != 0 || f.ElectionTimeout != 0 ||
		cmp.Or(f.ClusterBind, f.ClusterHostname, f.ZooKeeper, f.ZooKeeperPath) != ""
}

// node returns the engine of a configuration, in which each flag replaces its part.
func (f *clusterFlags) node(config replicated.Config) (store.Engine, error) {
	if f.Peers != nil {
		config.Peers, config.Replicas, config.ZooKeeper = f.Peers, 0, replicated.ZooKeeper{}
	}
	config.Bind = cmp.Or(f.ClusterBind, config.Bind)
	config.Hostname = cmp.Or(f.ClusterHostname, config.Hostname)
	config.SecurityToken = cmp.Or(f.ClusterToken, config.SecurityToken)
	config.ZooKeeper.Address = cmp.Or(f.ZooKeeper, config.ZooKeeper.Address)
	config.ZooKeeper.Path = cmp.Or(f.ZooKeeperPath, config.ZooKeeper.Path)
	config.ZooKeeper.Password = cmp.Or(f.ZooKeeperPassword, config.ZooKeeper.Password)
	config.Replicas = cmp.Or(f.Replicas, config.Replicas)
	config.ElectionTimeout = cmp.Or(f.ElectionTimeout, config.ElectionTimeout)
	return replicated.New(config), config.Validate()
}
