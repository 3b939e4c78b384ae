package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"
)

// What is measured besides the workloads.
const (
	startUp = "start"
	backlog = "backlog"
	// These appear only in results.
	peakMemory     = "peak"
	besideBacklog  = "beside-backlog"
	throughBacklog = "through-backlog"
	noBacklog      = "no-backlog"
	smallRestart   = "restart-tenth"
	largeRestart   = "restart"
)

// settleTime is how long a new broker runs before its idle memory is read.
const settleTime = time.Second

// sides returns who runs a workload.
func sides(w workload) []side {
	all := []side{activeMQJava, petrelJava, petrelGo, petrelJMS, activeMQGo}
	switch {
	case w.mode == drain:
		return []side{activeMQSpring, activeMQGo}
	case w.queues > 1 || w == oneQueue:
		return []side{petrelGo}
	case w.size != standardSize:
		return []side{petrelGo, activeMQGo}
	case w.mode == synchronous:
		return append(all, natsAlwaysGo)
	case w.mode == transacted:
		return all
	}
	return append(all, natsGo)
}

// turn is one workload on one side.
type turn struct {
	workload
	side
}

func (o options) selects(t turn) bool { return o.Workloads.has(t.name) && o.Peers.has(t.String()) }

func (o options) turns(workloads []workload) (turns []turn) {
	for _, w := range workloads {
		for _, s := range sides(w) {
			if o.selects(turn{w, s}) {
				turns = append(turns, turn{w, s})
			}
		}
	}
	return turns
}

// run measures all that the options select.
func (l *lab) run() (results, error) {
	r := results{}
	for _, step := range []func(results) error{l.runEveryday, l.runStarts, l.runHeadline, l.runFurther, l.runBacklog} {
		if err := step(r); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (l *lab) runStarts(r results) error {
	for range l.Rounds {
		for _, s := range []side{activeMQJava, petrelJava} {
			if !l.Workloads.has(startUp) || !l.Peers.has(s.String()) {
				continue
			}
			broker, took, err := l.launch(s.broker)
			if err != nil {
				return err
			}
			time.Sleep(min(settleTime, l.Slice))
			idle, errIdle := broker.memory("VmRSS")
			anonymous, err := broker.memory("RssAnon")
			if err := errors.Join(errIdle, err); err != nil {
				return err
			}
			r.add(startUp, s, sample{Seconds: took.Seconds(), RSS: idle, Anonymous: anonymous})
			_ = broker.kill()
		}
	}
	return nil
}

func (l *lab) runHeadline(r results) error {
	turns := l.turns(headline)
	// The warm-up is for the JVMs: ActiveMQ has all of it, through the Java client.
	onActiveMQ := slices.DeleteFunc(slices.Clone(turns), func(t turn) bool { return t.side != activeMQJava })
	for _, t := range onActiveMQ {
		if _, err := l.take(t, "warm-up", l.Warmup/time.Duration(len(onActiveMQ))); err != nil {
			return err
		}
	}
	if err := l.inTurns(r, turns); err != nil {
		return err
	}
	for _, s := range []side{activeMQJava, petrelJava} {
		if broker := l.brokers[s.broker]; broker != nil {
			peak, err := broker.memory("VmHWM")
			if err != nil {
				return err
			}
			r.add(peakMemory, s, sample{RSS: peak})
		}
	}
	return nil
}

func (l *lab) runFurther(r results) error {
	turns := l.turns(further)
	for _, t := range turns {
		if t.side == activeMQSpring {
			if _, err := l.take(t, "warm-up", l.Warmup/4); err != nil {
				return err
			}
		}
	}
	return l.inTurns(r, turns)
}

func (l *lab) inTurns(r results, turns []turn) error {
	for round := range l.Rounds {
		for _, t := range turns {
			result, err := l.take(t, fmt.Sprint("round ", round+1), l.Slice)
			if err != nil {
				return err
			}
			r.add(t.name, t.side, result)
		}
	}
	return nil
}

func (l *lab) take(t turn, phase string, length time.Duration) (sample, error) {
	if length == 0 {
		return sample{}, nil
	}
	runtime.GC() // so that no client collects another's garbage
	result, err := l.measure(t.side, t.workload, length)
	if err != nil {
		return result, fmt.Errorf("%s on %s: %w", t.name, t.side, err)
	}
	progress(phase, t.name, t.side, result)
	return result, nil
}

func progress(phase, name string, s side, result sample) {
	line := fmt.Sprintf("%-8s %-21s %-15s %9.0f msg/s   CPU µs/msg: broker %6.2f, client %6.2f", phase, name, s,
		result.PerSecond, cpuPerMessage.of(result), result.ClientCPU/float64(result.Messages)*1e6)
	if result.P50 > 0 {
		line += fmt.Sprintf("   p50 %.0f µs, p99 %.0f µs", result.P50, result.P99)
	}
	fmt.Fprintln(os.Stderr, line)
}

// runBacklog compares a broker that holds the whole backlog, one that holds a
// tenth of it, and one that holds nothing.
func (l *lab) runBacklog(r results) error {
	if !l.Workloads.has(backlog) || !l.Peers.has(petrelGo.String()) {
		return nil
	}
	var brokers [3]*server
	var queues [3]*queue
	for i, messages := range []int{l.Backlog, l.Backlog / 10, 0} {
		broker, _, err := l.launch(petrel)
		if err != nil {
			return err
		}
		brokers[i], queues[i] = broker, &queue{name: freshName()}
		if err := fill(l.scope, framework{broker.url}, async, queues[i], messages); err != nil {
			return fmt.Errorf("fill a backlog of %d: %w", messages, err)
		}
	}
	for round := range l.Rounds {
		for _, step := range []struct {
			name, restart string
			broker        *server
			queue         *queue
		}{
			{noBacklog, "", brokers[2], &queue{name: freshName()}},
			{besideBacklog, "", brokers[0], &queue{name: freshName()}},
			{throughBacklog, largeRestart, brokers[0], queues[0]},
			{throughBacklog + "-tenth", smallRestart, brokers[1], queues[1]},
		} {
			result, err := timeStream(l.scope, framework{step.broker.url}, step.broker, async, step.queue, l.Slice)
			if err != nil {
				return fmt.Errorf("%s: %w", step.name, err)
			}
			progress(fmt.Sprint("round ", round+1), step.name, petrelGo, result)
			r.add(step.name, petrelGo, result)
			if step.restart == "" {
				continue
			}
			_ = step.broker.kill()
			took, err := step.broker.start(l.scope)
			if err != nil {
				return err
			}
			r.add(step.restart, petrelGo, sample{Seconds: took.Seconds()})
		}
	}
	return nil
}
