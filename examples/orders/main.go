// Orders shows a listener container adding consumers when a rush of orders
// arrives, and retiring them when it is over.
//
//	go run ./examples/orders [-url tcp://localhost:61616]
package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/examples/internal/demo"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// Order travels as JSON in a text message.
type Order struct {
	ID int `json:"id"`
}

const (
	shippingTime = 100 * time.Millisecond
	maxConsumers = 10
	tick         = 250 * time.Millisecond
)

var orders = jms.Queue("example.orders")

// arrivals is how many orders are placed in each tick: a morning, a rush, an evening.
var arrivals = []int{1, 1, 3, 6, 40, 40, 30, 10, 4, 2, 1, 1}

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

	var shipped atomic.Int64
	ship := func(ctx context.Context, o Order) error {
		time.Sleep(shippingTime)
		shipped.Add(1)
		return nil // acknowledges; an error would bring the order back later
	}
	listener, err := container.New(factory, orders, container.Handle(ship),
		container.ConcurrentConsumers(1), container.MaxConcurrentConsumers(maxConsumers),
		container.IdleTimeout(400*time.Millisecond))
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return listener.Run(ctx) })
	group.Go(func() error {
		defer stop()
		return trade(ctx, tmpl, listener, &shipped, out)
	})
	return group.Wait()
}

// trade places the day's orders, and draws the listener until it is idle again.
func trade(ctx context.Context, tmpl *template.Template, listener *container.Container, shipped *atomic.Int64, out io.Writer) error {
	fmt.Fprintf(out, "Each order takes %v to ship. The listener may use 1 to %d consumers.\n\n", shippingTime, maxConsumers)
	fmt.Fprintln(out, "  time  placed  shipped  consumers")
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	placed, peak := 0, 0
	for step := 0; ; step++ {
		for i := 0; step < len(arrivals) && i < arrivals[step]; i++ {
			placed++
			if _, err := tmpl.Send(ctx, orders, Order{ID: placed}); err != nil {
				return err
			}
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return ctx.Err()
		}
		consumers, done := listener.Stats().Workers, int(shipped.Load())
		peak = max(peak, consumers)
		fmt.Fprintf(out, "%5.2fs  %6d  %7d  %2d %s\n", float64(step+1)*tick.Seconds(), placed, done, consumers, strings.Repeat("█", consumers))
		if step >= len(arrivals)-1 && done >= placed && consumers == 1 {
			fmt.Fprintf(out, "\nShipped %d orders. Consumers grew from 1 to %d and shrank back to 1.\n", done, peak)
			return nil
		}
	}
}
