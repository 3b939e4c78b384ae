package replicated

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/go-zookeeper/zk"
)

// Each node has an ephemeral child of the path, named by this and its address.
const zooKeeperPrefix = "petrel-"

// followZooKeeper publishes this node's address and reads the others'. While
// ZooKeeper is away, the last list holds.
func (e *Engine) followZooKeeper() {
	for e.life.Err() == nil {
		err := e.zooKeeperSession()
		if e.life.Err() != nil {
			return
		}
		last := e.listing.Load()
		e.listing.Store(&listing{last.addresses, fmt.Errorf("ZooKeeper at %s: %w", e.config.ZooKeeper.Address, err)})
		if last.trouble == nil {
			e.config.Logger.Warn("cannot use ZooKeeper; nodes that know each other carry on", "address", e.config.ZooKeeper.Address, "error", err)
		}
		sleep(e.life, e.config.ElectionTimeout)
	}
}

func (e *Engine) zooKeeperSession() (err error) {
	config := e.config.ZooKeeper
	hosts, root, _ := strings.Cut(config.Address, "/")
	servers, err := resolvable(strings.FieldsFunc(hosts, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }))
	if len(servers) == 0 && err != nil {
		return err
	} else if err != nil {
		e.config.Logger.Warn("leaving out ZooKeeper servers whose names do not resolve", "error", err)
	}
	conn, _, err := zk.Connect(servers, config.SessionTimeout, zk.WithLogger(slog.NewLogLogger(e.config.Logger.Handler(), slog.LevelDebug)))
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(e.life, conn.Close)()
	// The library waits for several session timeouts on a server that accepts and stays silent.
	patience := config.SessionTimeout + e.config.ElectionTimeout
	watchdog := time.AfterFunc(patience, conn.Close)
	defer func() {
		if !watchdog.Stop() {
			err = fmt.Errorf("no answer within %v", patience)
		}
	}()
	rights := zk.WorldACL(zk.PermAll)
	if config.Password != "" {
		rights = zk.AuthACL(zk.PermAll)
		if err := conn.AddAuth("digest", []byte("petrel:"+config.Password)); err != nil {
			return err
		}
	}
	dir := path.Join("/", root, config.Path)
	if err := makeZooKeeperPath(conn, dir, rights); err != nil {
		return err
	}
	own := zooKeeperPrefix + url.PathEscape(e.address)
	for ; e.life.Err() == nil; sleep(e.life, e.config.ElectionTimeout/2) {
		children, _, err := conn.Children(dir)
		if err == nil && !slices.Contains(children, own) {
			_, err = conn.Create(path.Join(dir, own), nil, zk.FlagEphemeral, rights)
			children = append(children, own)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", dir, err)
		}
		watchdog.Reset(patience)
		e.listing.Store(&listing{addresses: publishedAddresses(children)})
	}
	return nil
}

// resolvable returns the servers that have an address, and why the others have none.
// The library would give up the whole ensemble for one of those.
func resolvable(servers []string) (found []string, trouble error) {
	for _, server := range zk.FormatServers(servers) {
		if err := zk.NewDNSHostProvider().Init([]string{server}); err != nil {
			trouble = errors.Join(trouble, err)
		} else {
			found = append(found, server)
		}
	}
	return found, trouble
}

// makeZooKeeperPath leaves the parents open, since other clusters may share them.
func makeZooKeeperPath(conn *zk.Conn, dir string, rights []zk.ACL) error {
	exists, _, err := conn.Exists(dir)
	if err != nil || exists {
		return err
	}
	if err := makeZooKeeperPath(conn, path.Dir(dir), zk.WorldACL(zk.PermAll)); err != nil {
		return err
	}
	_, err = conn.Create(dir, nil, zk.FlagPersistent, rights)
	if errors.Is(err, zk.ErrNodeExists) {
		return nil
	}
	return err
}

func publishedAddresses(children []string) (addresses []string) {
	for _, child := range children {
		escaped, ours := strings.CutPrefix(child, zooKeeperPrefix)
		if address, err := url.PathUnescape(escaped); ours && err == nil {
			addresses = append(addresses, address)
		}
	}
	slices.Sort(addresses)
	return addresses
}
