// Package migrate tests "petrel migrate" from a real ActiveMQ to a real petrel process.
package migrate
