package core

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/policy"
)

func TestARemovalIsCheckedAgainstAMessageThatIsStillBeingStored(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c, queue := r.client(), Removable{Destination: orders}
		c.send(orders, "shown")
		r.restart()
		shown, err := r.Loss(queue)
		require.NoError(t, err)
		require.EqualValues(t, 1, shown.Messages)

		late := r.client().message(orders, "late")
		var loss Loss
		require.NoError(t, r.locked(func() (err error) {
			r.destinations[orders].enqueue(late, r.nextSeq())
			loss, err = r.lossOf(queue)
			return err
		}))
		require.EqualValues(t, 2, loss.Messages)
		require.Greater(t, loss.UpTo, shown.UpTo)

		require.ErrorIs(t, r.Remove(queue, func(Loss) error {
			require.False(t, r.mu.TryLock(), "a send could come between the check and the removal")
			return ErrInUse
		}), ErrInUse)
		r.settle()
		require.Equal(t, words("shown late"), r.contents(orders))
	})
}
