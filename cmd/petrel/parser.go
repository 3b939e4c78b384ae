package main

import (
	"context"
	"encoding"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/petrel/petrel/internal/suggest"
)

const helpWidth = 100

// command is one thing that petrel does.
type command interface {
	// define returns its help, with flags and arguments that set its fields.
	define() *cobra.Command
	Run(context.Context, streams) error
}

// parser finds the command that the arguments ask for.
type parser struct{ chosen command }

// parse returns no command if it has printed help instead.
func parse(args []string, out io.Writer) (command, error) {
	var p parser
	root := p.commands()
	if len(args) > 0 && strings.HasPrefix(args[0], "-") && args[0] != "-h" && args[0] != "--help" {
		flag, _, _ := strings.Cut(args[0], "=")
		return nil, fmt.Errorf("a command, such as serve or version, must come before %s", flag)
	}
	root.SilenceErrors, root.SilenceUsage, root.CompletionOptions.DisableDefaultCmd = true, true, true
	root.PersistentFlags().BoolP("help", "h", false, "Show this help.")
	root.SetArgs(append([]string{}, args...)) // nil would mean os.Args
	root.SetOut(out)
	// A template here would keep the linker from dropping any unused method.
	root.SetUsageFunc(printUsage)
	root.SetFlagErrorFunc(suggestFlag)
	err := root.Execute()
	return p.chosen, err
}

func (p *parser) leaf(c command) *cobra.Command {
	cmd := c.define()
	cmd.Flags().SortFlags = false
	if cmd.Args == nil {
		cmd.Args = arguments(0)
	}
	cmd.RunE = func(*cobra.Command, []string) error {
		p.chosen = c
		if err := refuseEmptyFlags(cmd.Flags()); err != nil {
			return err
		}
		if checked, ok := c.(interface{ Validate() error }); ok {
			return checked.Validate()
		}
		return nil
	}
	return cmd
}

// mayBeEmpty names the flags for which an empty value means "none", and none is safe.
var mayBeEmpty = []string{
	"user", "from-user", "to-user", "client-id", "type", "correlation-id", "group",
	"password", "from-password", "to-password", "store-password", "tls-password",
}

// refuseEmptyFlags catches a script's variable that is not set. Read as a flag that
// was left out, it would mean no users, another broker, or every message.
func refuseEmptyFlags(flags *pflag.FlagSet) (err error) {
	flags.Visit(func(flag *pflag.Flag) {
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		isEmpty := strings.TrimSpace(strings.Join(values, "")) == ""
		if isEmpty && strings.HasPrefix(flag.Value.Type(), "string") && !slices.Contains(mayBeEmpty, flag.Name) {
			err = fmt.Errorf("--%s is empty; give it a value, or leave it out", flag.Name)
		}
	})
	return err
}

func (*parser) group(cmd *cobra.Command, members ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(members...)
	// The flags after a mistyped command would hide that mistake.
	cmd.Args, cmd.FParseErrWhitelist.UnknownFlags = cobra.ArbitraryArgs, true
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		var names []string
		for _, member := range members {
			names = append(names, member.Name())
		}
		switch {
		case len(args) > 0:
			return fmt.Errorf("unknown command %q%s", args[0], suggest.Hint(args[0], names))
		case cmd.HasParent():
			return fmt.Errorf("%s needs one of: %s", cmd.Name(), strings.Join(names, ", "))
		}
		return cmd.Help()
	}
	return cmd
}

// arguments reads a command's arguments into their fields. Its Use line names
// them, and the first few are required.
func arguments(required int, into ...encoding.TextUnmarshaler) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < required {
			return fmt.Errorf("%s is missing", strings.Fields(cmd.Use)[1+len(args)])
		}
		if len(args) > len(into) { // not quoted, since it may be a password
			return fmt.Errorf("too many arguments for %s", usageLine(cmd))
		}
		for i, arg := range args {
			if err := into[i].UnmarshalText([]byte(arg)); err != nil {
				return err
			}
		}
		return nil
	}
}

// verbatim is an argument that is taken as it is.
type verbatim string

func (v *verbatim) UnmarshalText(text []byte) error {
	*v = verbatim(text)
	return nil
}

// envFlag defines a flag that a variable can stand in for. Help never shows the variable's value.
func envFlag(flags *pflag.FlagSet, into *string, name, variable, usage string) {
	flags.StringVar(into, name, "", usage+" ($"+variable+")")
	*into = os.Getenv(variable)
}

func suggestFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, "--"+flag.Name) })
	if unknown.GetSpecifiedShortnames() != "" {
		return fmt.Errorf("unknown flag -%s; write -- before an argument that starts with a dash", unknown.GetSpecifiedName())
	}
	return fmt.Errorf("%w%s", err, suggest.Hint("--"+unknown.GetSpecifiedName(), names))
}

func usageLine(cmd *cobra.Command) string {
	return cmd.CommandPath() + strings.TrimPrefix(cmd.Use, cmd.Name())
}

func printUsage(cmd *cobra.Command) error {
	var text strings.Builder
	if cmd.HasSubCommands() {
		fmt.Fprintf(&text, "Usage: %s COMMAND\n\nCommands:\n", usageLine(cmd))
		for _, member := range cmd.Commands() {
			if member.IsAvailableCommand() {
				fmt.Fprintf(&text, "  %-11s %s\n", member.Name(), member.Short)
			}
		}
		fmt.Fprintf(&text, "\nRun \"%s COMMAND --help\" for its flags.\n", cmd.CommandPath())
	} else {
		fmt.Fprintf(&text, "Usage: %s [flags]\n\nFlags:\n%s", usageLine(cmd), cmd.Flags().FlagUsagesWrapped(helpWidth))
	}
	if cmd.HasExample() {
		fmt.Fprintf(&text, "\nExamples:\n    %s\n", strings.ReplaceAll(cmd.Example, "\n", "\n    "))
	}
	_, err := io.WriteString(cmd.OutOrStdout(), text.String())
	return err
}
