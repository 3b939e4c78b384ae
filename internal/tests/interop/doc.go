// Package interop holds the tests that span protocols: every sender with every
// receiver, the framework over every driver, and the table of features.
package interop
