package projecttest

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var repository = os.DirFS("../..")

// files returns the text of each file with an ending, by path.
func files(t *testing.T, ending string) map[string]string {
	found := map[string]string{}
	require.NoError(t, fs.WalkDir(repository, ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if d.Name() == ".git" || d.Name() == "testdata" {
			return fs.SkipDir
		}
		if !strings.HasSuffix(name, ending) {
			return nil
		}
		text, err := fs.ReadFile(repository, name)
		found[name] = string(text)
		return err
	}))
	require.NotEmpty(t, found)
	return found
}

func squeezed(code string) string { return strings.Join(strings.Fields(code), " ") }

func TestEveryGoSnippetIsAnExcerptOfCompiledCode(t *testing.T) {
	var sources strings.Builder
	for _, text := range files(t, ".go") {
		sources.WriteString(squeezed(text) + "\n")
	}
	block := regexp.MustCompile("(?ms)^ *```go\n(.*?)^ *```")
	for name, text := range files(t, ".md") {
		for _, match := range block.FindAllStringSubmatch(text, -1) {
			assert.True(t, strings.Contains(sources.String(), squeezed(match[1])), "%s: no .go file has this snippet:\n%s", name, match[1])
		}
	}
}

func TestEveryLinkAndNamedTestExists(t *testing.T) {
	declared := map[string]bool{}
	declaration := regexp.MustCompile(`(?m)^func ((?:Test|Benchmark|Fuzz)\w+)\(`)
	for _, text := range files(t, "_test.go") {
		for _, match := range declaration.FindAllStringSubmatch(text, -1) {
			declared[match[1]] = true
		}
	}
	link := regexp.MustCompile(`\]\(([^)#:\s]+)(?:#[^)]*)?\)`)
	mention := regexp.MustCompile("`((?:Test|Benchmark|Fuzz)[A-Z]\\w+)`")
	code := regexp.MustCompile("(?s)```.*?```|`[^`\n]*`")
	for name, text := range files(t, ".md") {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(text, ""), -1) {
			_, err := fs.Stat(repository, path.Join(path.Dir(name), match[1]))
			assert.NoError(t, err, "%s links to %s", name, match[1])
		}
		for _, match := range mention.FindAllStringSubmatch(text, -1) {
			assert.True(t, declared[match[1]], "%s names %s, which does not exist", name, match[1])
		}
	}
}
