// Package config serves sample activemq.xml files with real petrel processes, compares
// Petrel's permissions with ActiveMQ's, reloads under load, and logs in through slapd.
package config
