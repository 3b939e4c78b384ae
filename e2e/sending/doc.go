// Package sending checks a template's receives and requests against a real ActiveMQ.
package sending
