package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// timeRequests makes one non-persistent request at a time.
func timeRequests(ctx context.Context, c client, broker *server, length time.Duration) (result sample, err error) {
	err = within(ctx, func(s *scope) error {
		request, err := c.echo(s, freshName())
		if err != nil {
			return err
		}
		body, want := filler(standardSize), filler(standardSize)
		took := make([]time.Duration, 0, 1<<16)
		// The first request opens connections, which JmsBench does before its clock starts too.
		if _, err := request(body); err != nil {
			return err
		}
		watch := startStopwatch(broker)
		for start := time.Now(); start.Sub(watch.began) < length; start = time.Now() {
			n := len(took)
			reply, err := request(stamp(body, 0, n))
			took = append(took, time.Since(start))
			if err != nil {
				return err
			}
			if _, seq, err := verify(reply, want); err != nil || seq != n {
				return fmt.Errorf("request %d got a wrong reply", n)
			}
		}
		result = watch.stop(int64(len(took)))
		slices.Sort(took)
		result.P50, result.P99 = took[len(took)/2].Seconds()*1e6, took[len(took)*99/100].Seconds()*1e6
		return nil
	})
	return result, err
}
