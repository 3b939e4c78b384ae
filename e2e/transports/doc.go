// Package transports tests the broker's ports against the Java client, a
// browser and nginx, the Go client's TLS against ActiveMQ, and what a petrel
// process pays for idle and ill-behaved connections.
package transports
