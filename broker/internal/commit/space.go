package commit

import "github.com/petrel/petrel/broker/store"

// space is what a Pipeline knows of the room in its store.
type space struct {
	usage store.Usage
	// unapplied is the payload bytes that usage does not show yet.
	unapplied int64
	// stalled says that no batch can leave: the disk refused one, or the store cannot be opened.
	stalled bool
}

func (p *Pipeline[A, S]) addPayload(bytes int64) {
	p.next.payload += bytes
	p.unapplied += bytes
}

// RefreshUsage asks the store about its space, if no batch is about to.
func (p *Pipeline[A, S]) RefreshUsage() {
	if p.store != nil && p.completed == p.Latest() {
		p.usage = p.store.Usage()
	}
}

// Used is the payload bytes that the store holds or is about to.
func (s *space) Used() int64 { return s.usage.Live + s.unapplied }

// IsFull reports whether the disk has only its reserve left.
func (s *space) IsFull() bool { return s.usage.Full }

// IsStalled reports whether waiting for a turn is of no use, because no batch can leave.
func (s *space) IsStalled() bool { return s.stalled }

// Room returns how many more bytes the disk can take, if the store knows.
func (s *space) Room() (bytes int64, known bool) {
	return max(s.usage.Room-s.unapplied, 0), s.usage.Room > 0
}

// Fits reports whether the disk can take so many bytes and still have room for
// acks. Moving a message that the broker already has needs no more than that.
func (s *space) Fits(bytes int64) bool {
	return s.usage.Room == 0 || s.unapplied+bytes < s.usage.Room
}

// IsFarBehind reports whether several batches' worth is gathered. Work that cannot
// wait for a turn, such as moving a slow consumer's messages to disk, gets it there.
func (p *Pipeline[A, S]) IsFarBehind() bool {
	return p.next.payload > 4*max(p.pace.ceiling, maxLimit/2)
}
