package main

import (
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
)

//go:embed java
var javaSources embed.FS

// compileJava returns a class path with the Java clients and their libraries.
func (l *lab) compileJava() (string, error) {
	jars, err := l.output(l.ActiveMQ, "classpath")
	if err != nil {
		return "", err
	}
	if err := os.CopyFS(l.dir, javaSources); err != nil {
		return "", err
	}
	dir := filepath.Join(l.dir, "java")
	classPath := dir + string(os.PathListSeparator) + jars
	_, err = l.output("javac", "-proc:none", "-cp", classPath, filepath.Join(dir, "JmsBench.java"), filepath.Join(dir, "SpringDrain.java"))
	return classPath, err
}

// jvm is a Java client that stays up between jobs, so that it stays compiled.
type jvm struct {
	jobs    io.Writer
	answers *json.Decoder
}

func (l *lab) startJVM(class string) (*jvm, error) {
	classPath, err := l.classPath()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(l.scope, "java", "-cp", classPath, class)
	cmd.Stderr = os.Stderr
	jobs, errIn := cmd.StdinPipe()
	answers, errOut := cmd.StdoutPipe()
	if err := errors.Join(errIn, errOut); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	l.scope.atEnd(func() error { return errors.Join(jobs.Close(), cmd.Wait()) })
	return &jvm{jobs, json.NewDecoder(answers)}, nil
}

func (j *jvm) run(words ...any) (sample, error) {
	var answer struct {
		sample
		Error string `json:"error"`
	}
	_, err := fmt.Fprintln(j.jobs, words...)
	if err == nil {
		err = j.answers.Decode(&answer)
	}
	if answer.Error != "" {
		err = errors.New(answer.Error)
	}
	return answer.sample, err
}
