package codec_test

import (
	"fmt"
	"log"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/jms"
)

func ExampleAs() {
	type Order struct {
		ID int `xml:"id"`
	}
	m := &jms.Message{Body: jms.Text("<order><id>7</id></order>"), ContentType: "text/xml"}
	order, err := codec.As[Order](codec.Default(), m)
	fmt.Println(order.ID, err)
	// Output: 7 <nil>
}

// Spring's MappingJackson2MessageConverter needs a property that names the type.
func ExampleTypeID() {
	type Order struct {
		ID   int    `json:"id"`
		Item string `json:"item"`
	}
	spring := codec.New(
		codec.TypeIDProperty("_type"),
		codec.TypeID[Order]("com.example.Order"),
	)
	m, err := spring.Encode(Order{ID: 7, Item: "tea"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(m.Properties["_type"], m.Body)
	// Output: com.example.Order {"id":7,"item":"tea"}
}
