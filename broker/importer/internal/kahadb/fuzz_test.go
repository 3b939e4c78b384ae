package kahadb

import (
	"archive/zip"
	"bytes"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/importer/internal/source"
)

// uncheckedFolder returns a folder of the fixture with no checksums in its journal, so that a change reaches what lies behind them.
func uncheckedFolder(t testing.TB, dir string) fstest.MapFS {
	archive, err := zip.OpenReader("../../testdata/killed.zip")
	require.NoError(t, err)
	defer archive.Close()
	names, err := fs.Glob(archive, dir+"/*")
	require.NoError(t, err)
	require.NotEmpty(t, names)
	files := fstest.MapFS{}
	for _, name := range names {
		data, err := fs.ReadFile(archive, name)
		require.NoError(t, err)
		for rest, found := data, strings.HasSuffix(name, ".log"); found; {
			_, rest, found = bytes.Cut(rest, []byte(batchMagic))
			if found {
				clear(rest[4:12])
			}
		}
		files[path.Base(name)] = &fstest.MapFile{Data: data}
	}
	return files
}

// readAll returns how many messages or jobs a folder announces, and how many it has.
func readAll(t *testing.T, files fstest.MapFS) (announced, visited int64, err error) {
	folder := Folder{files, "fixture"}
	if files[schedulerIndex+".data"] != nil {
		schedule, err := ReadSchedule(t.Context(), folder)
		if err != nil {
			return 0, 0, err
		}
		err = schedule.Jobs(func(*source.Job) error { visited++; return nil })
		return schedule.Count(), visited, err
	}
	contents, err := Read(t.Context(), folder, nil)
	if err != nil {
		return 0, 0, err
	}
	err = contents.Messages(func(*source.Message) error { visited++; return nil })
	return contents.Count, visited, err
}

// FuzzRead overwrites or cuts one file of a real KahaDB or scheduler store.
func FuzzRead(f *testing.F) {
	type place struct {
		folder fstest.MapFS
		name   string
		// used is the offsets of the bytes that are not 0, since most of an index is.
		used []int
	}
	var places []place
	for _, folder := range []fstest.MapFS{uncheckedFolder(f, "kahadb"), uncheckedFolder(f, "*/scheduler")} {
		for _, name := range slices.Sorted(maps.Keys(folder)) {
			p := place{folder: folder, name: name}
			for offset, b := range folder[name].Data {
				if b != 0 {
					p.used = append(p.used, offset)
				}
			}
			if len(p.used) > 0 {
				f.Add(uint8(len(places)), uint32(len(p.used)/2), []byte{0xff, 0x7f}, false)
				f.Add(uint8(len(places)), uint32(len(p.used)-1), []byte{}, true)
				places = append(places, p)
			}
		}
	}
	f.Fuzz(func(t *testing.T, file uint8, at uint32, patch []byte, cut bool) {
		p := places[int(file)%len(places)]
		data, offset := slices.Clone(p.folder[p.name].Data), p.used[at%uint32(len(p.used))]
		end := offset + copy(data[offset:], patch)
		if cut {
			data = data[:end]
		}
		files := maps.Clone(p.folder)
		files[p.name] = &fstest.MapFile{Data: data}
		announced, visited, err := readAll(t, files)
		if err != nil {
			require.ErrorContains(t, err, "fixture", "an error names its file")
		} else {
			require.Equal(t, announced, visited)
		}
	})
}
