package stomp

import (
	"bytes"
	"strings"
)

// maxKeptHeader is the longest header line that is kept of a skipped message,
// and the room for all of its properties.
const maxKeptHeader = 64 << 10

// headerCost is what a header counts as beside its bytes, so that endless short ones end soon.
const headerCost = 1 << 10

// skipper reads past a frame in bounded memory.
type skipper struct {
	*Reader
	// cause is why the frame is skipped, and the error if it is too large even for that.
	cause error
	left  int64
}

// skipMessage reads the MESSAGE that starts the buffer without its body, and
// with only as many properties as there is room for.
func (r *Reader) skipMessage(headersStart int, stripCR bool, cause error) (*Frame, error) {
	r.in.Discard(headersStart)
	s := skipper{Reader: r, cause: cause, left: r.SkipUpTo}
	headers, err := s.headers()
	if err != nil {
		return nil, err
	}
	r.frame.Headers = r.frame.Headers[:0]
	if err := r.parseHeaders(headers, stripCR); err != nil {
		return nil, err
	}
	length, _, err := r.contentLength()
	if err == nil {
		err = s.discard(int64(length))
	}
	if err == nil {
		err = s.discardThrough(0)
	}
	if err != nil {
		return nil, err
	}
	r.frame.Oversize = cause
	return &r.frame, nil
}

func (s *skipper) headers() (string, error) {
	var kept strings.Builder
	for {
		end, err := s.find('\n', 0, maxKeptHeader)
		if err != nil {
			return "", err
		}
		s.left -= headerCost
		line := s.in.Bytes()[:end+1] // empty if it is too long
		name, _, _ := bytes.Cut(line, []byte{':'})
		blank := string(line) == "\n" || string(line) == "\r\n"
		if !blank && (kept.Len() < maxKeptHeader || kept.Len() < MaxHeaderBytes && IsReserved(string(name))) {
			kept.Write(line)
		}
		if err := s.discardThrough('\n'); err != nil || blank {
			return kept.String(), err
		}
	}
}

func (s *skipper) discard(n int64) error {
	s.left -= n
	if s.left < 0 {
		return s.cause
	}
	for {
		have := min(n, int64(len(s.in.Bytes())))
		s.in.Discard(int(have))
		n -= have
		if n == 0 {
			return nil
		}
		if err := s.in.Fill(); err != nil {
			return err
		}
	}
}

func (s *skipper) discardThrough(last byte) error {
	for {
		if i := bytes.IndexByte(s.in.Bytes(), last); i >= 0 {
			return s.discard(int64(i + 1))
		}
		if err := s.discard(int64(len(s.in.Bytes()))); err != nil {
			return err
		}
		if err := s.in.Fill(); err != nil {
			return err
		}
	}
}
