package main

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// stamp is the version and the time that a release's files carry.
type stamp struct {
	version string
	time    time.Time
}

// program is cmd/petrel, compiled for one platform.
type program struct {
	stamp
	system, processor string
	binary            []byte
}

func (p program) name() string {
	return fmt.Sprintf("petrel_%s_%s_%s", p.version, p.system, p.processor)
}

func (r *release) compile(platform string) (p program, err error) {
	p.system, p.processor, _ = strings.Cut(platform, "/")
	path, err := filepath.Abs(filepath.Join(r.scratch, "program"))
	if err != nil {
		return p, err
	}
	build := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", path, "./cmd/petrel")
	build.Dir, build.Stderr = r.checkout, os.Stderr
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+p.system, "GOARCH="+p.processor)
	if err := build.Run(); err != nil {
		return p, fmt.Errorf("compile for %s: %w", platform, err)
	}
	p.stamp, err = stampOf(path)
	if err != nil {
		return p, err
	}
	p.binary, err = os.ReadFile(path)
	return p, err
}

// stampOf takes what the go command derived from the tag or commit, so that the
// files agree with `petrel version`, and two builds of a commit are the same.
func stampOf(path string) (stamp, error) {
	info, err := buildinfo.ReadFile(path)
	if err != nil {
		return stamp{}, err
	}
	s := stamp{version: "0.0.0-devel", time: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)}
	if version, known := strings.CutPrefix(info.Main.Version, "v"); known {
		s.version = strings.ReplaceAll(version, "+", "-") // an image's tag cannot have the plus of "+dirty"
	}
	for _, setting := range info.Settings {
		if setting.Key == "vcs.time" {
			s.time, err = time.Parse(time.RFC3339, setting.Value)
		}
	}
	return s, err
}
