// Package migrate tests both ways off a real ActiveMQ onto a real petrel process:
// "petrel import --activemq" and "petrel migrate".
package migrate
