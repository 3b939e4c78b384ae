package stomp

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Version is a version of the protocol. The zero value means "not yet agreed".
type Version uint8

// The versions.
const (
	V10 Version = iota + 1
	V11
	V12
)

// SupportedVersions lists every version, as a header does.
const SupportedVersions = "1.0,1.1,1.2"

// String returns the version as a header gives it.
func (v Version) String() string { return [...]string{"", "1.0", "1.1", "1.2"}[v] }

// Negotiate returns the highest known version in a comma-separated list. An
// empty list means 1.0.
func Negotiate(list string) (best Version, found bool) {
	if list == "" {
		return V10, true
	}
	for name := range strings.SplitSeq(list, ",") {
		for v := V10; v <= V12; v++ {
			if strings.TrimSpace(name) == v.String() {
				best = max(best, v)
			}
		}
	}
	return best, best != 0
}

// HeartBeat is one side's heart-beat header. Zero means none in that direction.
type HeartBeat struct {
	// Send is the shortest interval at which this side can send.
	Send time.Duration
	// Receive is the interval at which it would like to hear from the other.
	Receive time.Duration
}

// ParseHeartBeat reads a heart-beat header. An empty one means no heart-beats.
func ParseHeartBeat(header string) (HeartBeat, error) {
	if header == "" {
		return HeartBeat{}, nil
	}
	first, second, _ := strings.Cut(header, ",")
	send, sendErr := strconv.ParseUint(strings.TrimSpace(first), 10, 32)
	receive, receiveErr := strconv.ParseUint(strings.TrimSpace(second), 10, 32)
	if sendErr != nil || receiveErr != nil {
		return HeartBeat{}, fmt.Errorf("%w: heart-beat %.40q is not two counts of milliseconds, as in 10000,10000", ErrMalformed, header)
	}
	return HeartBeat{time.Duration(send) * time.Millisecond, time.Duration(receive) * time.Millisecond}, nil
}

// String returns the header's value.
func (h HeartBeat) String() string {
	return fmt.Sprintf("%d,%d", h.Send.Milliseconds(), h.Receive.Milliseconds())
}

// Agree returns the intervals in force for this side, given the peer's header.
func (h HeartBeat) Agree(peer HeartBeat) HeartBeat {
	interval := func(can, wanted time.Duration) time.Duration {
		if can == 0 || wanted == 0 {
			return 0
		}
		return max(can, wanted)
	}
	return HeartBeat{Send: interval(h.Send, peer.Receive), Receive: interval(peer.Send, h.Receive)}
}
