package main

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/examples/internal/demo"
)

func TestConsumersGrowAndShrink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, demo.Run(t.Context(), "", &out, run))
		require.Contains(t, out.String(), "Shipped 139 orders. Consumers grew from 1 to 10 and shrank back to 1.")
	})
}
