package console

import (
	"cmp"
	"slices"

	"github.com/petrel/petrel/broker"
)

func (e exposition) links(links []broker.LinkStats) {
	type link = broker.LinkStats
	labels := func(l *link) []string {
		if l.Dialed {
			return []string{"link", l.Name, "peer", l.Address}
		}
		return []string{"link", l.Name, "peer", cmp.Or(l.Peer, l.Address)} // its port is new at each connect
	}
	// A scrape with the same series twice is refused whole.
	seen := map[[2]string]bool{}
	links = slices.DeleteFunc(slices.Clone(links), func(l link) bool {
		key := [2]string{l.Name, labels(&l)[3]}
		again := seen[key]
		seen[key] = true
		return again
	})
	writeFamilies(e, links, labels, []family[link]{
		{"link_up", "1 while the link to another broker is up.", func(l *link) float64 { return flag(l.Up) }},
		{"link_connects_total", "Times that the link has come up.", func(l *link) float64 { return float64(l.Connects) }},
		{"link_forwarded_total", "Messages that the other broker has confirmed.", func(l *link) float64 { return float64(l.Forwarded) }},
		{"link_refused_total", "Messages that the other broker has refused.", func(l *link) float64 { return float64(l.Refused) }},
		{"link_received_total", "Messages that the other broker has sent.", func(l *link) float64 { return float64(l.Received) }},
		{"link_in_flight", "Messages that the other broker has yet to confirm.", func(l *link) float64 { return float64(l.InFlight) }},
	})
}
