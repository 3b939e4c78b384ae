package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/examples/internal/demo"
)

func TestReceivesWhatItSent(t *testing.T) {
	var out strings.Builder
	require.NoError(t, demo.Run(t.Context(), "", &out, run))
	require.Contains(t, out.String(), "received: Hello, Ada\nreceived: Hello, Grace\nreceived: Hello, Linus\n")
}
