package stomp

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	wire "github.com/petrel/petrel/internal/wire/stomp"
)

// prefixes is how other connections write each kind of destination.
var prefixes = [...]string{
	address.KindQueue:     wire.QueuePrefix,
	address.KindTopic:     wire.TopicPrefix,
	address.KindTempQueue: wire.RemoteTempQueuePrefix,
	address.KindTempTopic: wire.RemoteTempTopicPrefix,
}

// temporaries are a connection's own temporary destinations. The paths that it
// gives them mean nothing to other connections.
type temporaries struct {
	addresses map[string]address.Address
	paths     map[address.Address]string
	count     int
}

// addressOf reads a destination header, and makes the temporary destinations
// that it is the first to name. ActiveMQ's options after a "?" are not part of it.
func (c *client) addressOf(path string) (address.Address, error) {
	path, _, _ = strings.Cut(path, "?")
	if !strings.Contains(path, ",") {
		return c.singleAddress(path, address.KindQueue)
	}
	composite := address.Address{Kind: address.KindQueue}
	var names []string
	for member := range strings.SplitSeq(path, ",") {
		part, err := c.singleAddress(member, composite.Kind)
		if err != nil {
			return address.Address{}, err
		}
		if names == nil {
			composite.Kind = part.Kind
		}
		if part.Kind != composite.Kind {
			part.Name = part.String()
		}
		names = append(names, part.Name)
	}
	composite.Name = strings.Join(names, ",")
	return composite, nil
}

func (c *client) singleAddress(path string, fallback address.Kind) (address.Address, error) {
	path = strings.TrimSpace(path)
	a, known := parsePrefixed(path)
	switch {
	case strings.HasPrefix(path, wire.TempQueuePrefix):
		return c.temporary(path, address.KindTempQueue, path[len(wire.TempQueuePrefix):])
	case strings.HasPrefix(path, wire.TempTopicPrefix):
		return c.temporary(path, address.KindTempTopic, path[len(wire.TempTopicPrefix):])
	case !known:
		a = address.Parse(path, fallback)
	}
	if a.Name == "" {
		return a, fmt.Errorf("%w: %q has no name; write one such as /queue/orders", core.ErrDestination, path)
	}
	a.Name = strings.Clone(a.Name)
	return a, nil
}

func parsePrefixed(path string) (address.Address, bool) {
	for kind := address.KindQueue; kind <= address.KindTempTopic; kind++ {
		if name, found := strings.CutPrefix(path, prefixes[kind]); found {
			return address.Address{Kind: kind, Name: name}, true
		}
	}
	return address.Address{}, false
}

// isPath reports whether text plainly names a destination.
func isPath(text string) bool {
	_, known := parsePrefixed(text)
	return known || strings.HasPrefix(text, wire.TempQueuePrefix) || strings.HasPrefix(text, wire.TempTopicPrefix) ||
		address.Parse(text, 0).Kind != 0
}

func (c *client) temporary(path string, kind address.Kind, name string) (address.Address, error) {
	t := &c.temporaries
	if a, found := t.addresses[path]; found { // Only the reader writes it.
		return a, nil
	}
	path, err := keep(path)
	if err != nil {
		return address.Address{}, err
	}
	// ActiveMQ's clients find the owner's id in the name.
	a := address.Address{Kind: kind, Name: strings.Clone(name)}
	if owner := c.session.ID() + ":"; !c.namesItself || !strings.HasPrefix(name, owner) {
		t.count++
		a.Name = owner + "-" + strconv.Itoa(t.count)
	}
	if err := c.session.CreateDestination(a); err != nil {
		return address.Address{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.addresses == nil {
		t.addresses, t.paths = map[string]address.Address{}, map[address.Address]string{}
	}
	t.addresses[path], t.paths[a] = a, path
	return a, nil
}

func (c *client) deleteTemporary(path string) error {
	a, found := c.temporaries.addresses[path]
	if !found {
		return fmt.Errorf("%w: this connection has no temporary destination %.100q", core.ErrNoDestination, path)
	}
	if err := c.session.RemoveDestination(a); err != nil {
		return err
	}
	c.lastPath = ""
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.temporaries.addresses, path)
	delete(c.temporaries.paths, a)
	return nil
}

// encodeAddress adds a header that names a, unless a is zero.
func (c *client) encodeAddress(e *wire.Encoder, name string, a address.Address) {
	switch {
	case a.IsZero():
	case !a.IsTemporary() && !strings.Contains(a.Name, ","):
		e.Prefixed(name, prefixes[a.Kind], a.Name)
	default:
		var paths []string
		c.mu.Lock()
		for _, part := range a.Parts() {
			path, own := c.temporaries.paths[part]
			if !own {
				path = prefixes[part.Kind] + part.Name
			}
			paths = append(paths, path)
		}
		c.mu.Unlock()
		e.Header(name, strings.Join(paths, ","))
	}
}
