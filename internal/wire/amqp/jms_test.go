package amqp

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestIDsKeepTheirTypeThroughText(t *testing.T) {
	for _, id := range []any{"plain", "ID:AMQP_ULONG:x", "ID:AMQP_UUID:12", uint64(7), []byte{0xab, 1}, UUID{1, 15: 0xff}} {
		require.Equal(t, id, ParseID(IDText(id)))
		require.Equal(t, id, ParseID(MessageIDText(id)))
	}
}

func TestTextualContentTypes(t *testing.T) {
	for contentType, want := range map[string]bool{
		"text/plain": true, "Text/HTML; charset=UTF-8": true, "application/json": true, "application/soap+xml": true,
		"text/plain; charset=gbk": false, "image/png": false, "": false, ";": false,
	} {
		require.Equal(t, want, isTextual(contentType), contentType)
	}
}
