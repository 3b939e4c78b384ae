package release

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachGuaranteeNamesATestThatExists(t *testing.T) {
	root := checkout(t)
	read := func(path string) string {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(text)
	}
	named := regexp.MustCompile("`([a-z0-9/]+) (Test\\w+)`").FindAllStringSubmatch(read(filepath.Join(root, "docs", "guarantees.md")), -1)
	require.NotEmpty(t, named)
	for _, match := range named {
		files, err := filepath.Glob(filepath.Join(root, match[1], "*_test.go"))
		require.NoError(t, err)
		declares := func(file string) bool { return strings.Contains(read(file), "\nfunc "+match[2]+"(") }
		assert.True(t, slices.ContainsFunc(files, declares), "%s does not exist", match[0])
	}
}
