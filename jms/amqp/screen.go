package amqp

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"

	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

// go-amqp trusts its peer. It buffers a frame of any size, and a message of any
// size unless the broker states a limit; it queues whatever comes, credit or not;
// it visits each id of a disposition's range; and it decodes by recursion with no
// limit on depth. So every frame is screened before go-amqp has it.
const (
	maxExcessMessages = 1 << 16
	maxExcessBytes    = 256 << 20
	maxQueuedBytes    = 64 << 20
	maxRange          = 1 << 20
	// frameOverhead is about what go-amqp takes to keep a frame, beside its bytes.
	frameOverhead = 64
)

func (s *socket) Read(p []byte) (int, error) {
	err := s.screen()
	for err == nil && s.screened.Len() == 0 {
		err = s.input.Fill()
		if err == nil {
			err = s.screen()
		}
	}
	if err != nil {
		return 0, err
	}
	return s.screened.Read(p)
}

// screen takes the whole frames that are buffered.
func (s *socket) screen() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.violation == nil && len(s.input.Bytes()) >= wire.FrameHeaderSize {
		var size int
		size, s.violation = s.screenFirstLocked(s.input.Bytes())
		if size == 0 {
			break
		}
		s.input.Discard(size)
	}
	return s.violation
}

// screenFirstLocked returns how many bytes it took, which is none if the frame is not whole.
func (s *socket) screenFirstLocked(input []byte) (int, error) {
	if !s.greeted && !bytes.HasPrefix(input, []byte(wire.SASLHeader)) {
		return 0, fmt.Errorf("%w: the peer does not offer AMQP 1.0 with SASL; it answered %.96q", driver.ErrProtocol, input)
	}
	if !s.greeted || !s.opened && bytes.HasPrefix(input, []byte(wire.ProtocolHeader)) {
		s.greeted, s.opened = true, s.greeted
		return s.screened.Write(input[:wire.FrameHeaderSize])
	}
	size, err := wire.FrameSize(input, s.frameLimit)
	if err == nil && len(input) < size {
		return 0, nil
	}
	var frame wire.Frame
	if err == nil {
		frame, err = wire.ParseFrame(input[:size])
	}
	if err == nil {
		err = frame.Fields.Check()
	}
	switch {
	case err != nil:
		return 0, fmt.Errorf("%w: %w", driver.ErrProtocol, err)
	case frame.Kind == wire.KindTransfer:
		kept, err := s.noteTransferLocked(frame)
		s.wrap(input[:size-len(frame.Payload)], kept)
		return size, err
	}
	s.screened.Write(input[:size])
	return size, s.noteControlLocked(frame, size)
}

// wrap passes on a transfer with its payload in a data section, so that go-amqp
// does not decode the message. It would end the link at a char, a decimal or a
// list of over 65,536, and the process at a few million nested lists.
func (s *socket) wrap(transfer, payload []byte) {
	head := append(s.screened.AvailableBuffer(), transfer...)
	if len(payload) > 0 {
		head = wire.AppendDataPrefix(head, len(payload))
	}
	binary.BigEndian.PutUint32(head, uint32(len(head)+len(payload)))
	s.screened.Write(head)
	s.screened.Write(payload)
}

// noteTransferLocked returns the payload, unless its message is already over the limit.
func (s *socket) noteTransferLocked(frame wire.Frame) (kept []byte, err error) {
	var transfer wire.Transfer
	if err := transfer.Decode(frame.Fields); err != nil {
		return nil, fmt.Errorf("%w: %w", driver.ErrProtocol, err)
	}
	t := s.ingoing[frame.Channel]
	if t == nil {
		t = &s.stray
	}
	size, ahead := int64(len(frame.Payload)), int32(t.arrived.Load()-t.allowed)
	if t.partial <= s.messageLimit {
		kept = frame.Payload
	}
	t.partial += size
	t.frames++
	tinyFrames := t.frames*frameOverhead > max(t.partial, s.messageLimit, frameOverhead)
	if tinyFrames || t.partial > max(s.messageLimit, drivers.MaxSkipped) {
		return nil, fmt.Errorf("%w: a message far exceeds wireFormat.maxFrameSize, %d", driver.ErrTooLarge, s.messageLimit)
	}
	if transfer.More {
		size = max(size, frameOverhead)
	}
	if ahead < 0 {
		t.excess = 0
	} else {
		t.excess += size
		if ahead >= maxExcessMessages || t.excess > maxExcessBytes {
			return nil, driver.ErrOverflow
		}
	}
	if !transfer.More && !transfer.Aborted {
		place := t.arrived.Add(1)
		if t.partial > s.messageLimit && t != &s.stray {
			t.oversize.Store(place, t.partial)
		}
	}
	if !transfer.More || transfer.Aborted {
		t.partial, t.frames = 0, 0
	}
	return kept, nil
}

func (s *socket) noteControlLocked(frame wire.Frame, size int) error {
	if s.output.backedUp.Load() && s.output.unread.Add(int64(size)+4*frameOverhead) > maxQueuedBytes {
		return fmt.Errorf("%w: the broker goes on sending, but does not read the answers", driver.ErrProtocol)
	}
	switch frame.Kind {
	case wire.KindDisposition:
		var d wire.Disposition
		if err := d.Decode(frame.Fields); err != nil {
			return fmt.Errorf("%w: %w", driver.ErrProtocol, err)
		}
		// go-amqp never finishes a range that ends at the highest id, and skips one that wraps around.
		if d.Last < d.First || d.Last-d.First > maxRange || d.Last == math.MaxUint32 {
			return fmt.Errorf("%w: a disposition of the deliveries %d to %d", driver.ErrProtocol, d.First, d.Last)
		}
		if t := s.ingoing[frame.Channel]; t != nil && d.Role == wire.Sender && t.requests.answer(t.arrived.Load(), refusalIn(&d.State)) {
			t.answered()
		}
	case wire.KindAttach:
		t, attach := claim(s.answerable, frame)
		s.ingoing[frame.Channel] = t
		if t != nil {
			t.initialCount = attach.InitialDeliveryCount
		}
	case wire.KindDetach, wire.KindEnd:
		if t := s.ingoing[frame.Channel]; t != nil {
			close(t.detached)
		}
		delete(s.ingoing, frame.Channel)
	}
	return nil
}
