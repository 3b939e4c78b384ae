package wiring

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/internal/selector"
	"github.com/petrel/petrel/jms"
)

// listenerSpec is a listener as declared, before its names are looked up.
type listenerSpec struct {
	reference
	handler, connection, executor reference

	destination    jms.Destination
	badDestination bool // one was given, and is already a mistake
	durable        bool
	inherited      []container.Option // from the file's defaults
	options        []container.Option

	// Policies are changed a field at a time, so a listener can refine the defaults.
	redelivery []func(*jms.RedeliveryPolicy)
	recovery   []func(*container.RecoveryPolicy)
	breaker    []func(*container.BreakerPolicy)
}

func (defaults listenerSpec) inherit(name reference) *listenerSpec {
	l := defaults
	l.reference, l.inherited, l.options = name, defaults.options, nil
	l.redelivery, l.recovery, l.breaker = slices.Clip(l.redelivery), slices.Clip(l.recovery), slices.Clip(l.breaker)
	return &l
}

// rivals are pairs of settings that decide the same thing.
var rivals = [][2]string{
	{"concurrency", "concurrentConsumers"},
	{"concurrency", "maxConcurrentConsumers"},
	{"acknowledge", "transacted"},
	{"password", "passwordFile"},
}

func (l *listenerSpec) read(r *reader, entries []entry) {
	found := listenerSettings.readEntries(r, entries, l)
	for _, pair := range rivals {
		first, hasFirst := found[pair[0]]
		if second, hasSecond := found[pair[1]]; hasFirst && hasSecond {
			r.fail(second.key, "give %s or %s (line %d), not both", pair[1], pair[0], first.key.Line)
		}
	}
}

func option[V any](name, doc string, s shape[V], with func(V) container.Option) setting[listenerSpec] {
	return value(name, doc, s, func(l *listenerSpec, v V) { l.options = append(l.options, with(v)) })
}

var listenerSettings = settings[listenerSpec]{
	destinationSetting(),
	named("handler", "The registered handler. By default, the one with the listener's name.",
		func(l *listenerSpec) *reference { return &l.handler }),
	named("connection", "The connection to listen on.", func(l *listenerSpec) *reference { return &l.connection }),
	named("executor", "The shared pool in which the handler runs.", func(l *listenerSpec) *reference { return &l.executor }),
	option("selector", "A JMS selector.", selectorText, container.Selector),
	value("subscription", "The name of a durable subscription to a topic.", text, func(l *listenerSpec, name string) {
		l.durable, l.options = true, append(l.options, container.Durable(name))
	}),
	option("clientId", "The client id that owns the durable subscription.", text, container.ClientID),
	option("noLocal", "Skip what the listener's own connection publishes.", boolean, container.NoLocal),
	option("exclusive", "Take all of a queue's messages, while other exclusive consumers stand by.", boolean, func(on bool) container.Option {
		return container.ConsumerOptions(jms.Exclusive(on))
	}),
	option("concurrency", `Workers, as "3-10". "10" means 1 to 10.`, concurrency, container.Concurrency),
	option("concurrentConsumers", "The fewest workers.", integer(1), container.ConcurrentConsumers),
	option("maxConcurrentConsumers", "The most workers.", integer(1), container.MaxConcurrentConsumers),
	option("prefetch", "Messages held at once, but at least one for each worker. 0 takes one when a worker is free. Unset, it adapts.", integer(0), container.Prefetch),
	option("rateLimit", `The most messages to start, as "100/s".`, rate, func(limit container.Option) container.Option { return limit }),
	option("optimizeAcknowledge", "Acknowledge in batches.", boolean, container.OptimizeAcknowledge),
	value("acknowledge", "Every mode acknowledges only after the handler succeeds; dups-ok does so in batches.",
		oneOf("auto", "client", "individual", "dups-ok", "transacted"), func(l *listenerSpec, mode string) {
			l.options = append(l.options, container.Transacted(mode == "transacted"))
			if mode == "dups-ok" {
				l.options = append(l.options, container.OptimizeAcknowledge(true))
			}
		}),
	option("transacted", "Commit the handler's sends together with the acknowledgement.", boolean, container.Transacted),
	option("sendTo", "Where replies go when a request names no reply-to.", destination, container.SendTo),
	option("deadLetterTo", "Where failed messages go, instead of the broker's dead-letter queue.", destination, container.DeadLetterTo),
	option("batchSize", "The most messages in one call of a batch handler.", integer(1), container.BatchSize),
	option("batchWait", "How long a batch waits to fill.", duration, container.BatchWait),
	option("idleTimeout", "How long a surplus worker stays idle before it retires.", duration, container.IdleTimeout),
	option("handlerTimeout", "When a handler's context is cancelled.", duration, container.HandlerTimeout),
	option("shutdownTimeout", "How long shutdown waits for running handlers.", duration, container.ShutdownTimeout),
	option("autoStartup", "Whether Run starts the listener.", boolean, container.AutoStart),
	group("redelivery", "What follows a handler's failure.", settings[listenerSpec]{
		redelivery("maxRedeliveries", "Retries before the message is dead-lettered. -1 is no limit.", integer(-1),
			func(p *jms.RedeliveryPolicy, n int) { p.MaxRedeliveries = n }),
		redelivery("delay", "The wait before the first retry.", duration,
			func(p *jms.RedeliveryPolicy, d time.Duration) { p.InitialDelay, p.Delay = d, d }),
		redelivery("multiplier", "How much longer each wait is than the last.", decimal(1),
			func(p *jms.RedeliveryPolicy, f float64) { p.Multiplier = f }),
		redelivery("maxDelay", "The longest wait.", duration,
			func(p *jms.RedeliveryPolicy, d time.Duration) { p.MaxDelay = d }),
		redelivery("jitter", "Random spread of each wait, as a fraction of it.", decimal(0),
			func(p *jms.RedeliveryPolicy, f float64) { p.Jitter = f }),
		redelivery("nonBlocking", "At a concurrency of 1, let later messages pass one that waits for a retry.", boolean,
			func(p *jms.RedeliveryPolicy, on bool) { p.NonBlocking = on }),
	}),
	group("recovery", "How a lost connection is rebuilt.", settings[listenerSpec]{
		recovery("interval", "The wait before the first attempt.", duration,
			func(p *container.RecoveryPolicy, d time.Duration) { p.InitialDelay = d }),
		recovery("maxInterval", "The longest wait.", duration,
			func(p *container.RecoveryPolicy, d time.Duration) { p.MaxDelay = d }),
		recovery("maxAttempts", "Attempts before Run gives up. 0 is no limit.", integer(0),
			func(p *container.RecoveryPolicy, n int) { p.MaxAttempts = n }),
	}),
	group("breaker", "How intake slows when different messages fail in a row.", settings[listenerSpec]{
		breaker("failures", "Failures in a row that slow intake. 0 never does.", integer(0),
			func(p *container.BreakerPolicy, n int) { p.Failures = n }),
		breaker("probe", "The wait before the first probe.", duration,
			func(p *container.BreakerPolicy, d time.Duration) { p.Probe = d }),
		breaker("maxProbe", "The longest wait between probes.", duration,
			func(p *container.BreakerPolicy, d time.Duration) { p.MaxProbe = d }),
	}),
}

func destinationSetting() setting[listenerSpec] {
	s := value("destination", "queue://name or topic://name. A bare name is a queue.", destination,
		func(l *listenerSpec, d jms.Destination) { l.destination = d })
	read := s.read
	s.read = func(r *reader, e entry, l *listenerSpec) {
		before := len(*r.mistakes)
		read(r, e, l)
		l.badDestination = len(*r.mistakes) > before
	}
	return s
}

func redelivery[V any](name, doc string, s shape[V], change func(*jms.RedeliveryPolicy, V)) setting[listenerSpec] {
	return value(name, doc, s, func(l *listenerSpec, v V) { l.redelivery = append(l.redelivery, edit(change, v)) })
}

func recovery[V any](name, doc string, s shape[V], change func(*container.RecoveryPolicy, V)) setting[listenerSpec] {
	return value(name, doc, s, func(l *listenerSpec, v V) { l.recovery = append(l.recovery, edit(change, v)) })
}

func breaker[V any](name, doc string, s shape[V], change func(*container.BreakerPolicy, V)) setting[listenerSpec] {
	return value(name, doc, s, func(l *listenerSpec, v V) { l.breaker = append(l.breaker, edit(change, v)) })
}

func edit[P, V any](change func(*P, V), v V) func(*P) { return func(p *P) { change(p, v) } }

// edited returns the option for base with the edits made, or none if there are no edits.
func edited[P any](base P, edits []func(*P), with func(P) container.Option) []container.Option {
	if len(edits) == 0 {
		return nil
	}
	for _, edit := range edits {
		edit(&base)
	}
	return []container.Option{with(base)}
}

// redeliveryOption lets "maxRedeliveries: 0" stand beside the delays that a listener inherits.
func redeliveryOption(policy jms.RedeliveryPolicy) container.Option {
	if policy.MaxRedeliveries == 0 {
		policy.InitialDelay, policy.Delay, policy.Multiplier, policy.MaxDelay = 0, 0, 0, 0
	}
	return container.Redelivery(policy)
}

// rate reads "100/s" or "5/10m".
var rate = shape[container.Option]{
	parse: func(s string) (container.Option, error) {
		count, period, _ := strings.Cut(strings.ReplaceAll(s, " ", ""), "/")
		if period == strings.TrimLeft(period, "0123456789.") {
			period = "1" + period
		}
		messages, countErr := strconv.Atoi(count)
		per, periodErr := time.ParseDuration(period)
		if countErr != nil || periodErr != nil || messages < 1 || per <= 0 {
			return nil, fmt.Errorf(`%.60q is not a rate such as "100/s" or "5/10m"`, s)
		}
		return container.RateLimit(messages, per), nil
	},
	schema: schema{Type: []string{"string"}, Pattern: `^\d+ ?/ ?[\d.]* ?(ms|s|m|h)$|` + placeholderPattern},
}

var destination = shape[jms.Destination]{parse: jms.ParseDestination, schema: schema{Type: []string{"string"}}}

// selectorText leaves to the broker what only some brokers understand.
var selectorText = shape[string]{
	parse: func(s string) (string, error) {
		_, err := selector.Compile(s)
		if invalid, ok := errors.AsType[*selector.Error](err); ok && invalid.Unsupported {
			return s, nil
		}
		return s, err
	},
	schema: text.schema,
}

var concurrency = shape[string]{
	parse: func(s string) (string, error) {
		// Word processors and web pages turn the hyphen into a dash.
		plain := strings.NewReplacer(" ", "", "–", "-").Replace(s)
		low, high, isRange := strings.Cut(plain, "-")
		if !isRange {
			low, high = "1", low
		}
		fewest, lowErr := strconv.Atoi(low)
		most, highErr := strconv.Atoi(high)
		if lowErr != nil || highErr != nil || fewest < 1 || most < fewest {
			return "", fmt.Errorf(`%.60q is not a number of workers such as "10", or a rising range such as "3-10"`, s)
		}
		return plain, nil
	},
	schema: textOr("integer", `\d+( ?- ?\d+)?`).atLeast(1),
}
