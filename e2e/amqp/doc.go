// Package amqp tests Petrel's broker with Qpid Proton, and its AMQP driver with
// RabbitMQ and a petrel process.
package amqp
