package driver

import (
	"fmt"
	"sync"
)

var drivers sync.Map // protocol → Driver

// Register makes d serve every URL scheme of a protocol: "openwire", "stomp",
// "mqtt" or "amqp". It is meant for an init function, and panics if the
// protocol has a driver already.
func Register(protocol string, d Driver) {
	if _, taken := drivers.LoadOrStore(protocol, d); taken {
		panic(fmt.Sprintf("jms/driver: %s is registered twice", protocol))
	}
}

// Lookup returns a protocol's driver.
func Lookup(protocol string) (Driver, bool) {
	d, ok := drivers.Load(protocol)
	if !ok {
		return nil, false
	}
	return d.(Driver), true
}
