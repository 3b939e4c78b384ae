package suggest_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/petrel/petrel/internal/suggest"
)

func TestNearest(t *testing.T) {
	names := []string{"maximumConnections", "wireFormat.maxFrameSize", "needClientAuth", "ssl", "jms.clientID"}
	for typed, want := range map[string]string{
		"maximumCon nections":     "maximumConnections",
		"wireformat.maxframesize": "wireFormat.maxFrameSize",
		"requireClientAuth":       "needClientAuth",
		"sls":                     "ssl",
		"clientId":                "jms.clientID",
		"colour":                  "",
		"":                        "",
		strings.Repeat("a", 1e6):  "",
	} {
		assert.Equal(t, want, suggest.Nearest(typed, names), "%.30s", typed)
	}
}

func TestHint(t *testing.T) {
	assert.Equal(t, ` (did you mean "prefetch"?)`, suggest.Hint("prefech", []string{"prefetch"}))
	assert.Empty(t, suggest.Hint("colour", []string{"prefetch"}))
}
