// Package formats keeps a data directory that the first release of each format
// wrote, with one of everything that the broker stores. Every later release must
// open it. Never rewrite one: after a change of format, add another with
//
//	go test ./formats -write v2
package formats
