package javaprops

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEscapesAreReadAsJavaWritesThem(t *testing.T) {
	values, err := Parse("bird=\\uD83D\\uDC26\\u00e9\r\npath=c:\\\\uD83D\\\\uDC26 \r\n")
	require.NoError(t, err)
	require.Equal(t, map[string]string{"bird": "🐦é", "path": `c:\uD83D\uDC26`}, values)
}
