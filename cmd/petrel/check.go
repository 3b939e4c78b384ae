package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/config"
	"github.com/petrel/petrel/broker/console"
)

type checkCommand struct {
	brokerFlags
	consoleFlags
	JSON bool
}

func (c *checkCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Say what becomes of each setting in an activemq.xml.",
		Long: `Say what becomes of each setting in an activemq.xml.

It lists each setting with its line as applied, different (it works, but not as in ActiveMQ),
not needed, unsupported (ignored, which is safe) or refused,
and fails if serve would refuse the file with the same flags. It writes nothing,
opens no port and connects to no database.`,
		Example: `petrel check --config conf/activemq.xml
petrel check --config conf/activemq.xml --allow-anonymous -D activemq.data=/var/lib/petrel
petrel check --config conf/activemq.xml --json`,
	}
	flags := cmd.Flags()
	c.brokerFlags.bind(flags)
	c.consoleFlags.bind(flags)
	flags.BoolVar(&c.JSON, "json", false, "Print a line of JSON for each setting.")
	return cmd
}

func (c *checkCommand) Run(_ context.Context, std streams) error {
	if c.Config == "" {
		return usageError{errors.New("name the file with --config")}
	}
	file, err := c.describe(warnings(std), c.consoleFlags)
	if file != nil {
		if err := c.print(std.out, file.Settings); err != nil {
			return err
		}
	}
	if err == nil {
		err = c.assemble(file)
	}
	if err != nil {
		return errors.New(refusal(err).Error()) // a verdict, and so not wrong usage
	}
	return nil
}

// assemble makes the broker and its console as serve would, and runs neither.
func (c *checkCommand) assemble(file *config.File) (err error) {
	file.Broker.Store, err = c.storeOf(file, false)
	if err != nil {
		return err
	}
	defer file.Broker.Store.Close()
	c.neighbours(file)
	b, err := broker.New(file.Broker)
	if err != nil {
		return err
	}
	serve := serveCommand{brokerFlags: c.brokerFlags, consoleFlags: c.consoleFlags}
	web, err := serve.consoleConfig(file.Broker.TLS, file.Console)
	if web != nil {
		_, err = console.New(b, *web)
	}
	return err
}

func (c *checkCommand) print(out io.Writer, settings []config.Setting) error {
	var report strings.Builder
	var path string
	counts := map[config.Status]int{}
	for _, setting := range settings {
		if c.JSON {
			_ = json.NewEncoder(&report).Encode(setting) // strings and numbers, into memory
			continue
		}
		if setting.File != path {
			path = setting.File
			fmt.Fprintln(&report, path)
		}
		counts[setting.Status]++
		fmt.Fprintf(&report, "%5d  %-11s  %s\n", setting.Line, setting.Status, escapeControls(setting.Summary()))
	}
	if !c.JSON {
		fmt.Fprintf(&report, "\n%d applied, %d different, %d not needed, %d unsupported, %d refused\n",
			counts[config.Applied], counts[config.Different], counts[config.NotNeeded], counts[config.Unsupported], counts[config.Refused])
	}
	_, err := io.WriteString(out, report.String())
	return err
}

// logSettings tells of each setting that is ignored, and counts the rest.
func logSettings(log *slog.Logger, settings []config.Setting) {
	counts := map[config.Status]int{}
	for _, setting := range settings {
		counts[setting.Status]++
		if setting.Status == config.Unsupported {
			setting.Warn(log)
		}
	}
	if settings != nil {
		log.Info("configuration read; `petrel check` lists each setting",
			"applied", counts[config.Applied], "different", counts[config.Different],
			"notNeeded", counts[config.NotNeeded], "unsupported", counts[config.Unsupported])
	}
}
