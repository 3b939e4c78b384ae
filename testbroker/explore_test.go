package testbroker_test

import (
	"context"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

// ledger charges orders, and does so once each if it is careful.
type ledger struct {
	mu      sync.Mutex
	careful bool
	charges map[int]int
}

func (l *ledger) charge(_ context.Context, order int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.careful || l.charges[order] == 0 {
		l.charges[order]++
	}
	return nil
}

func chargeFiveOrders(t *testing.T, b *testbroker.Broker, careful bool) {
	books := &ledger{careful: careful, charges: map[int]int{}}
	b.Listen(b.Queue("orders"), container.Handle(books.charge))
	for order := range 5 {
		b.Send(b.Queue("orders"), order)
	}
	b.WaitUntilHandled()
	assert.Equal(t, map[int]int{0: 1, 1: 1, 2: 1, 3: 1, 4: 1}, books.charges)
}

func TestEachOrderIsChargedOnce(t *testing.T) {
	testbroker.Explore(t, func(t *testing.T, b *testbroker.Broker) {
		chargeFiveOrders(t, b, true)
	})
}

// It fails on purpose, in a process of its own.
func TestACarelessHandler(t *testing.T) {
	if os.Getenv("EXPECT_FAILURE") == "" {
		t.Skip("TestExploreFailsAHandlerThatIsNotIdempotent runs it")
	}
	testbroker.Explore(t, func(t *testing.T, b *testbroker.Broker) { chargeFiveOrders(t, b, false) })
}

func TestExploreFailsAHandlerThatIsNotIdempotent(t *testing.T) {
	explore := func(pattern string) string {
		command := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run", pattern)
		command.Env = append(os.Environ(), "EXPECT_FAILURE=1")
		output, err := command.CombinedOutput()
		require.Error(t, err, "%s", output)
		return string(output)
	}
	all := explore("^TestACarelessHandler$")
	assert.Contains(t, all, "--- PASS: TestACarelessHandler/no_fault")
	assert.Contains(t, all, "--- FAIL: TestACarelessHandler/restart_before_ack_5_from_orders")

	alone := explore("^TestACarelessHandler$/^cut_before_ack_3_from_orders$")
	assert.Contains(t, alone, "the connection was cut just before ack 3 from orders, so the message had been handled, and was delivered again")
	assert.NotContains(t, alone, "ack_2")
}

func TestExploreCutsAtSendsAndCommits(t *testing.T) {
	var runs []string
	testbroker.Explore(t, func(t *testing.T, b *testbroker.Broker) {
		runs = append(runs, t.Name())
		b.Listen(in, shout, container.SendTo(b.Queue("out")), container.Transacted(true))
		tmpl, err := template.New(b.Factory())
		require.NoError(t, err)
		_, err = tmpl.Send(t.Context(), in, "hello")
		require.NoError(t, err)
		b.WaitUntilHandled(in)
		assert.Equal(t, []string{"HELLO"}, testbroker.Peek[string](b, b.Queue("out")))
	})
	assert.Subset(t, runs, []string{t.Name() + "/cut_after_send_1_to_in", t.Name() + "/cut_before_commit_1", t.Name() + "/restart_after_commit_1"})
}
