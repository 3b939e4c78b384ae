package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/petrel/petrel/broker/auth"
)

type passwdCommand struct {
	Name   string
	Users  string
	Group  []string
	Delete bool
}

func (c *passwdCommand) define() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "passwd [USER]",
		Short: "Add, change or remove a user, or hash a password.",
		Long: `Add, change or remove a user, or hash a password.

Without a USER, the hash is printed. The password is asked for twice on a terminal, or else is
the first line of standard input. Only a bcrypt hash is kept. A running broker sees the change
with no reload, and closes the connections of a user who is removed.`,
		Example: `petrel passwd --users users.txt alice --group admins
petrel passwd --users users.txt orders < password.txt
petrel passwd --users users.txt alice --delete
petrel passwd    # a hash for activemq.xml, users.properties or jetty-realm.properties`,
		Args: arguments(0, (*verbatim)(&c.Name)),
	}
	flags := cmd.Flags()
	envFlag(flags, &c.Users, "users", "PETREL_USERS", "The `FILE` of users, which is made if it is missing.")
	flags.StringSliceVarP(&c.Group, "group", "g", nil, "The user's groups, as `NAME,...`. Without any, a user keeps those it has.")
	flags.BoolVar(&c.Delete, "delete", false, "Remove the user.")
	return cmd
}

func (c *passwdCommand) Run(ctx context.Context, std streams) error {
	switch {
	case c.Name == "" && (c.Delete || c.Group != nil):
		return usageError{errors.New("name the user")}
	case c.Name != "" && c.Users == "":
		return usageError{errors.New("name the file with --users, or leave out the user to print a hash")}
	case c.Delete:
		if err := auth.RemoveUser(c.Users, c.Name); err != nil {
			return err
		}
		fmt.Fprintln(std.err, "Removed. A broker that uses this file closes the user's connections.")
		return nil
	}
	password, err := readPassword(ctx, std)
	if err != nil {
		return err
	}
	if c.Name != "" {
		return auth.SetUser(c.Users, c.Name, password, c.Group)
	}
	hash, err := auth.Hash(password)
	if err == nil {
		_, err = fmt.Fprintln(std.out, hash)
	}
	return err
}

func readPassword(ctx context.Context, std streams) (string, error) {
	file, isFile := std.in.(*os.File)
	if !isFile || !term.IsTerminal(int(file.Fd())) {
		lines := bufio.NewScanner(withoutByteOrderMark(std.in))
		lines.Scan()
		return lines.Text(), lines.Err()
	}
	first, err := askHidden(ctx, std, int(file.Fd()), "Password: ")
	if err != nil {
		return "", err
	}
	second, err := askHidden(ctx, std, int(file.Fd()), "Again: ")
	if err == nil && first != second {
		err = errors.New("the two passwords differ")
	}
	return first, err
}

// askHidden gives the terminal its echo back if it is interrupted.
func askHidden(ctx context.Context, std streams, terminal int, prompt string) (string, error) {
	state, err := term.GetState(terminal)
	if err != nil {
		return "", err
	}
	fmt.Fprint(std.err, prompt)
	defer fmt.Fprintln(std.err)
	var typed []byte
	done := make(chan error, 1)
	go func() {
		var err error
		typed, err = term.ReadPassword(terminal)
		done <- err
	}()
	select {
	case err := <-done:
		return string(typed), err
	case <-ctx.Done():
		return "", errors.Join(ctx.Err(), term.Restore(terminal, state))
	}
}
