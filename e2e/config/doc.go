// Package config serves sample activemq.xml files with real petrel processes, compares
// Petrel's permissions with ActiveMQ's, reloads under load, logs in through slapd,
// and runs the client commands against ActiveMQ and a frozen broker.
package config
