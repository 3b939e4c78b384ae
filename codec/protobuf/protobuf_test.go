package protobuf_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/codec/protobuf"
	"github.com/petrel/petrel/jms"
)

func TestTheContentTypeSelectsProtobuf(t *testing.T) {
	m, err := codec.New(codec.Write(protobuf.Format)).Encode(wrapperspb.String("tea"))
	require.NoError(t, err)
	assert.Equal(t, jms.Bytes([]byte("\x0A\x03tea")), m.Body)

	got, err := codec.As[*wrapperspb.StringValue](codec.New(codec.Read(protobuf.Format)), m)
	require.NoError(t, err)
	assert.Equal(t, "tea", got.GetValue())

	_, err = codec.As[*wrapperspb.StringValue](codec.Default(), m)
	assert.ErrorContains(t, err, "application/x-protobuf")
}

func TestWhatIsNotProtobufIsRefused(t *testing.T) {
	c := codec.New(codec.Write(protobuf.Format))
	_, err := c.Encode(struct{}{})
	assert.ErrorContains(t, err, "not a proto.Message")
	_, err = codec.As[struct{}](c, jms.NewBytesMessage(nil))
	assert.ErrorContains(t, err, "not a proto.Message")
	_, err = codec.As[*wrapperspb.StringValue](c, jms.NewBytesMessage([]byte{0x0A, 0x09}))
	assert.ErrorIs(t, err, codec.ErrDecode)
}
