// Command bench compares Petrel with ActiveMQ and NATS. It starts each broker on
// loopback with its default settings, runs the workloads in turns, checks every
// message, and prints tables of the medians. It runs on Linux, from the e2e folder:
//
//	go run ./bench --activemq PATH --out DIR
//
// A lost, repeated, reordered or altered message makes it fail. A missed target
// is marked in the tables, and does not.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
)

type options struct {
	Workloads selection     `short:"w" default:"${workloads}" enum:"${workloads}" help:"What to run." json:"workloads"`
	Peers     selection     `short:"p" default:"${peers}" enum:"${peers}" help:"Who runs it, as broker-client. The client \"go\" is the template and the container." json:"peers"`
	Rounds    int           `short:"r" default:"5" help:"How often each runs." json:"rounds"`
	Slice     time.Duration `short:"s" default:"1s" help:"How long one run sends." json:"slice_ns"`
	Warmup    time.Duration `default:"20s" help:"How long ActiveMQ and the Java client run before anything counts." json:"warmup_ns"`
	Backlog   int           `default:"5000000" help:"Messages in the backlog, which needs 1.2 KiB of disk for each." json:"backlog"`
	Smoke     bool          `help:"Run everything once and briefly. The figures then mean nothing." json:"smoke"`
	Out       string        `short:"o" type:"path" placeholder:"DIR" help:"Write results.md, results.json and chart.svg here." json:"-"`
	Dir       string        `type:"existingdir" help:"Where the brokers keep their data, in place of the temporary folder." json:"-"`
	ActiveMQ  string        `name:"activemq" env:"PETREL_ACTIVEMQ" placeholder:"PATH" help:"The script that runs ActiveMQ and names its libraries." json:"-"`
	Petrel    string        `type:"existingfile" placeholder:"PATH" help:"A petrel binary, in place of one built from this tree." json:"-"`
}

type selection []string

func (s selection) has(name string) bool { return slices.Contains(s, name) }

// Validate is called by the flag parser.
func (o *options) Validate() error {
	needsJava := slices.ContainsFunc(o.Peers, func(peer string) bool {
		return strings.HasPrefix(peer, activeMQ) || peer == petrelJava.String()
	})
	switch {
	case needsJava && o.ActiveMQ == "":
		return errors.New("ActiveMQ and its Java client need --activemq; or leave them out with --peers")
	case o.Rounds < 1 || o.Slice < 10*time.Millisecond || o.Warmup < 0 || o.Backlog < 10*maxLead:
		return fmt.Errorf("the least is --rounds 1, --slice 10ms, --warmup 0s and --backlog %d", 10*maxLead)
	}
	return nil
}

func main() {
	workloads, peers := []string{startUp}, []string{}
	for _, w := range slices.Concat(headline, further) {
		workloads = append(workloads, w.name)
		for _, s := range sides(w) {
			peers = append(peers, s.String())
		}
	}
	slices.Sort(peers)
	var o options
	parser := kong.Parse(&o, kong.Name("bench"), kong.Description("Compare Petrel with ActiveMQ and NATS."),
		kong.Vars{"workloads": strings.Join(append(workloads, backlog), ","), "peers": strings.Join(slices.Compact(peers), ",")})
	if o.Smoke {
		o.Rounds, o.Slice, o.Warmup, o.Backlog = 1, 100*time.Millisecond, 0, 10*maxLead
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := within(ctx, o.run)
	stop()
	parser.FatalIfErrorf(err)
}

func (o options) run(s *scope) error {
	l, err := newLab(s, o)
	if err != nil {
		return err
	}
	samples, err := l.run()
	if err != nil {
		return err
	}
	if len(samples) == 0 {
		return errors.New("none of these peers runs any of these workloads")
	}
	tables := samples.tables()
	fmt.Print(markdown(tables))
	if o.Out == "" {
		return nil
	}
	record, err := json.MarshalIndent(struct {
		Options options `json:"options"`
		Tables  []table `json:"tables"`
		Samples results `json:"samples"`
	}{o, tables, samples}, "", " ")
	return errors.Join(err,
		os.MkdirAll(o.Out, 0o755),
		os.WriteFile(filepath.Join(o.Out, "results.json"), record, 0o644),
		os.WriteFile(filepath.Join(o.Out, "results.md"), []byte(markdown(tables)), 0o644),
		os.WriteFile(filepath.Join(o.Out, "chart.svg"), []byte(chart(tables)), 0o644))
}
