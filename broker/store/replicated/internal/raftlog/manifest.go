package raftlog

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/petrel/petrel/broker/store/internal/disk"
)

const (
	// FormatVersion covers all of a node's files.
	FormatVersion = 1

	manifestName = "manifest"
	draftName    = "manifest.new"
)

// manifest says which files count. Replacing it is the one atomic step in a
// roll-over, a compaction or a reset. It is a line of JSON, then its checksum.
type manifest struct {
	Version int    `json:"version"`
	Node    uint64 `json:"node"`
	// State names the state machine's files; "" until the node is in a cluster.
	State string `json:"state"`
	// Base is the entry before the first.
	Base Position `json:"base"`
	// Hard is the state as the last segment began, or later.
	Hard        hardState `json:"hard"`
	Segments    []uint64  `json:"segments"`
	SegmentSize int64     `json:"segmentSize"`
	// Salt keeps a message's payload from passing for a frame.
	Salt uint64 `json:"salt"`
}

type hardState struct {
	Term   uint64 `json:"term"`
	Vote   uint64 `json:"vote"`
	Commit uint64 `json:"commit"`
}

func checksumLine(line []byte) []byte {
	return fmt.Appendf(nil, "%08x\n", crc32.Checksum(line, castagnoli))
}

func readManifest(dir disk.Dir) (m manifest, err error) {
	file, err := dir.Open(manifestName)
	if err != nil {
		return m, err
	}
	defer file.Close()
	data, err := readAll(file)
	if err != nil {
		return m, err
	}
	line, sum, _ := bytes.Cut(data, []byte("\n"))
	if !bytes.Equal(sum, checksumLine(line)) {
		return m, fmt.Errorf("%w: %s has a wrong checksum", ErrDamaged, manifestName)
	}
	err = json.Unmarshal(line, &m)
	if m.Version > FormatVersion {
		return m, fmt.Errorf("the node has format version %d, and this Petrel reads up to %d: upgrade Petrel", m.Version, FormatVersion)
	}
	return m, err
}

func (m manifest) write(dir disk.Dir) error {
	line, err := json.Marshal(m)
	if err != nil {
		return err
	}
	file, err := dir.Create(draftName)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(fmt.Appendf(nil, "%s\n%s", line, checksumLine(line)), 0)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := dir.Rename(draftName, manifestName); err != nil {
		return err
	}
	return dir.Sync()
}

func readAll(file disk.File) ([]byte, error) {
	size, err := file.Size()
	if err != nil || size == 0 {
		return nil, err
	}
	data := make([]byte, size)
	_, err = file.ReadAt(data, 0)
	return data, err
}
