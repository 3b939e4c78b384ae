package main

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

type versionCommand struct {
	JSON bool
}

func (c *versionCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version.",
	}
	flags := cmd.Flags()
	flags.BoolVar(&c.JSON, "json", false, "Print JSON.")
	return cmd
}

func (c *versionCommand) Run(_ context.Context, std streams) error {
	platform := runtime.GOOS + "/" + runtime.GOARCH
	if c.JSON {
		return json.NewEncoder(std.out).Encode(map[string]string{"version": version(), "go": runtime.Version(), "platform": platform})
	}
	_, err := fmt.Fprintf(std.out, "petrel %s %s %s\n", version(), runtime.Version(), platform)
	return err
}

// version is the module's, which the go command derives from the tag or commit.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
