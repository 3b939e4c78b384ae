package openwire

import (
	"bytes"
	"fmt"

	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// The fields that only OpenWire has are stored as a version byte and then the
// frame, in nativeFormat, that dispatches a message with nothing else. What can
// be stored can therefore be dispatched.
const nativeVersion = 1

var nativeFormat = wire.Format{Version: 12, Tight: true}

func copyNative(to, from *wire.Message) {
	if from.Kind == wire.CodeBlobMessage {
		to.Kind, to.RemoteBlobURL, to.MimeType, to.DeletedByBroker = from.Kind, from.RemoteBlobURL, from.MimeType, from.DeletedByBroker
	}
	to.TransactionID, to.OriginalTransactionID = from.TransactionID, from.OriginalTransactionID
	to.DataStructure, to.BrokerPath, to.Cluster = from.DataStructure, from.BrokerPath, from.Cluster
	to.Droppable = from.Droppable
}

// hasRareFields is about all the native fields but TransactionID.
func hasRareFields(m *wire.Message) bool {
	return m.Kind == wire.CodeBlobMessage || m.OriginalTransactionID.Kind != 0 ||
		m.DataStructure != nil || m.BrokerPath != nil || m.Cluster != nil || m.Droppable
}

// A packer encodes native fields. The messages of a transaction share one result.
type packer struct {
	encoder  *wire.Encoder
	scratch  *wire.MessageDispatch
	lastTx   wire.TransactionID
	lastPack []byte
}

// pack returns nil for a message with no native fields.
func (p *packer) pack(m *wire.Message) ([]byte, error) {
	if hasRareFields(m) {
		return p.encode(m)
	}
	if m.TransactionID.Kind == 0 {
		return nil, nil
	}
	if m.TransactionID != p.lastTx {
		packed, err := p.encode(m)
		if err != nil {
			return nil, err
		}
		p.lastTx, p.lastPack = m.TransactionID, packed
	}
	return p.lastPack, nil
}

func (p *packer) encode(m *wire.Message) ([]byte, error) {
	if p.encoder == nil {
		p.encoder, p.scratch = wire.NewEncoder(nativeFormat), &wire.MessageDispatch{Message: new(wire.Message)}
	}
	p.scratch.Message.Kind = wire.CodePlainMessage
	copyNative(p.scratch.Message, m)
	packed, err := p.encoder.Append(append(make([]byte, 0, 112), nativeVersion), p.scratch)
	*p.scratch.Message = wire.Message{}
	return packed, err
}

// An unpacker decodes native fields, and remembers the last result.
type unpacker struct {
	source bytes.Reader
	frames *wire.Reader
	packed []byte
	fields *wire.Message
}

func (u *unpacker) unpack(to *wire.Message, packed []byte) error {
	if u.fields == nil || !bytes.Equal(packed, u.packed) {
		if len(packed) == 0 || packed[0] != nativeVersion {
			return fmt.Errorf("message %v was stored by a newer version of the broker", to.MessageID)
		}
		if u.frames == nil {
			u.frames = wire.NewReader(&u.source)
			u.frames.SetFormat(nativeFormat)
		}
		u.source.Reset(packed[1:])
		cmd, err := u.frames.Next()
		if err != nil {
			return fmt.Errorf("the stored fields of message %v: %w", to.MessageID, err)
		}
		dispatch, ok := cmd.(*wire.MessageDispatch)
		if !ok || dispatch.Message == nil {
			return fmt.Errorf("the stored fields of message %v are of %v", to.MessageID, cmd.Code())
		}
		u.packed, u.fields = packed, dispatch.Message
	}
	copyNative(to, u.fields)
	return nil
}
