// Package config serves sample activemq.xml files with real petrel processes,
// and compares Petrel's permissions with ActiveMQ's.
package config
