package projecttest

import (
	"go/doc"
	"go/parser"
	"go/token"
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryExampleRunsAndStandsAlone(t *testing.T) {
	needServers := map[string]string{"broker/store": "PostgreSQL", "broker/store/replicated": "three hosts"}
	for name, text := range files(t, "example_test.go") {
		file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.ParseComments)
		require.NoError(t, err)
		for _, example := range doc.Examples(file) {
			assert.NotNil(t, example.Play, "%s: Example%s uses a name from another file, which its reader cannot see", name, example.Name)
			if needServers[path.Dir(name)] == "" {
				assert.NotEmpty(t, example.Output, "%s: Example%s has no output, so it never runs", name, example.Name)
			}
		}
	}
}
