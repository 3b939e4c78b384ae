// Package suggest finds the valid name that a mistyped one most likely meant.
package suggest

import (
	"fmt"
	"strings"
)

// longestName bounds the work on hostile input; no real setting is as long.
const longestName = 128

// Nearest returns the candidate closest to name, ignoring letter case, or ""
// if none is close enough to be worth suggesting. Of equals, the first wins.
func Nearest(name string, candidates []string) string {
	if len(name) > longestName {
		return ""
	}
	name = strings.ToLower(name)
	best, bestDistance := "", len(name)/3+2
	for _, candidate := range candidates {
		lower := strings.ToLower(candidate)
		d := distance(name, lower)
		if strings.HasSuffix(lower, "."+name) || strings.HasSuffix(name, "."+lower) {
			d = min(d, 1) // a forgotten or needless prefix is one slip
		}
		if d < bestDistance && d < max(len(name), len(lower)) {
			best, bestDistance = candidate, d
		}
	}
	return best
}

// Hint returns ` (did you mean "x"?)` to append to an error message, or "".
func Hint(name string, candidates []string) string {
	if nearest := Nearest(name, candidates); nearest != "" {
		return fmt.Sprintf(" (did you mean %q?)", nearest)
	}
	return ""
}

// distance counts the insertions, deletions, substitutions and swaps of
// neighbours that turn a into b.
func distance(a, b string) int {
	older, previous, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range previous {
		previous[j] = j
	}
	for i := 1; i <= len(a); i++ {
		row[0] = i
		for j := 1; j <= len(b); j++ {
			substitution := previous[j-1]
			if a[i-1] != b[j-1] {
				substitution++
			}
			row[j] = min(substitution, previous[j]+1, row[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
		older, previous, row = previous, row, older
	}
	return previous[len(b)]
}
