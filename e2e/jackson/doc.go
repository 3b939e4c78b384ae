// Package jackson checks codec.Jackson against Java's real Jackson.
package jackson
