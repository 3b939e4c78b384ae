package openwire

import (
	"bytes"
	"io"
	"runtime"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

func TestTheExtensionsNeedBothOffers(t *testing.T) {
	plain, extended := DefaultFormat(), DefaultFormat()
	extended.Extended = true
	for _, ours := range []Format{plain, extended} {
		for _, theirs := range []Format{plain, extended} {
			agreed, err := NewReader(bytes.NewReader(theirs.AppendOffer(nil))).Negotiate(ours)
			require.NoError(t, err)
			require.Equal(t, ours.Extended && theirs.Extended, agreed.Extended)
		}
	}
}

func TestAnOversizeDispatchIsSkippedInBoundedMemory(t *testing.T) {
	large := make([]byte, 16<<20)
	dispatch := func(content, properties []byte) *MessageDispatch {
		m := sampleMessage(0)
		m.Content, m.Properties, m.UserID = content, properties, "after the content"
		return &MessageDispatch{ConsumerID: ConsumerID{"c", 1, 1}, Destination: m.Destination, Message: m, Failures: 3}
	}
	for name, f := range encodings() {
		t.Run(name, func(t *testing.T) {
			small := []byte{1, 2}
			stream := encode(t, f, dispatch(large, small), dispatch(large[:5000], large), dispatch(small, small))
			f.MaxFrameSize = 4096
			r := readerOf(f, iotest.HalfReader(bytes.NewReader(stream)))
			r.SkipUpTo(1 << 30)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			for i, want := range []*MessageDispatch{dispatch(nil, small), dispatch(nil, nil), dispatch(small, small)} {
				got, err := r.Next()
				require.NoError(t, err)
				require.Equal(t, want, got)
				require.Equal(t, i < 2, r.Oversize() != nil)
			}
			runtime.ReadMemStats(&after)
			require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(len(large)/2))

			r = readerOf(f, bytes.NewReader(stream[:len(large)/2]))
			r.SkipUpTo(1 << 30)
			_, err := r.Next()
			require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		})
	}
}
