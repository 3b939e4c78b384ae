package codec_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/jms"
)

type Order struct {
	ID   int    `json:"id" xml:"id"`
	Item string `json:"item" xml:"item"`
}

func (o *Order) String() string { return o.Item }

var cafe = Order{ID: 7, Item: "café"}

func roundTrip[T any](t *testing.T, c codec.Codec, v T, kind jms.BodyKind) *jms.Message {
	t.Helper()
	m, err := c.Encode(v)
	require.NoError(t, err)
	assert.Equal(t, kind, m.Body.Kind())
	got, err := codec.As[T](c, m)
	require.NoError(t, err)
	assert.Equal(t, v, got)
	return m
}

func TestEachTypeTravelsInItsKindOfMessage(t *testing.T) {
	c := codec.Default()
	roundTrip(t, c, "héllo", jms.TextBody)
	roundTrip(t, c, []byte{0, 0xFF}, jms.BytesBody)
	roundTrip(t, c, map[string]any{"n": int32(1)}, jms.MapBody)
	roundTrip(t, c, jms.Stream("a", true), jms.StreamBody)
	roundTrip(t, c, &cafe, jms.TextBody)
	roundTrip(t, c, []int{1, 2}, jms.TextBody)
	roundTrip(t, codec.New(codec.AsBytes()), cafe, jms.BytesBody)
	roundTrip(t, codec.New(codec.Write(codec.XML)), cafe, jms.TextBody)
	roundTrip(t, codec.New(codec.Write(codec.JSON)), map[string]any{"n": 1.5}, jms.TextBody)
	for _, v := range []any{"text", []byte{1}, map[string]any{"a": "b"}} {
		m, err := c.Encode(v)
		require.NoError(t, err)
		got, err := codec.As[any](c, m)
		require.NoError(t, err)
		assert.Equal(t, v, got)
	}
}

func TestAStructCarriesNoGoTypeName(t *testing.T) {
	m := roundTrip(t, codec.Default(), cafe, jms.TextBody)
	assert.Equal(t, `{"id":7,"item":"café"}`, m.Body.String())
	assert.Equal(t, "application/json", m.ContentType)
	assert.Empty(t, m.Properties)
	assert.Empty(t, m.Type)
}

func TestBodiesAsOthersWriteThem(t *testing.T) {
	const json, xml = `{"id":7,"item":"café"}`, `<order><id>7</id><item>café</item></order>`
	const latin1Declaration = `<?xml version="1.0" encoding="ISO-8859-1"?>`
	utf16 := []byte{0xFE, 0xFF}
	for _, r := range json {
		utf16 = append(utf16, byte(r>>8), byte(r))
	}
	for name, m := range map[string]jms.Message{
		"no content type":        {Body: jms.Text(json)},
		"bytes":                  {Body: jms.Bytes([]byte(json))},
		"BOM and CRLF":           {Body: jms.Text("\uFEFF\r\n" + json + "\r\n")},
		"letter case, parameter": {Body: jms.Text(json), ContentType: "Application/JSON; charset=ISO-8859-1"},
		"suffix":                 {Body: jms.Text(json), ContentType: "application/vnd.shop.order+json"},
		"plain text":             {Body: jms.Text(json), ContentType: "text/plain"},
		"Latin-1":                {Body: jms.Bytes([]byte("{\"id\":7,\"item\":\"caf\xE9\"}")), ContentType: "application/json;charset=iso-8859-1"},
		"UTF-16":                 {Body: jms.Bytes(utf16)},
		"XML":                    {Body: jms.Text(xml), ContentType: "text/xml"},
		"XML, stale declaration": {Body: jms.Text(latin1Declaration + xml), ContentType: "application/xml"},
		"XML in Latin-1":         {Body: jms.Bytes([]byte(latin1Declaration + "<o><id>7</id><item>caf\xE9</item></o>")), ContentType: "application/xml"},
		"map":                    {Body: jms.Map(map[string]any{"id": int64(7), "item": "café"})},
	} {
		got, err := codec.As[Order](codec.Default(), &m)
		if assert.NoError(t, err, name) {
			assert.Equal(t, cafe, got, name)
		}
	}
}

func TestABadBodyNamesItsFault(t *testing.T) {
	for want, m := range map[string]jms.Message{
		"invalid character":       {Body: jms.Text("hello")},
		"Order.id of type int":    {Body: jms.Text(`{"id":"seven"}`)},
		"JSON null":               {Body: jms.Text(" null ")},
		"empty":                   {},
		"object":                  {Body: jms.Object([]byte{0xAC, 0xED})},
		"not UTF-8":               {Body: jms.Bytes([]byte("{\"item\":\"caf\xE9\"}"))},
		`charset "klingon"`:       {Body: jms.Bytes([]byte("{}")), ContentType: "application/json; charset=klingon"},
		`"application/avro" is n`: {Body: jms.Bytes([]byte{1}), ContentType: "application/avro"},
		"no XML element":          {Body: jms.Text("{}"), ContentType: "text/xml"},
	} {
		_, err := codec.As[Order](codec.Default(), &m)
		assert.ErrorIs(t, err, codec.ErrDecode, want)
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, "codec_test.Order")
	}
}

func TestATypeIDChoosesTheTypeOfAnInterface(t *testing.T) {
	c := codec.New(codec.TypeIDProperty("kind"), codec.TypeID[Order]("order"))
	m := roundTrip[fmt.Stringer](t, c, &cafe, jms.TextBody)
	assert.Equal(t, jms.Properties{"kind": "order"}, m.Properties)

	m.SetProperty("kind", "refund")
	_, err := codec.As[fmt.Stringer](c, m)
	assert.ErrorContains(t, err, `property kind is "refund"`)
}

func TestEncodingAMessageCopiesIt(t *testing.T) {
	original := jms.NewTextMessage("x")
	m, err := codec.Default().Encode(original)
	require.NoError(t, err)
	m.SetProperty("added", true)
	assert.Empty(t, original.Properties)

	same, err := codec.As[*jms.Message](codec.Default(), original)
	require.NoError(t, err)
	assert.Same(t, original, same)
}

func TestNothingIsSentThatCouldNotBeRead(t *testing.T) {
	c := codec.Default()
	_, err := c.Encode((*Order)(nil))
	assert.ErrorContains(t, err, "nil *codec_test.Order")

	m, err := c.Encode([]Order(nil))
	require.NoError(t, err)
	list, err := codec.As[[]Order](c, m)
	assert.NoError(t, err)
	assert.Empty(t, list)
	index, err := codec.As[map[string]Order](c, m)
	assert.NoError(t, err)
	assert.Empty(t, index)
}
