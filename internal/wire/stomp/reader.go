package stomp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/petrel/petrel/internal/wire/readbuf"
)

// The limits on a frame's headers.
const (
	MaxHeaders     = 1000
	MaxHeaderBytes = 1 << 20
)

const longestCommandLine = len(Unsubscribe) + len("\r\n")

// After either of these errors the stream cannot be read further.
var (
	ErrMalformed = errors.New("malformed STOMP frame")
	ErrTooLarge  = errors.New("STOMP frame is too large")
)

// Reader reads frames from a stream. One goroutine may use it.
//
// It takes what ActiveMQ takes from clients that bend the specification: a line with no
// colon is a header with no value, and a body or a content-length where none belongs is ignored.
type Reader struct {
	// Version decides how headers are decoded. Set it once it is agreed.
	Version Version
	// MaxFrameSize is the longest frame accepted, in bytes.
	MaxFrameSize int
	// SkipUpTo is the size up to which a MESSAGE over the limits is no error: see [Frame.Oversize].
	SkipUpTo int64

	in    *readbuf.Buffer
	frame Frame
}

// NewReader returns a reader that refuses frames longer than maxFrameSize bytes.
func NewReader(source io.Reader, maxFrameSize int) *Reader {
	return &Reader{in: readbuf.New(source), MaxFrameSize: maxFrameSize}
}

// Read returns the next frame, passing over heart-beats. The frame's strings
// may be kept; the frame, its Headers and its Body are valid until the next
// Read. The error is io.EOF only if the stream ends between frames.
func (r *Reader) Read() (*Frame, error) {
	clear(r.frame.Headers)
	r.frame = Frame{Headers: r.frame.Headers[:0]}
	if err := r.skipHeartBeats(); err != nil {
		return nil, err
	}
	headersStart, err := r.readCommand()
	if err != nil {
		return nil, err
	}
	// In 1.1 a carriage return is data, unless the peer plainly ends its lines with one.
	stripCR := r.Version != V11 || r.in.Bytes()[headersStart-2] == '\r'
	frame, err := r.readRest(headersStart, stripCR)
	if err != nil && r.SkipUpTo > 0 && r.frame.Command == Message && errors.Is(err, ErrTooLarge) {
		return r.skipMessage(headersStart, stripCR, err)
	}
	return frame, err
}

// readRest consumes nothing of a frame that is too large.
func (r *Reader) readRest(headersStart int, stripCR bool) (*Frame, error) {
	headersEnd, bodyStart, err := r.findBody(headersStart)
	if err != nil {
		return nil, err
	}
	if err := r.parseHeaders(string(r.in.Bytes()[headersStart:headersEnd]), stripCR); err != nil {
		return nil, err
	}
	bodyEnd, err := r.findEnd(bodyStart)
	if err != nil {
		return nil, err
	}
	r.frame.Body = r.in.Bytes()[bodyStart:bodyEnd:bodyEnd]
	r.in.Discard(bodyEnd + 1)
	if !r.frame.Command.mayHaveBody() {
		r.frame.Body = nil
	}
	return &r.frame, nil
}

func (r *Reader) skipHeartBeats() error {
	for {
		for i, c := range r.in.Bytes() {
			if c != '\n' && c != '\r' && c != ' ' && c != 0 { // some clients pad their frames
				r.in.Discard(i)
				return nil
			}
		}
		r.in.Discard(len(r.in.Bytes()))
		if err := r.in.Fill(); err != nil {
			return err
		}
	}
}

// find returns the offset of the first c at or after from, or -1 if there is
// none before limit.
func (r *Reader) find(c byte, from, limit int) (int, error) {
	for from < limit {
		data := r.in.Bytes()
		data = data[:min(len(data), limit)]
		if i := bytes.IndexByte(data[from:], c); i >= 0 {
			return from + i, nil
		}
		from = len(data)
		if from < limit {
			if err := r.in.Fill(); err != nil {
				return 0, err
			}
		}
	}
	return -1, nil
}

// readCommand returns the offset of the line after the command.
func (r *Reader) readCommand() (int, error) {
	end, err := r.find('\n', 0, longestCommandLine)
	if err != nil {
		return 0, err
	}
	if end < 0 {
		return 0, fmt.Errorf("%w: %q does not begin a command", ErrMalformed, r.in.Bytes()[:longestCommandLine])
	}
	line := bytes.TrimSpace(r.in.Bytes()[:end])
	for _, command := range commands {
		if string(line) == string(command) {
			r.frame.Command = command
			return end + 1, nil
		}
	}
	if command, found := abbreviations[string(line)]; found {
		r.frame.Command = command
		return end + 1, nil
	}
	return 0, fmt.Errorf("%w: unknown command %q", ErrMalformed, line)
}

// findBody returns the offsets of the blank line and of the byte after it.
func (r *Reader) findBody(lineStart int) (headersEnd, bodyStart int, err error) {
	limit := min(MaxHeaderBytes, r.MaxFrameSize)
	for range MaxHeaders + 1 {
		end, err := r.find('\n', lineStart, limit)
		if err != nil {
			return 0, 0, err
		}
		if end < 0 {
			return 0, 0, fmt.Errorf("%w: its headers exceed %d bytes", ErrTooLarge, limit)
		}
		if end == lineStart || end == lineStart+1 && r.in.Bytes()[lineStart] == '\r' {
			return lineStart, end + 1, nil
		}
		lineStart = end + 1
	}
	return 0, 0, fmt.Errorf("%w: it has more than %d headers", ErrTooLarge, MaxHeaders)
}

// parseHeaders slices one string, so a frame's headers cost one allocation.
// Its errors quote no header, because one may hold a password.
func (r *Reader) parseHeaders(block string, stripCR bool) error {
	if strings.IndexByte(block, 0) >= 0 {
		return fmt.Errorf("%w: a header cannot hold NUL", ErrMalformed)
	}
	if !utf8.ValidString(block) {
		block = strings.ToValidUTF8(block, "\uFFFD")
	}
	escaped := r.Version >= V11 && !r.frame.Command.isHandshake() && strings.IndexByte(block, '\\') >= 0
	for block != "" {
		end := strings.IndexByte(block, '\n')
		line := block[:end]
		block = block[end+1:]
		if stripCR {
			line = strings.TrimSuffix(line, "\r")
		}
		var header Header
		header.Name, header.Value, _ = strings.Cut(line, ":")
		if header.Name == "" {
			return fmt.Errorf("%w: header %d has no name", ErrMalformed, len(r.frame.Headers)+1)
		}
		if escaped {
			header = Header{Unescape(header.Name, r.Version), Unescape(header.Value, r.Version)}
		}
		r.frame.Headers = append(r.frame.Headers, header)
	}
	if r.Version == V10 {
		r.frame.TrimValues()
	}
	return nil
}

// Unescape decodes a header's name or value. A backslash that begins no escape stands for itself.
func Unescape(text string, version Version) string {
	if strings.IndexByte(text, '\\') < 0 {
		return text
	}
	// Every message id has escapes, and a strings.Replacer is much slower.
	var plain strings.Builder
	plain.Grow(len(text))
	for {
		at := strings.IndexByte(text, '\\')
		if at < 0 || at == len(text)-1 {
			plain.WriteString(text)
			return plain.String()
		}
		plain.WriteString(text[:at])
		switch next := text[at+1]; {
		case next == 'c':
			plain.WriteByte(':')
		case next == 'n':
			plain.WriteByte('\n')
		case next == 'r' && version >= V12:
			plain.WriteByte('\r')
		case next == '\\':
			plain.WriteByte('\\')
		default:
			plain.WriteString(text[at : at+2])
		}
		text = text[at+2:]
	}
}

func (r *Reader) contentLength() (length uint64, found bool, err error) {
	header, found := r.frame.Lookup(HeaderContentLength)
	if !found || !r.frame.Command.mayHaveBody() {
		return 0, false, nil
	}
	length, err = strconv.ParseUint(strings.TrimSpace(header), 10, 63)
	if err != nil {
		return 0, true, fmt.Errorf("%w: content-length %.40q is not a count of bytes", ErrMalformed, header)
	}
	return length, true, nil
}

// findEnd returns the offset of the NUL that ends the frame.
func (r *Reader) findEnd(bodyStart int) (int, error) {
	length, found, err := r.contentLength()
	if err != nil {
		return 0, err
	}
	if !found {
		end, err := r.find(0, bodyStart, r.MaxFrameSize)
		if err == nil && end < 0 {
			err = fmt.Errorf("%w: it does not end within the limit of %d bytes", ErrTooLarge, r.MaxFrameSize)
		}
		return end, err
	}
	if length >= uint64(r.MaxFrameSize-bodyStart) {
		return 0, fmt.Errorf("%w: with a body of %d bytes it exceeds the limit of %d", ErrTooLarge, length, r.MaxFrameSize)
	}
	end := bodyStart + int(length)
	data, err := r.in.Peek(end + 1)
	if err != nil {
		return 0, err
	}
	if data[end] != 0 {
		return 0, fmt.Errorf("%w: no NUL follows the %d bytes of its content-length", ErrMalformed, length)
	}
	return end, nil
}
