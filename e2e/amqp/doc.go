// Package amqp tries Petrel with Qpid Proton, a real AMQP 1.0 client.
package amqp
