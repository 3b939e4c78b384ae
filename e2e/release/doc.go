// Package release uses the product as a newcomer would, outside the checkout: as a module
// that is fetched with git, and as packages, an image, a chart and alert rules.
package release
