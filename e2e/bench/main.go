// Command bench compares Petrel with ActiveMQ, NATS and RabbitMQ. It starts each
// broker on loopback with its default settings, runs the workloads in turns, checks every
// message, and prints tables of the medians. It runs on Linux, from the e2e folder:
//
//	go run ./bench --activemq PATH --out DIR
//	go run ./bench --everyday
//
// A lost, repeated, reordered or altered message makes it fail.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/pprof"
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
	Everyday  bool          `help:"Run only the table of everyday workloads, which needs no Java." json:"everyday"`
	Smoke     bool          `help:"Run everything once and briefly. The figures then mean nothing." json:"smoke"`
	Out       string        `short:"o" type:"path" placeholder:"DIR" help:"Write results.md, results.json and chart.svg here." json:"-"`
	Dir       string        `type:"existingdir" help:"Where the brokers keep their data, in place of the temporary folder." json:"-"`
	ActiveMQ  string        `name:"activemq" env:"PETREL_ACTIVEMQ" placeholder:"PATH" help:"The script that runs ActiveMQ and names its libraries." json:"-"`
	RabbitMQ  string        `name:"rabbitmq" env:"PETREL_RABBITMQ" default:"/opt/petrel-ci/rabbitmq-4" placeholder:"DIR" help:"The conda environment that holds RabbitMQ 4." json:"-"`
	Profile   string        `type:"path" placeholder:"FILE" help:"Write a CPU profile of the Go clients here." json:"-"`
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
	case needsJava && !o.Everyday && o.ActiveMQ == "":
		return errors.New("ActiveMQ and its Java client need --activemq; or leave them out with --peers")
	case o.Rounds < 1 || o.Slice < 10*time.Millisecond || o.Warmup < 0 || o.Backlog < 10*maxLead:
		return fmt.Errorf("the least is --rounds 1, --slice 10ms, --warmup 0s and --backlog %d", 10*maxLead)
	}
	return nil
}

func main() {
	var workloads, peers []string
	for _, t := range slices.Concat(everydayTurns(), sizeTurns()) {
		if !slices.Contains(workloads, t.name) {
			workloads = append(workloads, t.name)
		}
		peers = append(peers, t.String())
	}
	workloads = append(workloads, startUp)
	for _, w := range slices.Concat(headline, further) {
		workloads = append(workloads, w.name)
		for _, s := range sides(w) {
			peers = append(peers, s.String())
		}
	}
	slices.Sort(peers)
	var o options
	parser := kong.Parse(&o, kong.Name("bench"), kong.Description("Compare Petrel with ActiveMQ, NATS and RabbitMQ."),
		kong.Vars{"workloads": strings.Join(append(workloads, backlog), ","), "peers": strings.Join(slices.Compact(peers), ",")})
	if o.Everyday {
		o.Workloads = slices.DeleteFunc(o.Workloads, func(name string) bool {
			return !slices.ContainsFunc(everydayTurns(), func(t turn) bool { return t.name == name })
		})
	}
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
	if err := profile(s, o.Profile); err != nil {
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
	if o.Everyday {
		tables = samples.everydayTables()[:1]
	}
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

// profile records this process until the scope closes, unless path is empty.
func profile(s *scope, path string) error {
	if path == "" {
		return nil
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	s.atEnd(func() error {
		pprof.StopCPUProfile()
		return file.Close()
	})
	return pprof.StartCPUProfile(file)
}
