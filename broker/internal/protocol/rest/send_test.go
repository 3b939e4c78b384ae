package rest_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol/rest"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store/memory"
)

func TestLargeBodiesTakeTurnsForMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		held, err := memory.New().Acquire(t.Context())
		require.NoError(t, err)
		defer held.Close()
		messaging, err := core.New(core.Config{Store: held, Spill: memory.New(), Messaging: policy.Messaging{Limits: policy.Limits{Memory: 4 << 20}}})
		require.NoError(t, err)
		defer messaging.Close()
		handler := rest.New(messaging, nil, 2<<20)
		post := func(body io.Reader) <-chan int {
			status := make(chan int, 1)
			go func() {
				answer := httptest.NewRecorder()
				handler.ServeHTTP(answer, httptest.NewRequest(http.MethodPost, rest.Path+"/t", body))
				status <- answer.Code
			}()
			synctest.Wait()
			return status
		}

		large := make([]byte, 1<<20)
		unfinished, finish := io.Pipe()
		chunked := post(io.MultiReader(bytes.NewReader(large), unfinished))
		body := bytes.NewReader(large)
		waiting := post(body)
		require.Equal(t, http.StatusOK, <-post(bytes.NewReader([]byte("small"))))
		require.Equal(t, len(large), body.Len(), "it is not read yet")
		finish.Close()
		require.Equal(t, http.StatusOK, <-chunked)
		require.Equal(t, http.StatusOK, <-waiting)
	})
}
