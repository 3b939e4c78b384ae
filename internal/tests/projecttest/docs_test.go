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

var repository = os.DirFS("../../..")

// files returns the text of each file with an ending, by path.
func files(t *testing.T, ending string) map[string]string {
	found := map[string]string{}
	require.NoError(t, fs.WalkDir(repository, ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if d.IsDir() && (d.Name() == ".git" || d.Name() == "testdata") {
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

func TestEveryLinkExists(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^)#:\s]*)(?:#([^)]*))?\)`)
	code := regexp.MustCompile("(?s)```.*?```|`[^`\n]*`")
	pages := files(t, ".md")
	for name, text := range pages {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(text, ""), -1) {
			target := name
			if match[1] != "" {
				target = path.Join(path.Dir(name), match[1])
			}
			_, err := fs.Stat(repository, target)
			assert.NoError(t, err, "%s links to %s", name, match[1])
			if match[2] != "" {
				assert.Contains(t, anchors(pages[target]), match[2], "%s links to a heading of %s", name, target)
			}
		}
	}
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(page string) (names []string) {
	dropped := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		names = append(names, strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return names
}

// A page names a test alone, or after its package.
func TestEveryNamedTestExists(t *testing.T) {
	declared := map[string]bool{}
	declaration := regexp.MustCompile(`(?m)^func ((?:Test|Benchmark|Fuzz)\w+)\(`)
	for name, text := range files(t, "_test.go") {
		for _, match := range declaration.FindAllStringSubmatch(text, -1) {
			declared[match[1]], declared[path.Dir(name)+" "+match[1]] = true, true
		}
	}
	mention := regexp.MustCompile("`((?:[a-z0-9/]+ )?(?:Test|Benchmark|Fuzz)[A-Z]\\w+)`")
	pages := files(t, ".md")
	require.Regexp(t, mention, pages["docs/guarantees.md"])
	for name, text := range pages {
		for _, match := range mention.FindAllStringSubmatch(text, -1) {
			assert.True(t, declared[match[1]], "%s names %s, which does not exist", name, match[1])
		}
	}
}
