package kahadb

import (
	"encoding/binary"
	"errors"
	"hash/adler32"
	"io/fs"
	"regexp"
	"strconv"

	"github.com/petrel/petrel/internal/wire/primitive"
)

// An index is a header and then pages. A value that outgrows its page goes on in the
// page that it names. The redo file has a copy of the last pages that were written together.
const (
	fileHeader = 4096
	// A page's head is its type, a transaction, the next page or else its own length, and an unused checksum.
	pageHead           = 21
	partPage, lastPage = 1, 2
	noPage             = -1
)

var (
	pageSizeSetting      = regexp.MustCompile(`(?m)^pageSize=(\d{3,7})\r?$`)
	cleanShutdownSetting = regexp.MustCompile(`(?m)^cleanShutdown=true\r?$`)
)

type pageFile struct {
	*file
	page []byte
	redo *file
	// redone is the offsets, in redo, of the pages that a crash may have left half written.
	redone map[int64]int64
	// seen keeps damage from leading round in a circle: no page is part of two values.
	seen map[int64]bool
}

// openPages returns nil if there is no index, or one that was never written to.
func openPages(folder Folder, name string) (p *pageFile, err error) {
	data, err := folder.open(name + ".data")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	p = &pageFile{file: data, seen: map[int64]bool{}}
	if data.size > fileHeader {
		err = p.readHeader(folder, name)
	}
	if err != nil || data.size <= fileHeader {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *pageFile) close() {
	p.Close()
	if p.redo != nil {
		p.redo.Close()
	}
}

func (p *pageFile) readHeader(folder Folder, name string) (err error) {
	header := make([]byte, fileHeader)
	if err := p.fill(header, 0); err != nil {
		return err
	}
	setting := pageSizeSetting.FindSubmatch(header)
	if setting == nil {
		return p.damage(0, "its header gives no page size")
	}
	size, _ := strconv.Atoi(string(setting[1])) // the pattern admits only numbers
	p.page = make([]byte, max(size, pageHead))
	if cleanShutdownSetting.Match(header[:fileHeader/2]) {
		return nil
	}
	p.redo, err = folder.open(name + ".redo")
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return p.readRedo()
}

// readRedo ignores a redo file that is incomplete: its pages had not reached the index yet.
func (p *pageFile) readRedo() error {
	var head [20]byte
	if p.redo.size < fileHeader {
		return nil
	}
	if err := p.redo.fill(head[:], 0); err != nil {
		return err
	}
	want, count := binary.BigEndian.Uint64(head[8:]), int64(binary.BigEndian.Uint32(head[16:]))
	entry := make([]byte, 8+len(p.page))
	if count > (p.redo.size-fileHeader)/int64(len(entry)) {
		return nil
	}
	sum, offsets := adler32.New(), map[int64]int64{}
	for i := range count {
		offset := fileHeader + i*int64(len(entry))
		if err := p.redo.fill(entry, offset); err != nil {
			return err
		}
		sum.Write(entry[8:])
		offsets[int64(binary.BigEndian.Uint64(entry))] = offset + 8
	}
	if uint64(sum.Sum32()) == want {
		p.redone = offsets
	}
	return nil
}

func (p *pageFile) offsetOf(page int64) int64 { return fileHeader + page*int64(len(p.page)) }

// value reads all that starts in a page. Any error is the result's.
func (p *pageFile) value(page int64) *input {
	in := &input{file: p.file, offset: p.offsetOf(page)}
	for {
		offset := p.offsetOf(page)
		if page < 0 || page > 1<<40 || p.seen[page] {
			in.failf("it refers to page %d, which is in use or cannot exist", page)
			return in
		}
		p.seen[page] = true
		if redone, ok := p.redone[page]; ok {
			in.err = p.redo.fill(p.page, redone)
		} else {
			in.err = p.fill(p.page, offset)
		}
		next := int64(binary.BigEndian.Uint64(p.page[9:]))
		switch {
		case in.err != nil:
			return in
		case p.page[0] == partPage:
			in.rest, page = append(in.rest, p.page[pageHead:]...), next
		case p.page[0] == lastPage && next >= pageHead && next <= int64(len(p.page)):
			in.rest = append(in.rest, p.page[pageHead:next]...)
			return in
		default:
			in.err = p.damage(offset, "a page that is in use has no valid head")
			return in
		}
	}
}

// walkTree visits a B-tree in order. Visit reads the value that goes with a key.
func walkTree[K any](p *pageFile, root int64, key func(*input) K, visit func(K, *input) error) error {
	for pending := []int64{root}; len(pending) > 0; {
		in := p.value(pending[len(pending)-1])
		pending = pending[:len(pending)-1]
		var keys []K
		for n := in.uint16(); n > 0 && in.err == nil; n-- {
			keys = append(keys, key(in))
		}
		if isBranch := in.bool(); isBranch {
			children := make([]int64, len(keys)+1)
			for i := range children {
				children[len(keys)-i] = in.int64()
			}
			pending = append(pending, children...)
		} else {
			for _, k := range keys {
				if err := visit(k, in); err != nil || in.err != nil {
					return in.or(err)
				}
			}
			in.int64() // the next leaf
		}
		if err := in.finish(); err != nil {
			return err
		}
	}
	return nil
}

// walkList visits a linked list with text keys. Visit reads the value that goes with a key.
func walkList(p *pageFile, page int64, visit func(string, *input)) error {
	for page != noPage {
		in := p.value(page)
		page = in.int64()
		for n := in.uint16(); n > 0 && in.err == nil; n-- {
			visit(in.text(), in)
		}
		if err := in.finish(); err != nil {
			return err
		}
	}
	return nil
}

// input reads as Java's DataInput does, and remembers its first error.
type input struct {
	rest   []byte
	file   *file
	offset int64
	err    error
}

func (in *input) failf(format string, args ...any) {
	if in.err == nil {
		in.err = in.file.damage(in.offset, format, args...)
	}
	in.rest = nil
}

// or returns the input's own error, which explains any other.
func (in *input) or(err error) error {
	if in.err != nil {
		return in.err
	}
	return err
}

func (in *input) finish() error {
	if len(in.rest) > 0 {
		in.failf("a page has %d bytes too many", len(in.rest))
	}
	return in.err
}

// take returns zeros once the input has failed.
func (in *input) take(n int) []byte {
	if n > len(in.rest) {
		in.failf("a page ends too early")
		return make([]byte, n)
	}
	taken := in.rest[:n]
	in.rest = in.rest[n:]
	return taken
}

func (in *input) bool() bool         { return in.take(1)[0] != 0 }
func (in *input) uint16() int        { return int(binary.BigEndian.Uint16(in.take(2))) }
func (in *input) int32() int32       { return int32(binary.BigEndian.Uint32(in.take(4))) }
func (in *input) int64() int64       { return int64(binary.BigEndian.Uint64(in.take(8))) }
func (in *input) location() location { return location{in.int32(), in.int32()} }

func (in *input) optionalLocation() location {
	if in.bool() {
		return in.location()
	}
	return location{}
}

func (in *input) text() string {
	text, err := primitive.DecodeModifiedUTF8(in.take(in.uint16()))
	if err != nil {
		in.failf("%v", err)
	}
	return text
}
