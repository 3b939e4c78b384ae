package main

import (
	"bufio"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// piped runs receive into a pipe, which is closed when read returns.
func piped(t *testing.T, read func(*bufio.Reader), flags ...string) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	code := make(chan int, 1)
	go func() {
		defer w.Close()
		code <- run(t.Context(), append([]string{"receive", "q"}, flags...), streams{nil, w, io.Discard})
	}()
	read(bufio.NewReader(r))
	require.NoError(t, r.Close())
	require.Equal(t, exitOK, <-code)
}

func TestReceiveIntoAPipeTakesOnlyWhatWasRead(t *testing.T) {
	useBroker(t)
	long := strings.Repeat("x", 100_000)
	succeed(t, "", "send", "q", "1", "2", long, "4", "5", "6")
	head := func(want ...string) func(*bufio.Reader) {
		return func(r *bufio.Reader) {
			for _, line := range want {
				got, err := r.ReadString('\n')
				require.NoError(t, err)
				require.Equal(t, line+"\n", got)
			}
		}
	}
	piped(t, head())
	piped(t, head("1"))
	piped(t, func(r *bufio.Reader) {
		head("2")(r)
		_, err := r.ReadByte() // only the start of the long one
		require.NoError(t, err)
	})
	piped(t, head(long, "4"))
	piped(t, head("5", "6")) // it ends with its reader, although no more comes
	require.Equal(t, exitNoMessage, petrel(t, "", "receive", "q", "--timeout", "10ms").code)
}
