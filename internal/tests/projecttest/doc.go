// Package projecttest holds the tests of the repository as a whole: which
// package may import which, and that the manual's snippets and links are real.
package projecttest
