package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
)

const (
	localNodes   = 3
	restartAfter = 5 * time.Second
)

type clusterLocalCommand struct {
	Data string
	Port uint16
}

func (c *clusterLocalCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "local",
		Short: "Run three nodes on this machine, to try a cluster.",
		Long: `Run three nodes on this machine, to try a cluster.

Each node is a petrel serve process. Kill the master to see another take over; a killed node
starts again after five seconds. SIGINT or SIGTERM stops them all.`,
	}
	flags := cmd.Flags()
	flags.StringVar(&c.Data, "data", "petrel-cluster", "The nodes store in `DIR`.")
	flags.Uint16Var(&c.Port, "port", 61616, "The first `PORT` of nine on 127.0.0.1: three for clients, three for the nodes, and three consoles.")
	return cmd
}

func (c *clusterLocalCommand) Run(ctx context.Context, std streams) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	var urls, peers, consoles []string
	for i := range localNodes {
		urls = append(urls, fmt.Sprintf("tcp://127.0.0.1:%d", int(c.Port)+i))
		peers = append(peers, fmt.Sprintf("127.0.0.1:%d", int(c.Port)+localNodes+i))
		consoles = append(consoles, fmt.Sprintf("127.0.0.1:%d", int(c.Port)+2*localNodes+i))
	}
	out := log.New(std.out, "", 0)
	out.Printf("Clients connect to failover:(%s)", strings.Join(urls, ","))
	out.Printf("The consoles are at http://%s", strings.Join(consoles, ", http://"))
	nodes, ctx := errgroup.WithContext(ctx)
	for i := range localNodes {
		name := fmt.Sprint("node", i+1)
		nodes.Go(func() error {
			return keepRunning(ctx, out, name, program, "serve", "--store", replicatedStore, "--data", filepath.Join(c.Data, name),
				"--listen", urls[i], "--console", consoles[i], "--cluster-bind", peers[i], "--peers", strings.Join(peers, ","))
		})
	}
	return nodes.Wait()
}

// keepRunning runs a node until ctx ends or it fails by itself.
func keepRunning(ctx context.Context, out *log.Logger, name string, command ...string) error {
	for ctx.Err() == nil {
		node := exec.CommandContext(ctx, command[0], command[1:]...)
		// Where there is no such signal, the node is killed after the delay.
		node.Cancel, node.WaitDelay = func() error { return node.Process.Signal(os.Interrupt) }, restartAfter
		output, err := node.StdoutPipe()
		node.Stderr = node.Stdout
		if err == nil {
			err = node.Start()
		}
		if err != nil {
			return err
		}
		out.Printf("%s is process %d", name, node.Process.Pid)
		for lines := bufio.NewScanner(output); lines.Scan(); {
			out.Printf("%s: %s", name, lines.Text())
		}
		err = node.Wait()
		if ctx.Err() != nil {
			break
		}
		if node.ProcessState.ExitCode() > 0 {
			return fmt.Errorf("%s failed: %w", name, err)
		}
		out.Printf("%s has ended, and starts again in %v", name, restartAfter)
		select {
		case <-ctx.Done():
		case <-time.After(restartAfter):
		}
	}
	return nil
}
