package mqtt

import (
	"encoding/binary"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/store"
	wire "github.com/petrel/petrel/internal/wire/mqtt"
)

// A persistent session is stored as one value for each fact, so that a change
// writes only itself. A value's name is the client id, NUL, which MQTT forbids
// in one, and a key. Its data is formatVersion and a record.
const (
	formatVersion = 1

	sessionSpace  = "mqtt-session"  // no key; the owner
	filterSpace   = "mqtt-filter"   // the filter; its QoS
	receivedSpace = "mqtt-received" // the packet identifier; no record
	flightSpace   = "mqtt-flight"   // the packet identifier; state, Seq, arrival, filter

	flightHeadSize = 1 + 8 + 8
)

func value(space, clientID, key string, record ...byte) store.Value {
	return store.Value{Space: space, Name: clientID + "\x00" + key, Data: append([]byte{formatVersion}, record...)}
}

func deletion(v store.Value) store.Value { return store.Value{Space: v.Space, Name: v.Name} }

func idKey(id uint16) string { return string([]byte{byte(id >> 8), byte(id)}) }

func sessionValue(clientID string, s *session) store.Value {
	return value(sessionSpace, clientID, "", []byte(s.owner)...)
}

func filterValue(clientID, filter string, qos wire.QoS) store.Value {
	return value(filterSpace, clientID, filter, byte(qos))
}

func receivedValue(clientID string, id uint16) store.Value {
	return value(receivedSpace, clientID, idKey(id))
}

func flightValue(clientID string, f *flight) store.Value {
	record := binary.BigEndian.AppendUint64([]byte{byte(f.state)}, f.seq)
	record = binary.BigEndian.AppendUint64(record, uint64(f.arrival))
	return value(flightSpace, clientID, idKey(f.id), append(record, f.filter...)...)
}

// visit reads one space. decode reports whether the value is well formed.
func visit(c *core.Core, space string, decode func(clientID, key string, record []byte) bool) error {
	return c.Values(space, func(name string, data []byte) error {
		clientID, key, _ := strings.Cut(name, "\x00")
		if len(data) > 0 && data[0] != formatVersion {
			return fmt.Errorf("the session of %q has format %d, and this broker reads %d; use a newer one", clientID, data[0], formatVersion)
		}
		if len(data) == 0 || !decode(clientID, key, data[1:]) {
			return fmt.Errorf("the session of %q has a damaged value in %s", clientID, space)
		}
		return nil
	})
}

func visitReceived(c *core.Core, found func(clientID string, id uint16)) error {
	return visit(c, receivedSpace, func(clientID, key string, _ []byte) bool {
		if len(key) == 2 {
			found(clientID, binary.BigEndian.Uint16([]byte(key)))
		}
		return len(key) == 2
	})
}

func loadSessions(c *core.Core) (map[string]*session, error) {
	sessions := map[string]*session{}
	of := func(clientID string) *session {
		if sessions[clientID] == nil {
			sessions[clientID] = &session{persistent: true}
		}
		return sessions[clientID]
	}
	for space, decode := range map[string]func(clientID, key string, record []byte) bool{
		sessionSpace: func(clientID, _ string, record []byte) bool {
			of(clientID).owner = string(record)
			return true
		},
		filterSpace: func(clientID, filter string, record []byte) bool {
			if len(record) != 1 || wire.QoS(record[0]) > wire.ExactlyOnce {
				return false
			}
			put(&of(clientID).filters, filter, wire.QoS(record[0]))
			return true
		},
		flightSpace: func(clientID, key string, record []byte) bool {
			if len(key) != 2 || len(record) < flightHeadSize {
				return false
			}
			f := &flight{id: binary.BigEndian.Uint16([]byte(key)), state: flightState(record[0]), stored: true}
			f.seq, f.arrival = binary.BigEndian.Uint64(record[1:]), int64(binary.BigEndian.Uint64(record[9:]))
			f.filter = string(record[flightHeadSize:])
			put(&of(clientID).flights, f.id, f)
			return true
		},
	} {
		if err := visit(c, space, decode); err != nil {
			return nil, err
		}
	}
	err := visitReceived(c, func(clientID string, id uint16) { put(&of(clientID).received, id, true) })
	for _, s := range sessions {
		s.detach()
	}
	return sessions, err
}

// storedReceived is the last reading of all sessions' QoS 2 identifiers. The store can only
// read them all, so a fleet that lost its network together shares one reading.
type storedReceived struct {
	reads atomic.Uint64

	mu sync.Mutex
	// ids is what the read with this number found.
	ids    map[string][]uint16
	number uint64
}

// of returns a client's identifiers, from a read that began after the given one.
func (r *storedReceived) of(c *core.Core, clientID string, after uint64) ([]uint16, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.number <= after {
		number, ids := r.reads.Add(1), map[string][]uint16{}
		if err := visitReceived(c, func(client string, id uint16) { ids[client] = append(ids[client], id) }); err != nil {
			return nil, err
		}
		r.ids, r.number = ids, number
	}
	return r.ids[clientID], nil
}
