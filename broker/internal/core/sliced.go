package core

import (
	"slices"
)

// sliceSteps is how many small steps a listing or a replay takes in one hold of the lock.
const sliceSteps = 256

// slicedWork is a long job that lets others have the lock now and then. Whatever
// the job has looked at may have changed after each of its methods.
type slicedWork struct {
	core  *Core
	steps int
}

// unlockIfDue counts steps, and releases the lock for a moment once they make a slice.
func (w *slicedWork) unlockIfDue(steps int) {
	w.steps += steps
	if w.steps >= sliceSteps {
		w.steps = 0
		w.core.yieldLock()
	}
}

// sortUnlocked sorts without the lock if the list is long, so compare may read only what never changes.
func sortUnlocked[T any](w *slicedWork, list []T, compare func(a, b T) int) {
	if len(list) < sliceSteps {
		slices.SortFunc(list, compare)
		return
	}
	w.core.unlocked(func() { slices.SortFunc(list, compare) })
}

// makeUnlocked returns an empty list with room for about n, which is made without the lock if it is long.
func makeUnlocked[T any](w *slicedWork, n int) (list []T) {
	if n < sliceSteps {
		return make([]T, 0, n)
	}
	w.core.unlocked(func() { list = make([]T, 0, n+sliceSteps) })
	return list
}
