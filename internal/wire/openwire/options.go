package openwire

import (
	"fmt"
	"math"

	"github.com/petrel/petrel/internal/uri"
)

// ReadOptions sets f from a URI's wireFormat options, all but maxFrameSize,
// which every protocol has.
func (f *Format) ReadOptions(options *uri.Options) {
	if options.Int("wireFormat.version", &f.Version, 1) && f.Version > Version {
		options.Reject("wireFormat.version", fmt.Sprintf("the newest version is %d", Version))
	}
	options.Bool("wireFormat.tightEncodingEnabled", &f.Tight)
	options.Bool("wireFormat.cacheEnabled", &f.Cache)
	options.Bool("wireFormat.stackTraceEnabled", &f.StackTrace)
	options.Bool("wireFormat.tcpNoDelayEnabled", &f.TCPNoDelay)
	if options.Int("wireFormat.cacheSize", &f.CacheSize, 0) && f.offered().CacheSize != f.CacheSize {
		options.Note("wireFormat.cacheSize", fmt.Sprintf("it is kept from %d to %d, the range that Java can use", minCacheSize, math.MaxInt16))
	}
	options.Duration("wireFormat.maxInactivityDuration", &f.MaxInactivity)
	options.Duration("wireFormat.maxInactivityDurationInitalDelay", &f.InitialDelay)
	f.MaxInactivity, f.InitialDelay = max(f.MaxInactivity, 0), max(f.InitialDelay, 0)
	options.Ignore("every frame states its size, which any peer accepts", "wireFormat.sizePrefixDisabled")
	options.Ignore("wireFormat.maxFrameSize is always enforced", "wireFormat.maxFrameSizeEnabled")
}
