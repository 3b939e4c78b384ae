//go:build !race

package interop

const large = 10 << 20
