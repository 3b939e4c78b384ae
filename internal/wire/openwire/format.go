package openwire

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/petrel/petrel/internal/wire/extension"
	"github.com/petrel/petrel/internal/wire/primitive"
)

const (
	// Version is the newest version of the protocol that this package speaks.
	Version = 12
	// DefaultMaxFrameSize is the largest frame accepted unless set otherwise.
	DefaultMaxFrameSize = 100 << 20

	magic = "ActiveMQ"
	// extensionsKey is in an offer of Petrel's. Other peers pass over a key that they do not know.
	extensionsKey = "PetrelExtensions"
	// Java never finishes evicting from a cache smaller than this.
	minCacheSize = 100
	// Java takes an agreed size of 0 to mean this many slots.
	unsetCacheSize = math.MaxInt16 / 2
)

// Format is the settings that one side offers, or that both have agreed.
type Format struct {
	Version    int
	Tight      bool
	Cache      bool
	StackTrace bool
	TCPNoDelay bool
	CacheSize  int
	// Extended adds Petrel's own fields and acknowledgements.
	Extended bool
	// MaxFrameSize limits frames in both directions. 0 is no limit.
	MaxFrameSize int64
	// MaxInactivity is how long a silent peer is kept. 0 is for ever.
	MaxInactivity time.Duration
	// InitialDelay is the wait before silence begins to count.
	InitialDelay time.Duration
	// PeerName and PeerVersion are the provider that the peer's offer named, if any.
	PeerName, PeerVersion string
}

// DefaultFormat is what Java offers, with a limit on frames, and with a cache that
// holds 2,000 destinations where both sides are Petrel.
func DefaultFormat() Format {
	return Format{
		Version: Version, Tight: true, Cache: true, StackTrace: true, TCPNoDelay: true, CacheSize: 8192,
		MaxFrameSize: DefaultMaxFrameSize, MaxInactivity: 30 * time.Second, InitialDelay: 10 * time.Second,
	}
}

// WireFormatInfo is an offer, the first frame in each direction. Its header is
// not on the wire.
type WireFormatInfo struct {
	Header
	Version    int32
	Properties []byte // a primitive map
}

// Code implements [DataStructure].
func (*WireFormatInfo) Code() Code { return CodeWireFormatInfo }

func (w *WireFormatInfo) fields(c *codec) {
	if !c.decoding {
		c.buf = append(c.buf, magic...)
	} else if string(c.take(len(magic))) != magic {
		c.failf("the offer does not start with %q", magic)
	}
	c.int32(&w.Version)
	c.bytes(&w.Properties)
}

// offered is f with its cache size moved into the range that Java can use.
func (f Format) offered() Format {
	f.CacheSize = min(max(f.CacheSize, minCacheSize), math.MaxInt16)
	return f
}

// AppendOffer appends the frame that offers f.
func (f Format) AppendOffer(dst []byte) []byte {
	f = f.offered()
	offer := map[string]any{
		"TightEncodingEnabled":             f.Tight,
		"CacheEnabled":                     f.Cache,
		"StackTraceEnabled":                f.StackTrace,
		"TcpNoDelayEnabled":                f.TCPNoDelay,
		"SizePrefixDisabled":               false,
		"CacheSize":                        int32(f.CacheSize),
		"MaxFrameSize":                     cmp.Or(f.MaxFrameSize, math.MaxInt64),
		"MaxFrameSizeEnabled":              true,
		"MaxInactivityDuration":            f.MaxInactivity.Milliseconds(),
		"MaxInactivityDurationInitalDelay": f.InitialDelay.Milliseconds(),
		"ProviderName":                     "Petrel",
		"PlatformDetails":                  "Go",
	}
	if f.Extended {
		offer[extensionsKey] = int32(extension.Version)
	}
	// Neither step can fail: the values are of known types and small.
	properties, _ := primitive.EncodeMap(offer)
	dst, _ = NewEncoder(Format{Version: Version}).Append(dst, &WireFormatInfo{Version: int32(f.Version), Properties: properties})
	return dst
}

// Agree combines f with the peer's offer, as the peer does with ours.
func (f Format) Agree(peer *WireFormatInfo) (Format, error) {
	if peer.Version < 1 {
		return Format{}, fmt.Errorf("%w: the peer offers version %d", ErrMalformed, peer.Version)
	}
	offer, err := primitive.DecodeMap(peer.Properties)
	if err != nil {
		return Format{}, fmt.Errorf("%w: the peer's offer: %w", ErrMalformed, err)
	}
	number := func(key string) int64 {
		switch n := offer[key].(type) {
		case int32:
			return max(int64(n), 0)
		case int64:
			return max(n, 0)
		}
		return 0
	}
	shorter := func(ours time.Duration, key string) time.Duration {
		return time.Duration(min(ours.Milliseconds(), number(key))) * time.Millisecond
	}
	f = f.offered()
	f.PeerName, _ = offer["ProviderName"].(string)
	f.PeerVersion, _ = offer["ProviderVersion"].(string)
	f.Version = min(f.Version, int(peer.Version))
	f.Tight = f.Tight && offer["TightEncodingEnabled"] == true
	f.Cache = f.Cache && offer["CacheEnabled"] == true
	f.StackTrace = f.StackTrace && offer["StackTraceEnabled"] == true
	f.TCPNoDelay = f.TCPNoDelay && offer["TcpNoDelayEnabled"] == true
	f.Extended = f.Extended && number(extensionsKey) >= extension.Version
	f.CacheSize = int(cmp.Or(min(int64(f.CacheSize), number("CacheSize")), unsetCacheSize))
	if limit := number("MaxFrameSize"); limit > 0 && (f.MaxFrameSize == 0 || limit < f.MaxFrameSize) {
		f.MaxFrameSize = limit
	}
	f.MaxInactivity = shorter(f.MaxInactivity, "MaxInactivityDuration")
	f.InitialDelay = shorter(f.InitialDelay, "MaxInactivityDurationInitalDelay")
	return f, nil
}

// frameLimit is the largest value that a frame's size field may have.
func (f Format) frameLimit() int {
	if f.MaxFrameSize <= 0 {
		return math.MaxInt32
	}
	return int(min(f.MaxFrameSize, math.MaxInt32))
}

func frameTooLarge(size int64, limit int) error {
	return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrFrameTooLarge, size, limit)
}
