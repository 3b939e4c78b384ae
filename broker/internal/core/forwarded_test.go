package core

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
)

func TestAForwardedDeadLetterIsAResendOnlyWithTheSameIDAndSeq(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		link, letters := r.client(), address.Queue("letters")
		for _, sent := range []struct {
			label   string
			id, seq int64
		}{{"first", 1, 7}, {"resent", 1, 7}, {"another-subscription's", 1, 8}, {"after-a-restart", 2, 7}} {
			m := link.message(letters, sent.label, CauseProperty, "failed")
			m.ID = message.ID{Producer: message.ProducerID{Connection: "ID:far"}, Sequence: sent.id}
			link.Send(Send{Message: m, Token: link.token(), Forwarded: Forwarded{Hops: 1, Seq: sent.seq}})
			require.NoError(t, link.answer())
		}
		require.Equal(t, words("first another-subscription's after-a-restart"), r.contents(letters))
	})
}
