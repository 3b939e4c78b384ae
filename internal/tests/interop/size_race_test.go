//go:build race

package interop

// The race detector checks each byte that is copied. This still spans many frames and buffers.
const large = 600 << 10
