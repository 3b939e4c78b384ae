package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheGuidesBlocksAreTheWholeProgram(t *testing.T) {
	guide, err := os.ReadFile("../../docs/guide.md")
	require.NoError(t, err)
	source, err := os.ReadFile("main.go")
	require.NoError(t, err)

	var pasted []string
	for _, block := range regexp.MustCompile("(?s)```go(.*?)```").FindAllSubmatch(guide, -1) {
		pasted = append(pasted, strings.Fields(string(block[1]))...)
	}
	_, program, _ := strings.Cut(string(source), "\npackage main")
	require.Equal(t, strings.Fields("package main"+program), pasted)
}
