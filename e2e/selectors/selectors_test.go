// Package selectors compares the selectors of Petrel's broker with ActiveMQ's.
package selectors

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

var queue = jms.Queue("selected")

// byPetrel lists the bodies that the broker shows to a browser with the selector.
func byPetrel(t *testing.T, b *testbroker.Broker, selector string) string {
	tmpl, err := template.New(b.Factory())
	require.NoError(t, err)
	var bodies []string
	for body, err := range template.Browse[string](t.Context(), tmpl, queue, template.Selector(selector)) {
		require.NoError(t, err, selector)
		bodies = append(bodies, body)
	}
	return fmt.Sprint(bodies)
}

// byActiveMQ gives the same for each selector, or the name of an exception. It
// calls ActiveMQ's evaluator directly, because its broker hides an exception:
// the browser just never ends.
func byActiveMQ(t *testing.T, b *testbroker.Broker, selectors []string) []string {
	file := filepath.Join(t.TempDir(), "selectors")
	require.NoError(t, os.WriteFile(file, []byte(strings.Join(selectors, "\n")), 0o600))
	output := peer.Java(t, "testdata/Select.java").Run(t, "Select", b.URL(), queue.Name(), file)
	lines := strings.Split(strings.TrimSpace(output), "\n")
	require.Len(t, lines, len(selectors))
	return lines
}

func TestGeneratedSelectorsAgreeWithActiveMQ(t *testing.T) {
	t.Parallel()
	b, g := testbroker.Start(t), generator{rand.New(rand.NewPCG(1, 2))}
	for id := range 40 {
		b.Send(queue, g.message(id), template.Priority(g.IntN(10)), template.Persistent(g.IntN(2) == 0))
	}
	var selectors []string
	for len(selectors) < 1000 {
		if selector := g.selector(g.IntN(4)); !slices.Contains(selectors, selector) {
			selectors = append(selectors, selector)
		}
	}
	everything, discriminating := byPetrel(t, b, "TRUE"), 0
	for i, want := range byActiveMQ(t, b, selectors) {
		assert.Equal(t, want, byPetrel(t, b, selectors[i]), selectors[i])
		if want != "[]" && want != everything {
			discriminating++
		}
	}
	assert.Greater(t, discriminating, len(selectors)/2, "most selectors should match some messages and not others")
}

// Where ActiveMQ departs from the JMS specification, Petrel does not.
func TestDeliberateDifferences(t *testing.T) {
	t.Parallel()
	b := testbroker.Start(t)
	b.Send(queue, &jms.Message{Body: jms.Text("m"), Properties: jms.Properties{
		"n": int32(1), "tiny": int8(1), "small": int16(1), "zero": 0.0, "single": float32(1), "word": "w",
	}})
	const match, none = "[m]", "[]"
	differences := map[string]struct{ petrel, activeMQ string }{
		"n <> absent":    {none, match}, // unknown, whichever side is null
		"absent = other": {none, match},
		"n <> 'one'":     {none, match}, // any comparison of unlike types is false
		"NOT n = 2":      {match, none}, // NOT applies to the whole comparison
		"small = tiny":   {match, none}, // numbers are promoted both ways
		"-zero = 0.0":    {match, none},
		"zero < single":  {match, "ClassCastException"},
		"-small = -1":    {match, "RuntimeException"},
		"word * 2 = 2":   {none, "RuntimeException"},
	}
	selectors := slices.Sorted(maps.Keys(differences))
	for i, got := range byActiveMQ(t, b, selectors) {
		want := differences[selectors[i]]
		assert.Equal(t, want.activeMQ, got, "ActiveMQ: %s", selectors[i])
		assert.Equal(t, want.petrel, byPetrel(t, b, selectors[i]), "Petrel: %s", selectors[i])
	}
}
