package crash

import (
	"os"
	"strings"
	"testing"

	"github.com/petrel/petrel/e2e/peer"
)

// startBroker adds the flags in PETREL_SERVE_FLAGS, such as those that choose a store.
func startBroker(t testing.TB) *peer.Broker {
	return peer.PetrelWith(t, strings.Fields(os.Getenv("PETREL_SERVE_FLAGS")))
}

func TestKillsLoseNothing(t *testing.T) {
	kills := 20
	if peer.Long() {
		kills = 200
	}
	KillUnderLoad(t, startBroker(t), kills)
}
