package selector

import (
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRegularExpressionsAreWeighedAndBounded(t *testing.T) {
	for text, want := range map[string]string{
		"REGEX('" + strings.Repeat("a", 4097) + "', x)":             "may have 4096 bytes",
		"REGEX('" + strings.Repeat("a{999}", 100) + "', x)":         "over 1048576 bytes",
		strings.Repeat(`REGEX('\pL', x) OR `, 1000) + "x":           "over 1048576 bytes",
		"REPLACE(x, '" + strings.Repeat("()", 33) + "', 'y') = 'z'": "32 groups",
	} {
		_, err := Compile(text)
		require.ErrorContains(t, err, want)
	}

	for _, text := range []string{"REGEX('a{999}', x)", `REGEX('^[a-f0-9]{200}$', x)`, `REGEX('\pL\pN', x)`} {
		var before, after runtime.MemStats
		kept := make([]*Selector, 50)
		runtime.GC()
		runtime.ReadMemStats(&before)
		for i := range kept {
			kept[i], _ = Compile(text)
		}
		runtime.GC()
		runtime.ReadMemStats(&after)
		require.Less(t, (int(after.HeapAlloc)-int(before.HeapAlloc))/len(kept), 2*kept[0].Weight(), text)
	}
}
