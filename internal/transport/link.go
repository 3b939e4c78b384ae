package transport

import (
	"bytes"
	"errors"
	"io"
	"math"
	"sync"
	"time"
)

const (
	// linkWindow datagrams fit the smallest usual socket buffer.
	linkWindow = 16
	// linkHistory is how many datagrams are kept for replay, or held back.
	linkHistory = 1024

	linkTick      = 50 * time.Millisecond
	linkProbeTime = 5 * time.Second
	linkDeadTime  = 30 * time.Second
	linkLinger    = 2 * time.Second
)

// peerKind says how much help the other end of a link gives.
type peerKind int

const (
	// petrelPeer confirms what it has received, so every loss is repaired.
	petrelPeer peerKind = iota
	// javaPeer orders and replays, but confirms nothing. Asked for a recent
	// datagram again, it shows that it is alive and has emptied its socket.
	javaPeer
	// javaFailoverPeer neither orders nor replays. It answers keep-alives.
	javaFailoverPeer
)

var (
	errPeerSilent = errors.New("the UDP peer has stopped answering")
	errGapStays   = errors.New("a lost UDP datagram was not replayed")
	errIDsSpent   = errors.New("the UDP link has used all its sequence numbers")
)

// link turns the datagrams of one peer into the byte stream of an ordinary
// OpenWire connection, and back.
type link struct {
	peer     peerKind
	transmit func(datagram)
	pipe     *PipeEnd
	released func()

	mu      sync.Mutex
	changed sync.Cond
	closed  bool
	timer   *time.Timer
	// heard, greeted and moved are when the peer last spoke, was last kept alive,
	// and when a datagram was last delivered or there was no gap.
	heard, greeted, moved time.Time

	// arrived holds the datagrams from next on. All below newest were sent.
	arrived      map[uint32]datagram
	next, newest uint32

	history map[uint32]datagram
	// The peer has drained those up to confirmed, of those up to sent.
	sent, confirmed, confirmedAtTick uint32
	// asked maps a request's sequence number to the command id it replaced.
	asked map[uint32]uint32
}

func startLink(peer peerKind, pipe *PipeEnd, transmit func(datagram), released func()) *link {
	now := time.Now()
	l := &link{
		peer: peer, pipe: pipe, transmit: transmit, released: released, heard: now, greeted: now, moved: now,
		next: 1, arrived: map[uint32]datagram{}, history: map[uint32]datagram{}, asked: map[uint32]uint32{},
	}
	l.changed.L = &l.mu
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer = time.AfterFunc(linkTick, l.tick)
	go l.deliver()
	go func() { l.close(l.sendFrames()) }()
	return l
}

func (l *link) close(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closeLocked(cause)
}

func (l *link) closeLocked(cause error) {
	if l.closed {
		return
	}
	l.closed = true
	l.timer.Stop()
	l.changed.Broadcast()
	if l.peer == petrelPeer {
		l.transmit(newStatus(0))
	}
	l.pipe.closeWithError(cause)
	l.released()
}

// receive takes a valid datagram, which it does not keep. It never blocks.
func (l *link) receive(d datagram) {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.changed.Broadcast()
	l.heard = time.Now()
	if next, ok := d.status(); ok {
		l.receiveStatusLocked(next)
		return
	}
	if d.kind() == typeReplay {
		l.replayLocked(d.replayRange())
	}
	id := d.id()
	if l.peer == javaFailoverPeer {
		id = l.newest + 1
	}
	if l.peer != petrelPeer && (id < l.next || l.arrived[id] != nil || d.kind() == typeKeepAlive) {
		l.confirmed = l.sent // the answer to a probe
	}
	switch {
	case id >= l.next && id-l.next < linkHistory:
		if id > l.newest+1 {
			l.transmit(newReplay(l.newest+1, id-1))
		}
		l.arrived[id], l.newest = bytes.Clone(d), max(l.newest, id)
	case l.peer == javaFailoverPeer:
		l.closeLocked(errGapStays) // dropping a piece would garble the stream
	case l.peer == petrelPeer && id != 0:
		l.probeLocked() // our confirmation was lost
	}
}

func (l *link) receiveStatusLocked(next uint32) {
	switch {
	case next == 0:
		l.closeLocked(io.EOF)
	case next-1 <= l.sent:
		for ; l.confirmed < next-1; l.confirmed++ {
			delete(l.history, l.confirmed+1)
		}
	}
}

func (l *link) replayLocked(first, last uint32) {
	for id := max(first, l.sent-min(l.sent, linkHistory)); id <= min(last, l.sent); id++ {
		if d, kept := l.history[id]; kept {
			l.transmit(d)
		}
	}
}

// probeLocked draws a sign of life from a Java peer, and gives one to Petrel.
func (l *link) probeLocked() {
	switch l.peer {
	case petrelPeer:
		l.transmit(newStatus(l.next))
	case javaPeer:
		// Not the newest: Java fails a send whose buffer is replayed before it returns.
		recent := max(l.newest, 2) - 1
		l.transmit(newReplay(recent, recent))
	case javaFailoverPeer:
		keepAlive := newDatagram(typeKeepAlive, fieldsOffset)
		keepAlive[wantsAnswerOffset] = 1
		l.transmit(keepAlive)
	}
}

func (l *link) tick() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	if _, ready := l.arrived[l.next]; ready || len(l.arrived) == 0 {
		l.moved = time.Now()
	} else {
		l.transmit(newReplay(l.next, min(l.newest-1, l.next+linkWindow)))
	}
	if l.confirmed == l.confirmedAtTick && l.confirmed < l.sent {
		if l.peer == petrelPeer {
			l.replayLocked(l.confirmed+1, l.sent)
		} else if l.sent-l.confirmed >= linkWindow {
			l.probeLocked()
		}
	}
	l.confirmedAtTick = l.confirmed
	switch {
	case time.Since(l.heard) > linkDeadTime:
		l.closeLocked(errPeerSilent)
	case time.Since(l.moved) > linkDeadTime:
		l.closeLocked(errGapStays)
	case time.Since(l.greeted) > linkProbeTime:
		l.greeted = time.Now()
		l.probeLocked()
		if l.peer != petrelPeer {
			// Java sends no offer, yet gives up after 30 s unless it gets one.
			l.transmit(datagram(impliedWireFormat))
		}
	}
	l.changed.Broadcast()
	if !l.closed {
		l.timer.Reset(linkTick)
	}
}

// deliver writes the datagrams to the pipe in order. It confirms one only when
// it is there, so a reader that falls behind holds the sender back.
func (l *link) deliver() {
	_, _ = l.pipe.Write([]byte(impliedWireFormat))
	l.mu.Lock()
	defer l.mu.Unlock()
	for startsFrame := true; !l.closed; {
		d, ready := l.arrived[l.next]
		if !ready {
			l.changed.Wait()
			continue
		}
		payload := d.payload()
		if startsFrame {
			l.restoreCorrelationLocked(payload)
		} else if d.kind() == typeKeepAlive {
			payload = nil // the answer to a probe must not split a frame
		}
		if payload != nil {
			startsFrame = d.kind() != typePiece
		}
		l.mu.Unlock()
		_, _ = l.pipe.Write(payload) // sendFrames sees a closed pipe too, and ends the link
		l.mu.Lock()
		delete(l.arrived, l.next)
		l.next, l.moved = l.next+1, time.Now()
		if l.peer == petrelPeer && (len(l.arrived) == 0 || l.next%(linkWindow/4) == 0) {
			l.probeLocked()
		}
	}
}

// restoreCorrelationLocked makes a Response quote the id that its request had
// before it was given a sequence number.
func (l *link) restoreCorrelationLocked(frame datagram) {
	if len(frame) < fieldsOffset+4 || frame.kind() < typeFirstResponse || frame.kind() > typeLastResponse {
		return
	}
	sequence := frame.number(fieldsOffset)
	if original, found := l.asked[sequence]; found {
		delete(l.asked, sequence)
		frame.setNumber(fieldsOffset, original)
	}
}

// sendFrames cuts what is written to the pipe into datagrams.
func (l *link) sendFrames() error {
	defer l.linger()
	head := make(datagram, fieldsOffset)
	for {
		if _, err := io.ReadFull(l.pipe, head); err != nil {
			return err
		}
		size := int(head.number(0)) + 4
		if size < len(head) {
			return errors.New("a frame for UDP is not a loose OpenWire command")
		}
		frame := io.MultiReader(bytes.NewReader(head), l.pipe)
		var err error
		if head.kind() == typeWireFormatInfo {
			_, err = io.CopyN(io.Discard, frame, int64(size))
		} else {
			l.number(head)
			err = l.sendFrame(frame, size)
		}
		if err != nil {
			return err
		}
	}
}

// number gives a command the sequence number of its first datagram.
func (l *link) number(head datagram) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if head[wantsAnswerOffset] == 1 && head.kind() != typeKeepAlive {
		l.asked[l.sent+1] = head.id()
	}
	head.setNumber(idOffset, l.sent+1)
}

func (l *link) sendFrame(frame io.Reader, size int) error {
	if size <= datagramSize {
		whole := make(datagram, size)
		if _, err := io.ReadFull(frame, whole); err != nil {
			return err
		}
		return l.send(whole)
	}
	for size > 0 {
		n := min(size, datagramSize-pieceHeader)
		piece := newDatagram(typePiece, pieceHeader+n)
		size -= n
		if size == 0 {
			piece[typeOffset] = typeLastPiece
		}
		piece[wantsAnswerOffset] = 1 // in a piece, this says that the data is not null
		piece.setNumber(fieldsOffset, uint32(n))
		if _, err := io.ReadFull(frame, piece[pieceHeader:]); err != nil {
			return err
		}
		if err := l.send(piece); err != nil {
			return err
		}
	}
	return nil
}

func (l *link) send(d datagram) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.peer != petrelPeer && l.sent-l.confirmed >= linkWindow {
		l.probeLocked()
	}
	for l.sent-l.confirmed >= linkWindow && !l.closed {
		l.changed.Wait()
	}
	if l.closed {
		return io.ErrClosedPipe
	}
	if l.sent == math.MaxInt32 {
		return errIDsSpent
	}
	l.sent++
	d.setNumber(idOffset, l.sent)
	l.history[l.sent] = d
	delete(l.history, l.sent-linkHistory)
	l.transmit(d)
	return nil
}

// linger gives the last datagrams a chance to be repaired.
func (l *link) linger() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for start := time.Now(); l.peer == petrelPeer && l.confirmed < l.sent && !l.closed && time.Since(start) < linkLinger; {
		l.changed.Wait()
	}
}
