package broker

// Config returns the configuration that the broker was made with, its store
// filled in. It shares the broker's slices, so it is only for reading.
func (b *Broker) Config() Config { return b.config }
