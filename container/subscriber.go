package container

// Subscription returns the client id and the name of the durable subscription
// that the message came through. The name is empty if there is none.
func (d *Delivery) Subscription() (clientID, name string) {
	if d.runner == nil {
		return "", ""
	}
	return d.runner.c.clientID, d.runner.c.consumer.Durable
}
