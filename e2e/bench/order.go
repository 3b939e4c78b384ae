package main

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"
)

// order is the realistic message's body.
type order struct {
	Number   int       `json:"number"`
	Customer string    `json:"customer"`
	Placed   time.Time `json:"placed"`
	Paid     bool      `json:"paid"`
	ShipTo   address   `json:"shipTo"`
	Tags     []string  `json:"tags,omitempty"`
	Lines    []line    `json:"lines,omitempty"`
}

type address struct {
	Name    string `json:"name"`
	Street  string `json:"street"`
	City    string `json:"city"`
	Country string `json:"country"`
}

type line struct {
	SKU         string  `json:"sku"`
	Description string  `json:"description"`
	Quantity    int     `json:"quantity"`
	Price       float64 `json:"price"`
}

const (
	groups    = 256
	orderType = "OrderPlaced"
)

var customers = func() (names [groups]string) {
	for i := range names {
		names[i] = "customer-" + strconv.Itoa(i)
	}
	return names
}()

// order returns an order whose JSON is as near to the workload's size as whole lines allow.
func (w workload) order() order {
	if !w.json {
		return order{}
	}
	o := order{
		Customer: customers[0], Placed: time.Date(2026, 3, 4, 5, 6, 7, 89e6, time.UTC), Paid: true,
		ShipTo: address{"Zoë Martin", "12 Rue des Lilas", "Lyon", "FR"}, Tags: []string{"gift", "express"},
	}
	for length := jsonLength(o); ; {
		n := len(o.Lines)
		next := line{fmt.Sprintf("SKU-%06d", n*7919), "Stainless steel kettle, 1.7 litres", 1 + n%5, float64(1999+n*37) / 100}
		if length+jsonLength(next)/2 > w.size {
			return o
		}
		o.Lines = append(o.Lines, next)
		length += jsonLength(next) + 1
	}
}

func jsonLength(v any) int {
	data, _ := json.Marshal(v) // these types always encode
	return len(data)
}

// numberOf reads the number that [stamp] wrote.
func numberOf(body []byte) int { return int(binary.BigEndian.Uint32(body[4:])) }

func (o order) numbered(n int) order {
	o.Number, o.Customer = n, customers[n%groups]
	return o
}

// handleAs checks every field of got against the sample, and hands on its stamp.
func (o order) handleAs(got order, handle func([]byte) error) error {
	if got.Number < 0 || got.Customer != customers[got.Number%groups] || !got.Placed.Equal(o.Placed) || got.Paid != o.Paid ||
		got.ShipTo != o.ShipTo || !slices.Equal(got.Tags, o.Tags) || !slices.Equal(got.Lines, o.Lines) {
		return errors.New("an order was altered")
	}
	return handle(stamp(make([]byte, headerSize), 0, got.Number))
}

// handleJSON is handleAs for a client that leaves decoding to the program.
func (o order) handleJSON(data []byte, handle func([]byte) error) error {
	var got order
	if err := json.Unmarshal(data, &got); err != nil {
		return err
	}
	return o.handleAs(got, handle)
}

type property struct {
	name  string
	value any
}

// headers are what the realistic message carries besides its body and type.
type headers struct {
	correlationID, group string
	properties           [8]property
}

func headersOf(n int) headers {
	return headers{"checkout-" + strconv.Itoa(n), customers[n%groups], [...]property{
		{"tenant", "acme-retail"}, {"region", [...]string{"eu-west", "us-east", "ap-south"}[n%3]}, {"source", "checkout-service"},
		{"schemaVersion", 3}, {"attempt", int32(1)}, {"createdAt", 1772600767000 + int64(n)}, {"total", float64(n%50000) / 100}, {"express", n%2 == 0},
	}}
}

// textOf is for a protocol whose headers are strings.
func textOf(value any) string {
	if text, ok := value.(string); ok {
		return text
	}
	return fmt.Sprint(value)
}
