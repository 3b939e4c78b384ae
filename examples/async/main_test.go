package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/examples/internal/demo"
)

func TestEverySendIsConfirmed(t *testing.T) {
	var out strings.Builder
	require.NoError(t, demo.Run(t.Context(), "", &out, run))
	require.Contains(t, out.String(), "confirmed 2000 of 2000 messages")
}
