package amqp

import (
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

type decodable interface {
	Performative
	Decode(Value) error
}

func samplePerformatives() []decodable {
	info := Value(Append(nil, Map{{Symbol("k"), "v"}}))
	failure := &Error{Condition: NotFound, Description: strings.Repeat("long ", 80), Info: info}
	terminus := Terminus{Address: "q", Durable: 2, ExpiryPolicy: "never", Timeout: 3, Dynamic: true, NodeProperties: info, Capabilities: []Symbol{"queue"}}
	return []decodable{
		&Open{ContainerID: "c", Hostname: "h", MaxFrameSize: 512, ChannelMax: 9, IdleTimeout: 30000, Offered: []Symbol{"a", "b"}, Desired: []Symbol{"c"}, Properties: info},
		&Open{},
		&Begin{RemoteChannel: Some[uint16](0), NextOutgoingID: 1, IncomingWindow: 2, OutgoingWindow: 300, HandleMax: 4},
		&Attach{Name: "n", Handle: 1, SenderMode: SendSettled, ReceiverSettlesSecond: true, InitialDeliveryCount: 5, MaxMessageSize: 1 << 40, Properties: info,
			Source: &Source{Terminus: terminus, DistributionMode: "copy", Filters: info, DefaultOutcome: State{Outcome: KindReleased}, Outcomes: []Symbol{"x"}},
			Target: &Target{Terminus: terminus}},
		&Attach{Role: Receiver, Target: &Target{Coordinator: true, Terminus: Terminus{Capabilities: []Symbol{"amqp:local-transactions"}}}},
		&Flow{NextIncomingID: Some[uint32](0), IncomingWindow: 1, Handle: Some[uint32](0), LinkCredit: Some[uint32](1000), Drain: true, Echo: true},
		&Transfer{Handle: 1, DeliveryID: Some[uint32](0), Tag: []byte{}, Format: Some[uint32](0), More: true, State: State{Transaction: []byte{1}}, Aborted: true},
		&Disposition{Role: Receiver, First: 1<<32 - 1, Last: 3, Settled: true, State: State{Outcome: KindAccepted}},
		&Disposition{State: State{Outcome: KindRejected, Error: failure, Transaction: []byte{7}}},
		&Disposition{State: State{Outcome: KindModified, DeliveryFailed: true, UndeliverableHere: true}},
		&Disposition{State: State{Outcome: KindDeclared, Transaction: []byte{7}}},
		&Detach{Handle: 2, Closed: true, Error: failure},
		&End{Error: failure},
		&Close{},
		&SASLMechanisms{Mechanisms: []Symbol{"PLAIN", "ANONYMOUS"}},
		&SASLInit{Mechanism: "PLAIN", Response: []byte("\x00u\x00p")},
		&SASLResponse{Response: []byte("r")},
		&SASLOutcome{Code: SASLAuth},
	}
}

func blank(like decodable) decodable {
	return reflect.New(reflect.TypeOf(like).Elem()).Interface().(decodable)
}

func TestPerformativesRoundTrip(t *testing.T) {
	for _, want := range samplePerformatives() {
		frame, err := ParseFrame(AppendFrame(nil, FrameAMQP, 300, want))
		require.NoError(t, err)
		require.EqualValues(t, 300, frame.Channel)
		got := blank(want)
		require.NoError(t, got.Decode(frame.Fields))
		require.Equal(t, want, got)
	}
}

func TestSymbolicDescriptorAndExtendedHeader(t *testing.T) {
	b := Append(fromHex(t, "00000000 03 00 0001 deadbeef"), Described{Symbol("amqp:detach:list"), []any{uint32(5)}})
	frame, err := ParseFrame(EndFrame(b, 0, 0))
	require.NoError(t, err)
	require.Equal(t, KindDetach, frame.Kind)
	var detach Detach
	require.NoError(t, detach.Decode(frame.Fields))
	require.Equal(t, Detach{Handle: 5}, detach)
}

func TestBadFrameSizesAreRefused(t *testing.T) {
	for _, header := range []string{"ffffffff 02000000", "00000201 02000000", "00000007 02000000", "00000008 01000000", "00000008 03000000"} {
		_, err := FrameSize(fromHex(t, header), 512)
		require.ErrorIs(t, err, ErrFraming, header)
	}
}

func TestBadFieldsAreNamed(t *testing.T) {
	require.ErrorContains(t, new(Attach).Decode(Append(nil, []any{"name"})), "mandatory field handle")
	require.ErrorContains(t, new(Detach).Decode(Append(nil, []any{"one"})), "expected an unsigned integer")
	require.ErrorContains(t, new(Detach).Decode(Append(nil, []any{uint64(1 << 32)})), "maximum")
}

func FuzzFrame(f *testing.F) {
	samples := samplePerformatives()
	for _, sample := range samples {
		f.Add(AppendFrame(nil, FrameAMQP, 0, sample))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		frame, err := ParseFrame(input)
		if err != nil {
			return
		}
		_ = new(Control).Decode(frame.Payload)
		for _, sample := range samples {
			first := blank(sample)
			if first.Decode(frame.Fields) != nil {
				continue
			}
			encoded := AppendFrame(nil, FrameAMQP, 0, first)
			again, err := ParseFrame(encoded)
			require.NoError(t, err)
			second := blank(sample)
			require.NoError(t, second.Decode(again.Fields))
			require.Equal(t, encoded, AppendFrame(nil, FrameAMQP, 0, second))
		}
	})
}
