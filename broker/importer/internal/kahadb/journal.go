package kahadb

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"hash/adler32"
	"io/fs"
	"slices"
	"strconv"
	"strings"
)

// A journal file is a series of batches. A batch's head is batchMagic, the length of its
// records and their Adler-32, or 0. A record's head is its whole length and its type.
const (
	batchMagic = "\x00\x00\x00\x1c\x02WRITE BATCH"
	batchHead  = 28
	recordHead = 5
	dataRecord = 1
	// endMark is written with each batch, after it, and the next batch overwrites it.
	endMark = "-qMa4"
)

// location is the place of a record. The zero value comes before every record.
type location struct{ file, offset int32 }

func (l location) compare(other location) int {
	return cmp.Or(cmp.Compare(l.file, other.file), cmp.Compare(l.offset, other.offset))
}

// fault is a part of a file that holds no sound batch.
type fault struct {
	from, to int64
	reason   string
}

// extent is what a scan found in a file.
type extent struct {
	faults []fault
	// end is where the batches end. torn says that a write there was cut short.
	end  int64
	torn bool
}

type journal struct {
	Folder
	files   []int32
	scanned map[int32]*extent
	// current is file number currentNumber, the only one that is open.
	current       window
	currentNumber int32
}

func logName(number int32) string { return fmt.Sprintf("db-%d.log", number) }

// logNumbers lists a directory's journal files in order.
func logNumbers(dir fs.FS) (numbers []int32, err error) {
	entries, err := fs.ReadDir(dir, ".")
	for _, entry := range entries {
		n, _ := strconv.ParseInt(strings.TrimSuffix(strings.TrimPrefix(entry.Name(), "db-"), ".log"), 10, 32)
		if n > 0 && entry.Name() == logName(int32(n)) {
			numbers = append(numbers, int32(n))
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

func openJournal(folder Folder) (*journal, error) {
	files, err := logNumbers(folder.FS)
	if err != nil {
		return nil, fmt.Errorf("in %s: %w", folder.Path, err)
	}
	return &journal{Folder: folder, files: files, scanned: map[int32]*extent{}}, nil
}

func (j *journal) close() {
	if j.current.file != nil {
		j.current.Close()
	}
	j.current = window{bytes: j.current.bytes[:0]}
}

func (j *journal) has(number int32) bool {
	_, found := slices.BinarySearch(j.files, number)
	return found
}

func (j *journal) damage(at location, format string, args ...any) error {
	return &DamageError{j.pathOf(logName(at.file)), int64(at.offset), fmt.Sprintf(format, args...)}
}

func (j *journal) turnTo(at location) (err error) {
	if j.current.file != nil && j.currentNumber == at.file {
		return nil
	}
	if !j.has(at.file) {
		return j.damage(at, "the file is missing, and the index refers to it")
	}
	j.close()
	j.currentNumber = at.file
	j.current.file, err = j.open(logName(at.file))
	return err
}

// scan checks every batch of a file, and visits the records of those that are sound.
func (j *journal) scan(from location, visit func(location, []byte) error) (*extent, error) {
	if err := j.turnTo(from); err != nil {
		return nil, err
	}
	found := &extent{}
	for {
		records, problem, err := j.batchAt(found.end)
		if err != nil {
			return nil, err
		}
		if problem == "" && records == nil {
			break
		}
		if problem != "" {
			more, err := j.passFault(found, problem)
			if err != nil {
				return nil, err
			}
			if !more {
				break
			}
			continue
		}
		for found.end += batchHead; len(records) > 0; {
			size := binary.BigEndian.Uint32(records)
			if at := (location{from.file, int32(found.end)}); visit != nil && records[4] == dataRecord {
				if err := visit(at, records[recordHead:size]); err != nil {
					return nil, err
				}
			}
			records, found.end = records[size:], found.end+int64(size)
		}
	}
	j.scanned[from.file] = found
	return found, nil
}

// batchAt returns the records of a batch, or what is wrong with it, or neither at the file's end.
func (j *journal) batchAt(offset int64) (records []byte, problem string, err error) {
	head, err := j.current.read(offset, batchHead)
	switch {
	case err != nil || len(head) == 0 || bytes.HasPrefix(head, []byte(endMark)):
		return nil, "", err
	case len(head) < batchHead || !bytes.HasPrefix(head, []byte(batchMagic)):
		return nil, "no batch starts here", nil
	}
	size, sum := int64(binary.BigEndian.Uint32(head[len(batchMagic):])), binary.BigEndian.Uint64(head[len(batchMagic)+4:])
	if size == 0 || size > min(j.current.size, 1<<31-1)-offset-batchHead {
		return nil, fmt.Sprintf("a batch claims to have %d bytes", size), nil
	}
	records, err = j.current.read(offset+batchHead, size)
	if err != nil {
		return nil, "", err
	}
	if sum != 0 && sum != uint64(adler32.Checksum(records)) {
		return nil, "a batch fails its checksum", nil
	}
	for rest := records; len(rest) > 0; rest = rest[binary.BigEndian.Uint32(rest):] {
		if len(rest) < recordHead || binary.BigEndian.Uint32(rest) < recordHead || int64(binary.BigEndian.Uint32(rest)) > int64(len(rest)) {
			return nil, "the records of a batch do not fit it", nil
		}
	}
	return records, "", nil
}

// passFault notes a problem at found.end, moves on to the next batch, and reports whether there is one.
func (j *journal) passFault(found *extent, problem string) (more bool, err error) {
	next, err := j.nextBatch(found.end + 1)
	if err != nil {
		return false, err
	}
	if next >= 0 {
		found.faults, found.end = append(found.faults, fault{found.end, next, problem}), next
		return true, nil
	}
	const sector = 512
	start, err := j.current.read(found.end, sector)
	if err != nil || isBlank(start) { // a file is written out in advance
		return false, err
	}
	// Only a write that reached its end mark is known to have been whole once.
	whole := !isBlank(start[min(len(start), batchHead):])
	if len(start) >= batchHead && bytes.HasPrefix(start, []byte(batchMagic)) {
		after, err := j.current.read(found.end+batchHead+int64(binary.BigEndian.Uint32(start[len(batchMagic):])), int64(len(endMark)))
		if err != nil {
			return false, err
		}
		whole = string(after) == endMark
	}
	if whole {
		found.faults = append(found.faults, fault{found.end, j.current.size, problem})
	}
	found.torn = !whole
	return false, nil
}

func isBlank(b []byte) bool { return len(bytes.TrimLeft(b, "\x00")) == 0 }

// nextBatch returns the offset of the first batch from an offset on, or -1.
func (j *journal) nextBatch(offset int64) (int64, error) {
	for ; offset < j.current.size; offset += windowSize - int64(len(batchMagic)) {
		part, err := j.current.read(offset, windowSize)
		if err != nil {
			return 0, err
		}
		if i := bytes.Index(part, []byte(batchMagic)); i >= 0 {
			return offset + int64(i), nil
		}
	}
	return -1, nil
}

// read returns the command at a location, if its batch is sound. Its bytes are good until the next call.
func (j *journal) read(at location) (c command, err error) {
	found := j.scanned[at.file]
	if found == nil {
		found, err = j.scan(at, nil)
		if err != nil {
			return c, err
		}
	}
	for _, f := range found.faults {
		if f.from <= int64(at.offset) && int64(at.offset) < f.to {
			return c, j.damage(location{at.file, int32(f.from)}, "%s", f.reason)
		}
	}
	if at.offset < 0 || int64(at.offset) > found.end-recordHead {
		return c, j.damage(at, "the index has a record here, but the file's sound batches end at %d", found.end)
	}
	if err := j.turnTo(at); err != nil {
		return c, err
	}
	head, err := j.current.read(int64(at.offset), recordHead)
	if err != nil {
		return c, err
	}
	size := int64(binary.BigEndian.Uint32(head))
	if head[4] != dataRecord || size < recordHead || size > found.end-int64(at.offset) {
		return c, j.damage(at, "the index has a record here, and the journal has none")
	}
	record, err := j.current.read(int64(at.offset)+recordHead, size-recordHead)
	if err != nil {
		return c, err
	}
	c, err = parseCommand(record)
	if err != nil {
		return c, j.damage(at, "%v", err)
	}
	return c, nil
}

// replayed is the outcome of a replay.
type replayed struct {
	// end is the end of the file that ActiveMQ was writing.
	end   location
	notes []string
}

// replay applies the commands from a location on. With each it gives the number of the
// file that it was first written to, which differs for an acknowledgement that was compacted.
func (j *journal) replay(ctx context.Context, from location, apply func(c *command, at location, firstFile int32) error) (result replayed, err error) {
	if from.file != 0 {
		if err := j.turnTo(from); err != nil {
			return result, err
		}
	}
	var torn error
	for _, number := range j.files {
		if number < from.file {
			continue
		}
		firstFile := number
		found, err := j.scan(location{file: number}, func(at location, record []byte) error {
			// A compaction counts only once the file that it replaces is gone.
			if firstFile != number && j.has(firstFile) {
				return nil
			}
			c, err := parseCommand(record)
			switch {
			case err != nil:
			case c.kind == rewrittenFile:
				firstFile = int32(c.numbers[rewrittenSource])
			case at.compare(from) >= 0:
				err = apply(&c, at, firstFile)
			}
			if err != nil {
				return j.damage(at, "%v", err)
			}
			return nil
		})
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return result, err
		}
		for _, f := range found.faults {
			if number > from.file || f.to > int64(from.offset) {
				return result, j.damage(location{number, int32(f.from)}, "%s", f.reason)
			}
		}
		end := location{number, int32(found.end)}
		if firstFile == number && found.end > 0 {
			if torn != nil { // ActiveMQ went on to this file, so the earlier one was whole once
				return result, torn
			}
			result.end = end
		}
		if found.torn && firstFile == number {
			torn = j.damage(end, "a batch is cut short")
			result.notes = append(result.notes, fmt.Sprintf("%s ends at offset %d with a write that was cut short, which is left out as ActiveMQ would leave it",
				j.pathOf(logName(number)), found.end))
		}
	}
	return result, nil
}
