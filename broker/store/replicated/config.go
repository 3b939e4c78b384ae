package replicated

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
)

// DefaultBind is where a node listens for its peers unless told otherwise.
const DefaultBind = "127.0.0.1:" + defaultPort

const (
	defaultPort = "61619"
	maxMembers  = 9
)

// Config describes one node. It needs Dir, and either Peers or ZooKeeper. An
// address is host:port, with or without tcp:// before it; the port defaults to 61619.
type Config struct {
	// Dir holds the node's id and its copy of the data. It is created if need be.
	Dir string
	// Bind is the address to listen on for the other nodes: DefaultBind. With
	// ZooKeeper the port may be 0.
	Bind string
	// Hostname is how the others reach this node, with a port if that is not
	// Bind's. It defaults to Bind's host or, for 0.0.0.0, the machine's name.
	Hostname string
	// Peers are the addresses of all the nodes, this one included.
	Peers []string
	// ZooKeeper lets the nodes find each other without a list.
	ZooKeeper ZooKeeper
	// Replicas is how many nodes found the cluster: as many as Peers, or 3.
	Replicas int
	// SecurityToken is the secret that the nodes share. It authenticates and
	// encrypts their connections, and is required off loopback.
	SecurityToken string
	// OtherToken is accepted from peers as well, while the token is being replaced.
	OtherToken string
	// ElectionTimeout is how long a master may be silent before it is replaced: 1s.
	ElectionTimeout time.Duration
	// LogFileSize is the size of each file of a new node's log, in bytes: 16 MiB.
	LogFileSize int64
	// Reserve is the free disk space below which a node reports itself full: 256 MiB.
	Reserve int64
	// Logger hears of elections, members and damage: slog.Default().
	Logger *slog.Logger

	// maxTick is shorter in tests.
	maxTick time.Duration
	// stuckTimeouts takes the place of the constant in tests.
	stuckTimeouts int
}

// ZooKeeper says where the nodes publish their addresses. It has no part in elections.
type ZooKeeper struct {
	// Address is a list of host:port, separated by commas. Empty means no ZooKeeper.
	Address string
	// Path is the same for the nodes of one cluster, and for no others: "/default".
	Path string
	// Password, if set, guards the path.
	Password string
	// SessionTimeout is how long the address of a dead node stays listed: 2s.
	SessionTimeout time.Duration
}

// Validate reports a setting that cannot work. It touches neither disk nor network.
func (c Config) Validate() error {
	_, err := c.complete()
	return err
}

// complete returns the configuration with its defaults, and addresses as host:port.
func (c Config) complete() (_ Config, err error) {
	c.Replicas = cmp.Or(c.Replicas, len(c.Peers), 3)
	c.ElectionTimeout = cmp.Or(c.ElectionTimeout, time.Second)
	c.LogFileSize = cmp.Or(c.LogFileSize, 16<<20)
	c.Reserve = cmp.Or(c.Reserve, 256<<20)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.ZooKeeper.Path = cmp.Or(c.ZooKeeper.Path, "/default")
	c.ZooKeeper.SessionTimeout = cmp.Or(c.ZooKeeper.SessionTimeout, 2*time.Second)
	err = c.parseAddresses()
	if err == nil {
		err = c.check()
	}
	if err != nil {
		err = fmt.Errorf("replicated store: %w", err)
	}
	return c, err
}

func (c *Config) parseAddresses() (err error) {
	c.Bind, err = parseAddress(cmp.Or(c.Bind, DefaultBind), defaultPort)
	if err != nil {
		return err
	}
	if c.Hostname != "" {
		if _, err := parseAddress(c.Hostname, defaultPort); err != nil {
			return err
		}
	}
	c.Peers = slices.Clone(c.Peers)
	for i, peer := range c.Peers {
		c.Peers[i], err = parseAddress(peer, defaultPort)
		if err != nil {
			return err
		}
		if slices.Contains(c.Peers[:i], c.Peers[i]) {
			return fmt.Errorf("peer %s is listed twice", c.Peers[i])
		}
	}
	return nil
}

func (c *Config) check() error {
	switch {
	case c.Dir == "":
		return errors.New("it needs a directory")
	case (len(c.Peers) == 0) == (c.ZooKeeper.Address == ""):
		return errors.New("it needs either a list of peers or a ZooKeeper address")
	case c.OtherToken != "" && c.SecurityToken == "":
		return errors.New("a second token is accepted only beside the node's own: set securityToken, or PETREL_CLUSTER_TOKEN")
	case c.Replicas < 1 || c.Replicas > maxMembers:
		return fmt.Errorf("%d replicas: there must be 1 to %d, and 3 or 5 are usual", c.Replicas, maxMembers)
	case len(c.Peers) > 0 && c.Replicas != len(c.Peers):
		return fmt.Errorf("%d replicas, but %d peers: list every node, this one too", c.Replicas, len(c.Peers))
	case len(c.Peers) > 0 && strings.HasSuffix(c.Bind, ":0"):
		return errors.New("port 0 needs ZooKeeper, since no list of peers can name it")
	case c.ElectionTimeout < 100*time.Millisecond:
		return fmt.Errorf("an election timeout of %v is below 100ms", c.ElectionTimeout)
	case c.LogFileSize < 1024 || c.Reserve < 0 || c.ZooKeeper.SessionTimeout < 0:
		return errors.New("a log file must have 1 KiB or more, and neither the reserve nor a timeout can be negative")
	}
	for _, address := range append([]string{c.Bind}, c.Peers...) {
		host, _, _ := net.SplitHostPort(address)
		if c.SecurityToken == "" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
			return fmt.Errorf("%s is not on loopback, so the nodes need a shared secret: set securityToken, or PETREL_CLUSTER_TOKEN", address)
		}
	}
	return nil
}

// parseAddress returns host:port.
func parseAddress(text, otherwisePort string) (string, error) {
	address := strings.TrimSuffix(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "tcp://"), "/")
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host, port = strings.Trim(address, "[]"), otherwisePort
	}
	_, err = strconv.ParseUint(port, 10, 16)
	if err != nil || address == "" || strings.ContainsAny(host, "/?@, ") || strings.Contains(host, ":") && net.ParseIP(host) == nil {
		return "", fmt.Errorf("%q is not an address such as host:%s", text, defaultPort)
	}
	return net.JoinHostPort(host, port), nil
}

// tick is Raft's unit of time. It also paces heartbeats and the election that
// follows a master's death, which a long timeout must not slow.
func (c *Config) tick() time.Duration {
	return min(c.ElectionTimeout/20, cmp.Or(c.maxTick, 50*time.Millisecond))
}

func (c *Config) electionTicks() int { return int(c.ElectionTimeout / c.tick()) }

// patience is how long a peer may be silent before it counts as unreachable.
func (c *Config) patience() time.Duration { return max(2*c.ElectionTimeout, 2*time.Second) }
