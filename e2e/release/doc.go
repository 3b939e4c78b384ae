// Package release uses the committed tree as a newcomer would: as a module that
// is fetched with git, from a directory outside the checkout.
package release
