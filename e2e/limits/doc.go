// Package limits takes each of the broker's limits past its end, on a real
// broker that dies if it outgrows a cap on its memory.
package limits
