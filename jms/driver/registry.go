package driver

import (
	"fmt"
	"sync"
)

var drivers sync.Map // scheme → Driver

// Register makes d serve URLs with the given lower-case schemes. It is meant
// for an init function, and panics if a scheme is taken.
func Register(d Driver, schemes ...string) {
	for _, scheme := range schemes {
		if _, taken := drivers.LoadOrStore(scheme, d); taken {
			panic(fmt.Sprintf("jms/driver: scheme %q is registered twice", scheme))
		}
	}
}

// Lookup returns the driver that serves a scheme.
func Lookup(scheme string) (Driver, bool) {
	d, ok := drivers.Load(scheme)
	if !ok {
		return nil, false
	}
	return d.(Driver), true
}
