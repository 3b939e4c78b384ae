// Package console drives the web console of a real petrel process in headless Chromium.
package console
