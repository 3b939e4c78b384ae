// Package network links Petrel and ActiveMQ by network connectors: each kind of
// link in each direction, a ring, the manual's live move, and the speed of a link.
package network
