package replicated

import (
	"cmp"
	"context"
	"errors"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/petrel/petrel/broker/store/replicated/internal/mesh"
)

// The numbers of Message.Entries and Entry.Data in raft.proto.
const (
	entriesField protowire.Number = 7
	dataField    protowire.Number = 4
)

// stream writes an outbox's Raft messages, all that are waiting in one go.
func (p *peers) stream(ctx context.Context, address string, outbox <-chan *pb.Message) (err error) {
	var (
		conn    *mesh.Conn
		cluster uint64
	)
	for err == nil {
		var m *pb.Message
		select {
		case <-ctx.Done():
			return nil
		case m = <-outbox:
		}
		// A node that has no cluster yet answers whichever one is calling it.
		if own := cmp.Or(p.own.Load().Cluster, p.at(address).Cluster); conn == nil || own != cluster {
			if conn != nil {
				conn.Close()
			}
			conn, err = p.node.engine.network.Dial(ctx, address, raftConn)
			if err != nil {
				return err
			}
			cluster, err = own, conn.Send(own)
			if err != nil {
				return err
			}
			// A peer that takes in no entries for a while may be busy. Its cards tell whether it is gone.
			conn.SetTimeout(0)
		}
		err = p.write(conn, m)
		if err == nil && len(outbox) == 0 {
			err = conn.Flush()
		}
	}
	return err
}

func (p *peers) write(conn *mesh.Conn, m *pb.Message) (err error) {
	m.Entries, err = p.node.replica.Fill(m.Entries)
	if errors.Is(err, raft.ErrCompacted) {
		return nil // Raft finds out, and sends what has taken their place.
	} else if err != nil {
		p.node.stop(err)
		return err
	}
	parts, err := encodeMessage(m)
	if err != nil {
		return err
	}
	return conn.Write(parts...)
}

// encodeMessage returns a message's protobuf encoding in parts, which spares copying
// the entries' data. It takes the entries out of the message.
func encodeMessage(m *pb.Message) ([][]byte, error) {
	entries := m.Entries
	m.Entries = nil
	rest, err := proto.Marshal(m)
	if err != nil {
		return nil, err
	}
	parts := append(make([][]byte, 0, 1+3*len(entries)), rest)
	for _, e := range entries {
		head, err := proto.Marshal(&pb.Entry{Term: e.Term, Index: e.Index, Type: e.Type})
		if err != nil {
			return nil, err
		}
		head = appendFieldStart(head, dataField, len(e.Data))
		parts = append(parts, appendFieldStart(nil, entriesField, len(head)+len(e.Data)), head, e.Data)
	}
	return parts, nil
}

func appendFieldStart(dst []byte, field protowire.Number, length int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(dst, field, protowire.BytesType), uint64(length))
}

// decodeMessage is proto.Unmarshal, except that the entries' data points into the frame.
func decodeMessage(frame []byte) (*pb.Message, error) {
	m := new(pb.Message)
	entries, err := unmarshalWithout(frame, entriesField, m)
	if err != nil {
		return nil, err
	}
	for _, encoded := range entries {
		e := new(pb.Entry)
		data, err := unmarshalWithout(encoded, dataField, e)
		if err != nil {
			return nil, err
		}
		if len(data) > 0 {
			e.Data = data[len(data)-1]
		}
		m.Entries = append(m.Entries, e)
	}
	return m, nil
}

// unmarshalWithout decodes all of a message but one field, whose values it returns as they lie.
func unmarshalWithout(encoded []byte, field protowire.Number, into proto.Message) (values [][]byte, err error) {
	rest := make([]byte, 0, 96)
	for len(encoded) > 0 {
		number, kind, length := protowire.ConsumeField(encoded)
		if length < 0 {
			return nil, protowire.ParseError(length)
		}
		if number == field && kind == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(encoded)
			value, _ := protowire.ConsumeBytes(encoded[tagLength:])
			values = append(values, value)
		} else {
			rest = append(rest, encoded[:length]...)
		}
		encoded = encoded[length:]
	}
	return values, proto.Unmarshal(rest, into)
}

func (n *node) serveRaft(conn *mesh.Conn) error {
	var cluster, from uint64
	if err := conn.Receive(&cluster); err != nil {
		return err
	}
	defer func() { n.do(func() error { return n.lostStream(from) }) }()
	conn.SetTimeout(0) // followers have nothing to say to each other
	for {
		frame, err := conn.Read()
		if err != nil {
			return err
		}
		m, err := decodeMessage(frame)
		if err != nil {
			return err
		}
		if m.GetType() == pb.MsgSnap || m.GetType() == pb.MsgProp || raft.IsLocalMsg(m.GetType()) {
			return errors.New("a message of a type that nodes do not stream")
		}
		from = m.GetFrom()
		select {
		case n.inbox <- envelope{cluster, m}:
		case <-n.ctx.Done():
			return nil
		}
	}
}
