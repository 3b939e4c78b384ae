// Package jolokia speaks the reading half of Jolokia, the JSON protocol for JMX:
// read, search, list and version. It knows nothing of the broker.
package jolokia

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	maxBody = 4 << 20
	maxBulk = 10_000
	// Clients choose their requests by these versions of Jolokia's agent and protocol.
	agentVersion, protocolVersion = "1.7.2", "7.2"
)

// Agent answers for the beans of one domain.
type Agent struct {
	Domain           string
	Product, Version string
	// Beans returns at least the beans that match a name or a pattern. Of two with one name, the later counts.
	Beans func(Name) []Bean
}

// exception is a kind of failure, under the name by which clients know it.
type exception struct {
	status int
	class  string
}

var (
	badRequest    = exception{http.StatusBadRequest, "java.lang.IllegalArgumentException"}
	tooLarge      = exception{http.StatusRequestEntityTooLarge, badRequest.class}
	malformedName = exception{http.StatusBadRequest, "javax.management.MalformedObjectNameException"}
	forbidden     = exception{http.StatusForbidden, "java.lang.SecurityException"}
	noBean        = exception{http.StatusNotFound, "javax.management.InstanceNotFoundException"}
	noAttribute   = exception{http.StatusNotFound, "javax.management.AttributeNotFoundException"}
)

type failure struct {
	exception
	text string
}

func (e exception) errorf(format string, args ...any) error {
	return failure{e, fmt.Sprintf(format, args...)}
}

func (f failure) Error() string { return f.class + " : " + f.text }

// Serve answers a GET or a POST. Its path is what follows the agent's base.
// A request that fails has HTTP status 200 and its own status inside, so that it does not fail a bulk.
func (a Agent) Serve(w http.ResponseWriter, r *http.Request, path string) {
	w.Header().Set("Content-Type", "application/json")
	out := bufio.NewWriter(w)
	defer out.Flush()
	// Errors in writing are dropped, since a client that has left cannot be told.
	if r.Method != http.MethodPost {
		_ = writeJSON(out, a.answer(parseURL(path, r.URL.Query())))
		return
	}
	requests, bulk, err := readBody(w, r)
	answer := func(encoded json.RawMessage) any {
		one := request{query: r.URL.Query()}
		if err := cmp.Or(r.Context().Err(), json.Unmarshal(encoded, &one)); err != nil {
			return answerOf(one, nil, badRequest.errorf("the request's JSON: %v", err))
		}
		return a.answer(one)
	}
	switch {
	case err != nil:
		failed, _ := errors.AsType[failure](err)
		w.WriteHeader(failed.status)
		_ = writeJSON(out, objectOf(failed.members()...))
	case bulk:
		_ = writeArray(out, requests, answer)
	default:
		_ = writeJSON(out, answer(requests[0]))
	}
}

// readBody takes any media type, since curl's users send none.
func readBody(w http.ResponseWriter, r *http.Request) (requests []json.RawMessage, bulk bool, err error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, false, tooLarge.errorf("a request may have %d MiB", maxBody>>20)
	}
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\uFEFF")))
	bulk = bytes.HasPrefix(body, []byte("["))
	if bulk {
		err = cmp.Or(err, json.Unmarshal(body, &requests))
	} else {
		requests = make([]json.RawMessage, 1)
		err = cmp.Or(err, json.Unmarshal(body, &requests[0]))
	}
	switch {
	case err != nil:
		return nil, false, badRequest.errorf("the request's JSON: %v", err)
	case len(requests) > maxBulk:
		return nil, false, tooLarge.errorf("a bulk may have %d requests", maxBulk)
	}
	return requests, bulk, nil
}

func (f failure) members() []any {
	return []any{"status", f.status, "error_type", f.class, "error", f.Error()}
}

func answerOf(r request, value any, err error) object {
	pairs := []any{"status", http.StatusOK, "value", value, "timestamp", time.Now().Unix()}
	if failed, ok := errors.AsType[failure](err); ok {
		pairs = failed.members()
	}
	if r.option("includeRequest") != "false" {
		pairs = append(pairs, "request", r.echo())
	}
	return objectOf(pairs...)
}

func (a Agent) answer(r request) object {
	value, err := a.evaluate(r)
	return answerOf(r, value, err)
}

func (a Agent) evaluate(r request) (any, error) {
	attributes, _ := r.attributes()
	switch {
	case r.Target != nil:
		return nil, forbidden.errorf("this agent is no proxy; leave out the target")
	case len(attributes) > maxItems || len(r.steps()) > maxItems:
		return nil, badRequest.errorf("a request may have %d attributes, and a path as many steps", maxItems)
	}
	switch kind := strings.ToLower(r.Type); kind {
	case "read":
		return a.read(r)
	case "search":
		_, beans, err := a.named(r)
		names := []any{}
		for _, bean := range beans {
			names = append(names, bean.Name.String())
		}
		return names, err
	case "list":
		return a.list(r)
	case "version":
		return objectOf("agent", agentVersion, "protocol", protocolVersion, "config", objectOf(),
			"info", objectOf("product", a.Product, "version", a.Version)), nil
	case "exec", "write", "notification":
		return nil, forbidden.errorf("this agent only reads, so %s is not allowed", kind)
	}
	return nil, badRequest.errorf("the type must be read, search, list or version, not %q", r.Type)
}

// find returns the beans that match, sorted by name.
func (a Agent) find(pattern Name) []Bean {
	if !pattern.domain.matches(a.Domain) {
		return nil
	}
	byName := map[string]Bean{}
	for _, bean := range a.Beans(pattern) {
		if pattern.matches(bean.Name) {
			byName[bean.Name.keyList()] = bean
		}
	}
	beans := make([]Bean, 0, len(byName))
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		beans = append(beans, byName[name])
	}
	return beans
}

// named returns a request's name and its beans.
func (a Agent) named(r request) (Name, []Bean, error) {
	name, err := parseName(r.MBean)
	if err != nil {
		return name, nil, err
	}
	beans := a.find(name)
	if len(beans) == 0 && r.inURL && strings.Contains(r.MBean, "+") { // Nagios's plugins encode a path as a form
		r.MBean = strings.ReplaceAll(r.MBean, "+", " ")
		return a.named(r)
	}
	return name, beans, nil
}

func (a Agent) read(r request) (any, error) {
	name, beans, err := a.named(r)
	if err != nil {
		return nil, err
	}
	if len(beans) == 0 {
		return nil, noBean.errorf("%s", r.MBean)
	}
	var value any
	if name.isPattern() {
		value, err = readEach(r, beans)
	} else {
		value, err = readOne(r, beans[0])
	}
	if err != nil {
		return nil, err
	}
	part, found := descend(value, r.steps())
	if !found {
		return nil, noAttribute.errorf("the value has nothing at the path %q", strings.Join(r.steps(), "/"))
	}
	return part, nil
}

func readOne(r request, bean Bean) (any, error) {
	attributes, single := r.attributes()
	for _, attribute := range attributes {
		if !bean.has(attribute) && (single || r.option("ignoreErrors") != "true") {
			return nil, noAttribute.errorf("No such attribute: %s", attribute)
		}
	}
	if single {
		return bean.value(attributes[0]), nil
	}
	return bean.values(attributes), nil
}

// readEach leaves out the beans that have none of the attributes.
func readEach(r request, beans []Bean) (object, error) {
	attributes, _ := r.attributes()
	beans = slices.DeleteFunc(beans, func(bean Bean) bool { return len(attributes) > 0 && !slices.ContainsFunc(attributes, bean.has) })
	if len(beans) == 0 {
		return nil, noAttribute.errorf("no bean that matches %s has any of %s", r.MBean, strings.Join(attributes, ", "))
	}
	return func(yield func(string, any) bool) {
		for _, bean := range beans {
			if !yield(bean.Name.String(), bean.values(attributes)) {
				return
			}
		}
	}, nil
}

// list describes the beans, as a tree of the domain, each bean's keys and its description.
func (a Agent) list(r request) (any, error) {
	path, pattern := slices.Clone(r.steps()), Name{domain: part{text: a.Domain}, open: true}
	if len(path) > 1 {
		var err error
		pattern, err = parseName(path[0] + ":" + path[1])
		if err != nil {
			return nil, err
		}
		path[1] = pattern.keyList()
		if pattern.isPattern() {
			path[1] = "*"
		}
	}
	beans := object(func(yield func(string, any) bool) {
		for _, bean := range a.find(pattern) {
			if !yield(bean.Name.keyList(), bean.description()) {
				return
			}
		}
	})
	value, found := descend(objectOf(a.Domain, beans), path)
	if !found {
		return nil, noBean.errorf("nothing is listed at the path %q", strings.Join(r.steps(), "/"))
	}
	if depth, _ := strconv.Atoi(r.option("maxDepth")); depth > 0 {
		value = cut(value, depth)
	}
	return value, nil
}
