package jms

// BrokerHost returns the host of the factory's broker, for traces and metrics.
// If the URL lists several it is one that is connected, or else empty.
func (f *ConnectionFactory) BrokerHost() string {
	if len(f.endpoints) == 1 {
		return f.endpoints[0].uri.Host
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for c := range f.connections {
		if l := c.link.Load(); l != nil && !l.isLost() {
			return l.endpoint.uri.Host
		}
	}
	return ""
}
