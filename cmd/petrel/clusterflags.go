package main

import (
	"cmp"
	"errors"
	"time"

	"github.com/spf13/pflag"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/replicated"
)

type clusterTokens struct {
	ClusterToken, OtherClusterToken string
}

func (t *clusterTokens) bind(flags *pflag.FlagSet) {
	envFlag(flags, &t.ClusterToken, "cluster-token", "PETREL_CLUSTER_TOKEN", "The `TOKEN` that the nodes share. Required off loopback.")
	envFlag(flags, &t.OtherClusterToken, "cluster-other-token", "PETREL_CLUSTER_OTHER_TOKEN", "Also accept nodes that have this `TOKEN`, while it is being replaced.")
}

// clusterFlags describe one node of a replicated store.
type clusterFlags struct {
	Peers           []string
	ClusterBind     string
	ClusterHostname string
	clusterTokens
	ZooKeeper         string
	ZooKeeperPath     string
	ZooKeeperPassword string
	Replicas          int
	ElectionTimeout   time.Duration
}

func (f *clusterFlags) bind(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.Peers, "peers", nil, "The `HOST:PORT,...` of all a replicated store's nodes, this one included.")
	flags.StringVar(&f.ClusterBind, "cluster-bind", "", "Listen for the other nodes at `HOST:PORT`. Default: 127.0.0.1:61619.")
	flags.StringVar(&f.ClusterHostname, "cluster-hostname", "", "The `HOST[:PORT]` by which they reach this node, if not that address.")
	f.clusterTokens.bind(flags)
	flags.StringVar(&f.ZooKeeper, "zookeeper", "", "Find the nodes through ZooKeeper at `HOST:PORT,...`, in place of --peers.")
	flags.StringVar(&f.ZooKeeperPath, "zookeeper-path", "", "The cluster's `PATH` there. Default: /default.")
	envFlag(flags, &f.ZooKeeperPassword, "zookeeper-password", "PETREL_ZOOKEEPER_PASSWORD", "The `PASSWORD` of that path.")
	flags.IntVar(&f.Replicas, "replicas", 0, "With ZooKeeper, `N` nodes found the cluster. Default: 3.")
	flags.DurationVar(&f.ElectionTimeout, "election-timeout", 0, "Replace a master that is silent for this `TIME`. Default: 1s.")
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
	config.OtherToken = f.OtherClusterToken
	config.ZooKeeper.Address = cmp.Or(f.ZooKeeper, config.ZooKeeper.Address)
	config.ZooKeeper.Path = cmp.Or(f.ZooKeeperPath, config.ZooKeeper.Path)
	config.ZooKeeper.Password = cmp.Or(f.ZooKeeperPassword, config.ZooKeeper.Password)
	config.Replicas = cmp.Or(f.Replicas, config.Replicas)
	config.ElectionTimeout = cmp.Or(f.ElectionTimeout, config.ElectionTimeout)
	return replicated.New(config), config.Validate()
}
