package network

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/console"
	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

// shape is one set of links around the ring. Each carries only the destinations that start with its name.
type shape struct {
	name, attributes string
	// detours says that a broker can be reached in two ways, so ActiveMQ sends second copies.
	detours bool
}

// With no limit on the hops of the one-way ring, only a message's path can end its journey.
var shapes = []shape{{"oneway", `networkTTL="-1"`, false}, {"duplex", `duplex="true"`, false}, {"mesh", `duplex="true" networkTTL="3"`, true}}

func TestAMixedRingDeliversEachMessageOnce(t *testing.T) {
	rings := [][]product{{activeMQ, petrel, petrel}}
	if peer.Long() {
		rings = append(rings, []product{activeMQ, activeMQ, petrel})
	}
	for _, products := range rings {
		t.Run(fmt.Sprint(products), func(t *testing.T) {
			ring := startRing(t, products)
			for _, s := range shapes {
				if s.detours && products[1] == activeMQ {
					continue // one ActiveMQ would deliver the second copies that the other sends it
				}
				t.Run(s.name+" topic", func(t *testing.T) { s.checkTopic(t, ring) })
				t.Run(s.name+" queue", func(t *testing.T) { s.checkQueues(t, ring) })
			}
		})
	}
}

func startRing(t *testing.T, products []product) (ring []*node) {
	for i, kind := range products {
		ring = append(ring, newNode(t, kind, fmt.Sprint(kind, i)))
	}
	for i, n := range ring {
		var elements string
		for _, s := range shapes {
			elements += connector(ring[(i+1)%len(ring)].url(), fmt.Sprintf(`name="%s" %s`, s.name, s.attributes), fmt.Sprintf(
				`<dynamicallyIncludedDestinations><queue physicalName="%[1]s.>"/><topic physicalName="%[1]s.>"/></dynamicallyIncludedDestinations>`, s.name))
		}
		n.start(t, connectors(elements))
	}
	for _, n := range petrels(ring) {
		eventually(t, "all links are up", func() bool {
			up := slices.DeleteFunc(n.links(t), func(link broker.LinkStats) bool { return !link.Up })
			return len(up) == 2*len(shapes)
		})
	}
	return ring
}

func petrels(ring []*node) []*node {
	return slices.DeleteFunc(slices.Clone(ring), func(n *node) bool { return n.product != petrel })
}

func (n *node) links(t *testing.T) []broker.LinkStats {
	var overview console.Overview
	require.NoError(t, json.Unmarshal([]byte(n.get(t, "/api/v1/broker")), &overview))
	if overview.Stats == nil {
		return nil
	}
	return overview.Stats.Links
}

// crossings counts the messages that the shape's links have brought to Petrels.
func (s shape) crossings(t *testing.T, ring []*node) (count int) {
	for _, n := range petrels(ring) {
		for _, link := range n.links(t) {
			if link.Name == s.name {
				count += int(link.Received)
			}
		}
	}
	return count
}

func (s shape) checkTopic(t *testing.T, ring []*node) {
	const each = 100
	topic := jms.Topic(s.name + ".prices")
	var clients []client
	var subscribers []*jms.Consumer
	for i, n := range ring {
		clients = append(clients, n.client(t))
		subscribers = append(subscribers, clients[i].listen(topic))
	}
	// A topic keeps nothing for a subscriber that it has not heard of, so each broker is probed until all hear it.
	heard := map[string]bool{}
	eventually(t, "every subscriber hears every broker", func() bool {
		for i, c := range clients {
			c.send(topic, ring[i].name)
			for m := subscribers[i].Poll(); m != nil; m = subscribers[i].Poll() {
				heard[fmt.Sprint(i, m.Body)] = true
			}
		}
		return len(heard) == len(ring)*len(ring)
	})
	// round returns what each subscriber gets, up to the last message of every broker.
	round := func(name string, count int) (sent []string, got [][]string) {
		var last []string
		for i, c := range clients {
			texts := numbers(name+ring[i].name+"-", count)
			c.send(topic, texts...)
			sent, last = append(sent, texts...), append(last, texts[count-1])
		}
		for _, subscriber := range subscribers {
			var texts []string
			for slices.ContainsFunc(last, func(text string) bool { return !slices.Contains(texts, text) }) {
				texts = append(texts, take(t, subscriber, 1)...)
			}
			got = append(got, texts)
		}
		return sent, got
	}
	round("flush", 1)
	before := s.crossings(t, ring)
	for _, name := range []string{"first", "second"} { // what loops would also be among the second
		sent, got := round(name, each)
		for i, texts := range got {
			require.ElementsMatch(t, sent, texts, ring[i].name)
		}
	}
	if !s.detours {
		require.Equal(t, len(petrels(ring))*(len(ring)-1)*2*each, s.crossings(t, ring)-before, "a Petrel is sent each message of the others once, and none of its own")
	}
}

// checkQueues has each broker send to a queue that is read on each broker, and to one that is read on all.
func (s shape) checkQueues(t *testing.T, ring []*node) {
	const each = 50
	fill := func(queue jms.Destination) (sent []string) {
		for _, n := range ring {
			texts := numbers(n.name+"-", each)
			n.client(t).send(queue, texts...)
			sent = append(sent, texts...)
		}
		return sent
	}
	drain := func(queue jms.Destination, readers ...*node) {
		var consumers []*jms.Consumer
		for _, n := range readers {
			consumers = append(consumers, n.client(t).listen(queue))
		}
		sent := fill(queue)
		var got []string
		poll := func() {
			for _, consumer := range consumers {
				for m := consumer.Poll(); m != nil; m = consumer.Poll() {
					got = append(got, m.Body.String())
				}
			}
		}
		eventually(t, "all are delivered", func() bool { poll(); return len(got) >= len(sent) })
		for _, n := range ring {
			c := n.client(t)
			eventually(t, n.name+" is empty", func() bool { poll(); return c.depth(queue) == 0 })
		}
		require.ElementsMatch(t, sent, got, queue)
	}
	for _, n := range ring {
		drain(jms.Queue(s.name+".for."+n.name), n)
	}
	drain(jms.Queue(s.name+".shared"), ring...)
}
