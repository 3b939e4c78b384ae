// Package jms is a messaging client with JMS's model and Go's manners. It
// speaks OpenWire to Petrel or ActiveMQ; importing jms/stomp, jms/mqtt or
// jms/amqp adds those protocols.
//
// Every program starts with a factory. A failover: URL reconnects, and sends
// again what was not confirmed; for one broker, "tcp://localhost:61616" will do.
//
//	factory, err := jms.NewConnectionFactory("failover:(tcp://a:61616,tcp://b:61616)")
//	...
//	defer factory.Close()
//
// A [ConnectionFactory] makes a [Connection], a connection makes a [Session],
// and a session makes a [Producer], [Consumer] or [Browser]. Goroutines may
// share any of them. Most programs start higher up, with packages template and
// container.
//
// A setting may be given in the URL, to the factory, to Connect, to a producer
// or consumer, or to one send. The later in that list wins.
package jms
