package codec_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/jms"
)

type Refund struct{ ID int }

func decodes[T any](c codec.Codec, typeID string) error {
	m := jms.NewTextMessage(`{"id":7}`)
	m.SetProperty("_type", typeID)
	_, err := codec.As[T](c, m)
	return err
}

func TestABodyDoesNotDecodeAsAnotherTypeThanItsID(t *testing.T) {
	order, refund := codec.TypeID[Order]("com.example.Order"), codec.TypeID[Refund]("com.example.Refund")
	for _, c := range []codec.Codec{codec.New(order, refund), codec.New(order), codec.New(refund)} {
		assert.ErrorIs(t, decodes[Order](c, "com.example.Refund"), codec.ErrDecode)
		assert.ErrorContains(t, decodes[*Order](c, "com.example.Refund"), `"com.example.Refund"`)
		assert.NoError(t, decodes[Refund](c, "com.example.Refund"))
		assert.NoError(t, decodes[Order](c, ""))

		assert.NoError(t, decodes[map[string]any](c, "com.example.Refund"))
		assert.NoError(t, decodes[json.RawMessage](c, "com.example.Refund"))
		assert.NoError(t, decodes[struct{ ID int }](c, "com.example.Refund"))
		assert.NoError(t, decodes[string](c, "com.example.Refund"))
	}
	assert.Error(t, decodes[Order](codec.New(order), "org.other.Order"))
}

func TestATypeMayHaveSeveralNames(t *testing.T) {
	assert.NoError(t, decodes[Order](codec.Default(), "com.example.PurchaseDto"))
	assert.NoError(t, decodes[Order](codec.New(codec.TypeID[Order]("order")), "com.example.Shop$Order"))
	assert.NoError(t, decodes[Order](codec.New(codec.TypeID[Order]("com.example.Order")), "order"))

	c := codec.New(codec.TypeID[Order]("purchase"), codec.TypeID[Order]("order"))
	assert.NoError(t, decodes[Order](c, "purchase"))
	assert.Equal(t, "order", roundTrip(t, c, cafe, jms.TextBody).Properties["_type"])
}

func TestAnotherClassWithNoneOfTheFieldsIsRefusedWithNoTypeID(t *testing.T) {
	decode := func(typeID, body string) error {
		_, err := codec.As[*Order](codec.Default(), &jms.Message{Body: jms.Text(body), Properties: jms.Properties{"_type": typeID}})
		return err
	}
	assert.ErrorContains(t, decode("com.example.Refund", `{"amount":5}`), `"com.example.Refund"`)
	assert.NoError(t, decode("com.example.Order", `{"amount":5}`))
	assert.NoError(t, decode("com.example.PurchaseDto", `{"amount":5,"id":0}`))
	assert.NoError(t, decode("com.example.PurchaseDto", `{}`))
}
