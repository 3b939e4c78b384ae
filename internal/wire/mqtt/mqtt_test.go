package mqtt_test

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/petrel/petrel/internal/wire/mqtt"
)

func decode(packet mqtt.Packet) (err error) {
	switch packet.Type {
	case mqtt.Connect:
		_, err = packet.Connect()
	case mqtt.Publish:
		_, err = packet.Message()
	case mqtt.Subscribe:
		_, err = packet.Subscribe()
	case mqtt.Unsubscribe:
		_, err = packet.Unsubscribe()
	case mqtt.Puback, mqtt.Pubrec, mqtt.Pubrel, mqtt.Pubcomp:
		packet.ID()
	default:
	}
	return err
}

func packet(first byte, rest string) string { return string([]byte{first, byte(len(rest))}) + rest }

func connect(flags byte, payload string) string {
	return packet(0x10, "\x00\x04MQTT\x04"+string([]byte{flags})+"\x00\x00"+payload)
}

// The names are those of the specification's normative statements.
func TestForbiddenPacketsAreRefused(t *testing.T) {
	const id = "\x00\x01a"
	for name, c := range map[string]struct {
		input string
		want  error
	}{
		"a valid CONNECT":            {connect(2, id), nil},
		"a valid SUBSCRIBE":          {packet(0x82, "\x00\x01\x00\x03+/#\x02"), nil},
		"1.5.3-1 ill-formed UTF-8":   {connect(2, "\x00\x03\xed\xa0\x80"), mqtt.ErrMalformed},
		"1.5.3-2 NUL":                {packet(0x82, "\x00\x01\x00\x01\x00\x00"), mqtt.ErrMalformed},
		"2.2.1 reserved type":        {packet(0xf0, ""), mqtt.ErrMalformed},
		"2.2.2-2 flags":              {packet(0xc1, ""), mqtt.ErrMalformed},
		"2.2.3 long length":          {"\x30\x80\x80\x80\x80\x00", mqtt.ErrMalformed},
		"2.3.1-1 PUBLISH id 0":       {packet(0x32, "\x00\x01t\x00\x00"), mqtt.ErrMalformed},
		"2.3.1-1 SUBSCRIBE id 0":     {packet(0x82, "\x00\x00\x00\x01t\x00"), mqtt.ErrMalformed},
		"3.1.2-1 protocol name":      {packet(0x10, "\x00\x04HTTP\x04\x02\x00\x00"+id), mqtt.ErrMalformed},
		"3.1.2-2 MQTT 5":             {packet(0x10, "\x00\x04MQTT\x05\x02\x00\x00\x00"+id), mqtt.ErrVersion},
		"3.1.2-3 reserved flag":      {connect(3, id), mqtt.ErrMalformed},
		"3.1.2-9 will without topic": {connect(6, id), mqtt.ErrMalformed},
		"3.1.2-13 QoS without will":  {connect(0x0a, id), mqtt.ErrMalformed},
		"3.1.2-14 will QoS 3":        {connect(0x1e, id+id+id), mqtt.ErrMalformed},
		"3.1.2-15 retain, no will":   {connect(0x22, id), mqtt.ErrMalformed},
		"3.1.2-18 unflagged user":    {connect(2, id+id), mqtt.ErrMalformed},
		"3.1.2-19 missing user":      {connect(0x82, id), mqtt.ErrMalformed},
		"3.1.2-22 password alone":    {connect(0x42, id+id), mqtt.ErrMalformed},
		"3.1.3-3 no client id":       {connect(2, ""), mqtt.ErrMalformed},
		"3.3.1-2 DUP at QoS 0":       {packet(0x38, "\x00\x01t"), mqtt.ErrMalformed},
		"3.3.1-4 QoS 3":              {packet(0x36, "\x00\x01t\x00\x01"), mqtt.ErrMalformed},
		"3.6.1-1 PUBREL flags":       {packet(0x60, "\x00\x01"), mqtt.ErrMalformed},
		"3.8.1-1 SUBSCRIBE flags":    {packet(0x80, "\x00\x01\x00\x01t\x00"), mqtt.ErrMalformed},
		"3.8.3-3 no filter":          {packet(0x82, "\x00\x01"), mqtt.ErrMalformed},
		"3.8.3-4 QoS bits":           {packet(0x82, "\x00\x01\x00\x01t\x04"), mqtt.ErrMalformed},
		"3.10.3-2 no filter":         {packet(0xa2, "\x00\x01"), mqtt.ErrMalformed},
		"3.14.1-1 DISCONNECT flags":  {packet(0xe2, ""), mqtt.ErrMalformed},
		"4.7.1-1 wildcard will":      {connect(6, id+"\x00\x01#"+id), mqtt.ErrMalformed},
		"4.7.1-2 # not last":         {packet(0x82, "\x00\x01\x00\x03#/a\x00"), mqtt.ErrMalformed},
		"4.7.1-3 partial +":          {packet(0x82, "\x00\x01\x00\x02a+\x00"), mqtt.ErrMalformed},
		"4.7.3-1 empty filter":       {packet(0x82, "\x00\x01\x00\x00\x00"), mqtt.ErrMalformed},
		"a short PUBACK":             {packet(0x40, "\x01"), mqtt.ErrMalformed},
		"an announced 256 MiB":       {"\x30\xff\xff\xff\x7f", mqtt.ErrTooLarge},
		"a cut packet":               {"\x30\x05\x00", io.ErrUnexpectedEOF},
	} {
		got, err := mqtt.NewReader(strings.NewReader(c.input), 1024).Read()
		if err == nil {
			err = decode(got)
		}
		require.ErrorIs(t, err, c.want, name)
	}
}

func TestPublishAgreesWithPaho(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sent := mqtt.Message{
			Topic:   []byte(rapid.StringMatching(`[a-z/é]{1,200}`).Draw(t, "topic")),
			Payload: make([]byte, rapid.IntRange(0, 20_000).Draw(t, "size")),
			QoS:     mqtt.QoS(rapid.IntRange(0, 2).Draw(t, "qos")),
			Retain:  rapid.Bool().Draw(t, "retain"),
		}
		if sent.QoS > 0 {
			sent.ID, sent.Dup = rapid.Uint16Min(1).Draw(t, "id"), rapid.Bool().Draw(t, "dup")
		}
		theirs, err := packets.ReadPacket(bytes.NewReader(append(sent.AppendHeader(nil), sent.Payload...)))
		require.NoError(t, err)
		var wire bytes.Buffer
		require.NoError(t, theirs.Write(&wire))
		back, err := mqtt.NewReader(iotest.HalfReader(&wire), 1<<20).Read()
		require.NoError(t, err)
		got, err := back.Message()
		require.NoError(t, err)
		require.Equal(t, sent, got)
	})
}

func TestMatchesFollowsTheSpecificationsExamples(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"sport/#", "sport"}: true, {"sport/#", "sport/a/b"}: true, {"#", "/"}: true,
		{"sport/+", "sport"}: false, {"sport/+", "sport/"}: true, {"sport/+", "sport/a/b"}: false,
		{"+/+", "/finance"}: true, {"/+", "/finance"}: true, {"+", "/finance"}: false,
		{"#", "$SYS/a"}: false, {"+/a", "$SYS/a"}: false, {"$SYS/#", "$SYS/a"}: true, {"a", "A"}: false,
	} {
		require.Equal(t, want, mqtt.Matches(pair[0], pair[1]), pair)
	}
}

func TestTranslateIsItsOwnInverse(t *testing.T) {
	require.Equal(t, "v1/2.*.>", mqtt.Translate("v1.2/+/#"))
	require.Equal(t, "v1.2/+/#", mqtt.Translate("v1/2.*.>"))
}

// FuzzReader checks that decoding never panics, and that an accepted PUBLISH is written back the same.
func FuzzReader(f *testing.F) {
	f.Add([]byte(connect(0xce, strings.Repeat("\x00\x01a", 5)) + packet(0x82, "\x00\x01\x00\x03+/#\x02")))
	f.Add([]byte(packet(0x34, "\x00\x01t\x00\x01hi") + packet(0x62, "\x00\x01") + packet(0xa2, "\x00\x01\x00\x01t")))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := mqtt.NewReader(bytes.NewReader(data), 4096)
		for {
			got, err := r.Read()
			if err != nil || decode(got) != nil {
				return
			}
			if got.Type == mqtt.Publish {
				first, _ := got.Message()
				again, err := mqtt.NewReader(bytes.NewReader(append(first.AppendHeader(nil), first.Payload...)), 4096).Read()
				require.NoError(t, err)
				require.Equal(t, got, again)
			}
		}
	})
}
