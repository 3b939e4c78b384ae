// Async sends without waiting for the broker, and learns the fate of each
// message in a callback.
//
//	go run ./examples/async [-url tcp://localhost:61616]
package main

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/examples/internal/demo"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

type reading struct {
	Sensor  int     `json:"sensor"`
	Celsius float64 `json:"celsius"`
}

const count = 2000

func main() { demo.Main(run) }

func run(ctx context.Context, url string, out io.Writer) error {
	factory, err := jms.NewConnectionFactory(url)
	if err != nil {
		return err
	}
	defer factory.Close()
	tmpl, err := template.New(factory)
	if err != nil {
		return err
	}

	start := time.Now()
	var confirmed atomic.Int64
	for sensor := range count {
		// The callback runs exactly once if, and only if, SendAsync returns nil.
		err := tmpl.SendAsync(ctx, jms.Queue("example.readings"), reading{sensor, 21.5}, func(sent jms.SendResult, err error) {
			if err != nil {
				fmt.Fprintf(out, "message %s was not confirmed: %v\n", sent.MessageID, err)
				return
			}
			confirmed.Add(1)
		})
		if err != nil {
			return err
		}
	}
	if err := tmpl.Flush(ctx); err != nil { // waits for the callbacks
		return err
	}
	fmt.Fprintf(out, "the broker confirmed %d of %d messages in %v\n", confirmed.Load(), count, time.Since(start).Round(time.Millisecond))
	return nil
}
