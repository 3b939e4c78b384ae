// Package simulation_test runs containers, plain consumers and the broker through
// seeded stories of failure, and checks the rules of a message's fate after every step:
//
//  1. Nothing vanishes.
//  2. Only its own failure counts against a message.
//  3. A retry policy means what it says.
//  4. A message's trouble is its own.
//  5. A message has one identity, and a replay reaches only where it failed.
//  6. One owner settles a message.
//
// A seed fixes the listeners, the messages and the steps. Goroutines that run at
// the same simulated instant may still take turns differently from run to run.
// PETREL_LONG=1 runs 20,000 seeds, which needs -timeout 30m.
package simulation_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

const stepsPerSeed, longSeeds = 30, 20_000

// onceFailed is the later seeds that have found a fault, which the short form runs too.
var onceFailed = []uint64{913, 3602, 9335, 14442, 19224}

func TestAMessagesFate(t *testing.T) {
	seeds := uint64(200)
	if os.Getenv("PETREL_LONG") == "1" {
		seeds = longSeeds
	}
	for seed := range uint64(longSeeds) {
		if seed >= seeds && !slices.Contains(onceFailed, seed) {
			continue
		}
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { simulate(t, seed) })
		})
	}
}

func simulate(t *testing.T, seed uint64) {
	w := newWorld(t, rand.New(rand.NewPCG(seed, 0)))
	defer w.close()
	defer func() {
		if story := w.model.story(); story != "" {
			t.Errorf("%s\nTo run it alone: PETREL_LONG=1 go test ./internal/tests/simulation -run '/^seed=%d$'", story, seed)
		}
	}()
	for range stepsPerSeed {
		w.step()
		if !w.check() {
			return
		}
	}

	w.model.tell("all faults end")
	w.closeIdlers()
	w.resume()
	for end := time.Now().Add(w.model.timeToFinish()); w.check() && !w.model.finished(); time.Sleep(patience) {
		if time.Now().After(end) {
			w.model.checkAllEnded()
		}
	}
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func oneIn(r *rand.Rand, n int) bool { return r.IntN(n) == 0 }
