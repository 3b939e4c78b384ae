package snapshot

import (
	"fmt"
	"os"
	"time"

	"github.com/petrel/petrel/broker/store"
)

// usualLag is how many batches a standby may be behind a busy master, and be well.
const usualLag = 100

// Origin says when and where an export was made. An export of Petrel's first release has none.
type Origin struct {
	Time   time.Time `json:"time"`
	Broker string    `json:"broker,omitempty"`
	Host   string    `json:"host,omitempty"`
	// Store is the kind of store, and Location its directory or address.
	Store    string `json:"store,omitempty"`
	Location string `json:"location,omitempty"`
	// Position is how far the store had come: its last message's number, and for a stopped node of a cluster its log's last entry.
	Position string   `json:"position"`
	Warnings []string `json:"warnings,omitempty"`
}

// Summary describes an export.
type Summary struct {
	Totals
	Origin Origin `json:"origin,omitzero"`
}

// Replica is a store that is one node's copy of a cluster's.
type Replica interface {
	// Standing says how far the copy's log has come and, if the cluster may have more, why.
	Standing() (position, doubt string)
}

// OriginOf describes an export that begins now, of a broker whose name may be unknown.
func OriginOf(broker string, status store.Status) Origin {
	host, _ := os.Hostname() // it is only for people to read
	o := Origin{Time: time.Now().UTC().Truncate(time.Millisecond), Broker: broker, Host: host, Store: status.Kind, Location: status.Location}
	for _, m := range status.Members {
		const whole = "; this export is the master's and is whole, but a copy of that node is not"
		switch {
		case m.Role == store.Master:
		case !m.Reachable:
			o.Warnings = append(o.Warnings, fmt.Sprintf("the standby %s was out of reach, and may be behind%s", m.Address, whole))
		case m.Lag > usualLag:
			o.Warnings = append(o.Warnings, fmt.Sprintf("the standby %s was %d batches behind%s", m.Address, m.Lag, whole))
		}
	}
	return o
}

func (o Origin) at(s store.Reader, catalog store.Catalog) Origin {
	o.Position = fmt.Sprintf("message %d", catalog.LastSeq)
	if replica, ok := s.(Replica); ok {
		position, doubt := replica.Standing()
		o.Position += ", " + position
		if doubt != "" {
			o.Warnings = append(o.Warnings, doubt)
		}
	}
	return o
}
