package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/pflag"
)

// confirmation is the flag of a command that destroys something.
type confirmation struct {
	Yes bool
}

func (c *confirmation) bind(flags *pflag.FlagSet) {
	flags.BoolVarP(&c.Yes, "yes", "y", false, "Do not ask first.")
}

func (c confirmation) confirm(ctx context.Context, std streams, format string, args ...any) error {
	if c.Yes {
		return nil
	}
	fmt.Fprint(std.err, oneLine(fmt.Sprintf(format, args...)), " [y/N] ")
	answered := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(std.in).ReadString('\n') // no answer is no
		answered <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answered:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("nothing was changed; answer y, or pass --yes")
}

// oneLine keeps a stranger's text from commanding the terminal, faking a row or reversing one.
func oneLine(text string) string {
	var safe strings.Builder
	for _, r := range text {
		switch {
		case unicode.IsControl(r):
			fmt.Fprintf(&safe, `\x%02x`, r)
		case unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp):
			fmt.Fprintf(&safe, `\u%04x`, r)
		default:
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

func counted(n int, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(n, noun, "")
}

// table gathers lines and aligned rows, all of them safe to print.
type table struct{ text bytes.Buffer }

func (t *table) line(format string, args ...any) {
	fmt.Fprintln(&t.text, oneLine(fmt.Sprintf(format, args...)))
}

func (t *table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = oneLine(cell)
	}
	fmt.Fprintln(&t.text, strings.Join(cells, "\t"))
}

func (t *table) writeTo(out io.Writer) error {
	var aligned bytes.Buffer
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	_, err := t.text.WriteTo(w)
	err = errors.Join(err, w.Flush())
	if err == nil {
		_, err = aligned.WriteTo(out)
	}
	return err
}
