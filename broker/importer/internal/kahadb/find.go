package kahadb

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// searchDepth reaches from ActiveMQ's home to data/BROKER/mKahaDB.
const searchDepth = 3

// Layout is where a broker's stores are.
type Layout struct {
	// Root is the KahaDB or the mKahaDB, which has the broker's lock.
	Root string
	// Stores is Root itself, or the KahaDBs of an mKahaDB.
	Stores []string
	// Transactions is the txStore of an mKahaDB.
	Transactions string
	// Strays are stores of an mKahaDB that lie near Root, but outside it. Only the broker's file tells whether it used them.
	Strays []string
}

// Open returns the folder at a path.
func Open(path string) Folder { return Folder{os.DirFS(path), path} }

func has(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}

// IsScheduler reports whether a directory is a scheduler store.
func IsScheduler(dir string) bool {
	return has(dir, schedulerIndex+".data") || has(dir, schedulerIndex+".redo") || filepath.Base(dir) == "scheduler" && hasJournal(dir)
}

// isStore tells a KahaDB from Petrel's own journal, and from the temporary store of non-persistent messages.
func isStore(dir string) bool {
	if IsScheduler(dir) || has(dir, "tmpDB.data") || filepath.Base(dir) == "tmp_storage" {
		return false
	}
	return has(dir, "db.redo") || hasJournal(dir)
}

func hasJournal(dir string) bool {
	folder := Open(dir)
	numbers, _ := logNumbers(folder.FS) // the search reports a directory that cannot be listed
	return slices.ContainsFunc(numbers, func(number int32) bool {
		f, err := folder.open(logName(number))
		if err != nil {
			return true // reading it will say why
		}
		defer f.Close()
		head := make([]byte, len(batchMagic))
		return f.fill(head, 0) == nil && string(head) == batchMagic
	})
}

func subdirectories(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if info, err := os.Stat(path); err == nil && info.IsDir() && entry.Name() != "lost+found" { // Stat follows a link to another disk
			paths = append(paths, path)
		}
	}
	return paths, err
}

// search returns the topmost directories that match.
func search(dir string, depth int, matches func(string) bool) (found []string, err error) {
	if matches(dir) {
		return []string{dir}, nil
	}
	if depth == 0 {
		return nil, nil
	}
	children, err := subdirectories(dir)
	for _, child := range children {
		below, childErr := search(child, depth-1, matches)
		found, err = append(found, below...), errors.Join(err, childErr)
	}
	return found, err
}

// Find looks for one broker's messages in a directory and below it.
func Find(dir string) (layout Layout, err error) {
	roots, err := search(dir, searchDepth, func(dir string) bool { return isMulti(dir) || isStore(dir) })
	if slices.ContainsFunc(roots, isMulti) {
		roots = slices.DeleteFunc(roots, isPart)
	}
	switch {
	case len(roots) == 0 && err != nil:
		return layout, err
	case len(roots) == 0:
		return layout, fmt.Errorf("there is no KahaDB in %s: name ActiveMQ's data directory, or the folder with db.data and db-1.log", dir)
	case len(roots) > 1:
		return layout, fmt.Errorf("%s holds several stores, so name the one that the broker used: %s", dir, strings.Join(roots, ", "))
	}
	layout.Root = roots[0]
	if !isMulti(layout.Root) {
		layout.Stores = roots
		return layout, nil
	}
	layout.Transactions = filepath.Join(layout.Root, "txStore")
	layout.Strays, _ = search(filepath.Join(layout.Root, ".."), 2, isPart) // what cannot be listed shows none
	if layout.Root != dir {
		below, _ := search(dir, searchDepth, isPart)
		layout.Strays = append(layout.Strays, below...)
	}
	children, err := subdirectories(layout.Root)
	for _, child := range children {
		// One that cannot be listed counts, so that reading it says why.
		if _, listErr := os.ReadDir(child); child != layout.Transactions && (listErr != nil || isStore(child)) {
			layout.Stores = append(layout.Stores, child)
		}
	}
	layout.Strays = slices.Compact(slices.Sorted(slices.Values(slices.DeleteFunc(layout.Strays, layout.includes))))
	return layout, err
}

func isMulti(dir string) bool { return has(dir, "txStore") }

// isPart goes by the name that an mKahaDB gives a store: its destination, escaped with # and cut to its last 64 characters.
func isPart(dir string) bool {
	const longestName = 64
	name := filepath.Base(dir)
	if !strings.Contains(name, "#") && len(name) < longestName {
		return false
	}
	_, err := os.ReadDir(dir)
	return err != nil || isStore(dir) // one that cannot be listed counts, so that reading it says why
}

// includes sees through symbolic links.
func (l *Layout) includes(store string) bool {
	wanted, _ := os.Stat(store) // nil is the same as no file
	return slices.ContainsFunc(l.Stores, func(dir string) bool {
		info, _ := os.Stat(dir)
		return os.SameFile(info, wanted)
	})
}

// AddParts adds the stores that an mKahaDB keeps in a directory of their own, and returns how many are there.
func (l *Layout) AddParts(dir string) (int, error) {
	children, err := subdirectories(dir)
	parts := slices.DeleteFunc(children, func(child string) bool { return !isPart(child) })
	for _, part := range parts {
		if !l.includes(part) {
			l.Stores = append(l.Stores, part)
		}
	}
	return len(parts), err
}

// FindScheduler returns the scheduler store that goes with a directory that was given to Find, or "".
// ActiveMQ keeps it in BROKER/scheduler, which is beside a folder named kahadb.
func FindScheduler(dir string, layout Layout) (string, error) {
	depth := searchDepth
	if absolute, err := filepath.Abs(dir); err == nil && layout.Root == dir && strings.HasSuffix(strings.ToLower(absolute), "kahadb") {
		dir, depth = filepath.Dir(absolute), 2
	}
	found, _ := search(dir, depth, IsScheduler) // the caller says so if there is none
	switch len(found) {
	case 0:
		return "", nil
	case 1:
		return found[0], nil
	}
	return "", fmt.Errorf("%s holds several scheduler stores, so name one with --scheduler: %s", dir, strings.Join(found, ", "))
}
