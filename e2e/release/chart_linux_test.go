package release

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	"golang.org/x/sync/errgroup"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

const namespace = "shop"

type probe struct {
	HTTPGet struct {
		Path string
		Port int
	} `yaml:"httpGet"`
	SuccessThreshold int `yaml:"successThreshold"`
}

type podContainer struct {
	Command, Args []string
	Env           []struct {
		Name, Value string
		From        struct {
			Field struct {
				Path string `yaml:"fieldPath"`
			} `yaml:"fieldRef"`
			Secret struct {
				Name, Key string
				Optional  bool
			} `yaml:"secretKeyRef"`
		} `yaml:"valueFrom"`
	}
	Readiness probe `yaml:"readinessProbe"`
	Liveness  probe `yaml:"livenessProbe"`
}

// manifest is the parts of a Kubernetes object that decide what runs.
type manifest struct {
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct {
		ServiceName string `yaml:"serviceName"`
		Replicas    int
		Template    struct {
			Spec struct{ Containers []podContainer }
		}
	}
}

func helm(t *testing.T) string { return installed(t, "PETREL_HELM", "helm-4/bin/helm") }

func chartDir(t *testing.T) string { return filepath.Join(checkout(t), "packaging/helm/petrel") }

// deployment runs what the chart renders, in Kubernetes' place. Each pod has a loopback address, which
// stands for its DNS name and for 0.0.0.0, and a directory for its volume. Nothing else is changed.
type deployment struct {
	t       *testing.T
	objects map[string]manifest
	// hosts and volumes have one entry for each pod.
	hosts, volumes []string
}

func render(t *testing.T, flags ...string) *deployment {
	require.Contains(t, run(t, "", nil, append([]string{helm(t), "lint", "--strict", chartDir(t)}, flags...)...), "0 chart(s) failed")
	text := run(t, "", nil, append([]string{helm(t), "template", "mq", chartDir(t), "--namespace", namespace}, flags...)...)
	d := &deployment{t: t, objects: map[string]manifest{}}
	for documents := yaml.NewDecoder(strings.NewReader(text)); ; {
		var object struct {
			Kind     string
			manifest `yaml:",inline"`
		}
		err := documents.Decode(&object)
		if errors.Is(err, io.EOF) {
			break
		}
		require.NoError(t, err)
		d.objects[object.Kind] = object.manifest
	}
	for range d.objects["StatefulSet"].Spec.Replicas {
		d.hosts, d.volumes = append(d.hosts, ownLoopback()), append(d.volumes, t.TempDir())
	}
	return d
}

func (d *deployment) container() podContainer {
	return d.objects["StatefulSet"].Spec.Template.Spec.Containers[0]
}

func (d *deployment) podName(i int) string {
	return fmt.Sprintf("%s-%d", d.objects["StatefulSet"].Metadata.Name, i)
}

func (d *deployment) secret(key string) string {
	value, err := base64.StdEncoding.DecodeString(d.objects["Secret"].Data[key])
	require.NoError(d.t, err)
	return string(value)
}

func (d *deployment) setSecret(key, value string) {
	d.objects["Secret"].Data[key] = base64.StdEncoding.EncodeToString([]byte(value))
}

func (d *deployment) start(i int) *peer.Process {
	c, command := d.container(), []string{"env", "-i"}
	var references []string
	for _, variable := range c.Env {
		value, secret := variable.Value, variable.From.Secret
		if variable.From.Field.Path == "metadata.name" {
			value = d.podName(i)
		} else if secret.Key != "" {
			require.Equal(d.t, d.objects["Secret"].Metadata.Name, secret.Name)
			value = d.secret(secret.Key)
			require.True(d.t, value != "" || secret.Optional, secret.Key)
		}
		command, references = append(command, variable.Name+"="+value), append(references, "$("+variable.Name+")", value)
	}
	configDir := d.t.TempDir()
	for name, text := range d.objects["ConfigMap"].Data {
		require.NoError(d.t, os.WriteFile(filepath.Join(configDir, name), []byte(text), 0o600))
	}
	places := []string{"/usr/bin/petrel", peer.PetrelBinary(d.t), "/var/lib/petrel", d.volumes[i], "/etc/petrel", configDir, "0.0.0.0", d.hosts[i]}
	for pod, host := range d.hosts {
		places = append(places, d.podName(pod)+"."+d.objects["StatefulSet"].Spec.ServiceName+"."+namespace+".svc.cluster.local", host)
	}
	for _, word := range slices.Concat(c.Command, c.Args) {
		command = append(command, strings.NewReplacer(places...).Replace(strings.NewReplacer(references...).Replace(word)))
	}
	return peer.Start(d.t, nil, command...)
}

func (d *deployment) probeURL(i int, p probe) url.URL {
	return url.URL{Scheme: "http", Host: d.hosts[i] + ":" + strconv.Itoa(p.HTTPGet.Port), Path: p.HTTPGet.Path}
}

// awaitReady asks far more often than Kubernetes does, so a probe that passes too early has no cover.
func (d *deployment) awaitReady(i int) {
	for range d.container().Readiness.SuccessThreshold {
		awaitOK(d.t, d.probeURL(i, d.container().Readiness))
	}
	require.Equal(d.t, http.StatusOK, statusOf(d.probeURL(i, d.container().Liveness)))
}

func (d *deployment) connect() *jms.Connection {
	address := "failover:(tcp://" + strings.Join(d.hosts, ":61616,tcp://") + ":61616)?maxReconnectDelay=50"
	factory, err := jms.NewConnectionFactory(address, jms.Credentials(d.secret("username"), d.secret("password")), jms.Logger(slog.New(slog.DiscardHandler)))
	require.NoError(d.t, err)
	d.t.Cleanup(func() { factory.Close() })
	ctx, cancel := context.WithTimeout(d.t.Context(), patience)
	defer cancel()
	conn, err := factory.Connect(ctx)
	require.NoError(d.t, err)
	return conn
}

func TestTheChartsClusterSurvivesRollingRestartsThatReplaceItsToken(t *testing.T) {
	t.Parallel()
	d := render(t, "--set", "replicas=3")
	require.Contains(t, d.objects, "PodDisruptionBudget")
	pods := []*peer.Process{d.start(0)}
	awaitOK(t, d.probeURL(0, d.container().Liveness))
	require.Equal(t, http.StatusServiceUnavailable, statusOf(d.probeURL(0, d.container().Readiness)), "a node by itself")
	pods = append(pods, d.start(1), d.start(2))
	for i := range pods {
		d.awaitReady(i)
	}

	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	conn, orders := d.connect(), jms.Queue("orders")
	session, err := conn.NewSession(jms.AutoAcknowledge)
	require.NoError(t, err)
	producer, err := session.NewProducer(ctx, orders)
	require.NoError(t, err)
	var confirmed atomic.Int64
	var enough atomic.Bool
	var sender errgroup.Group
	sender.Go(func() error {
		for ; !enough.Load(); confirmed.Add(1) {
			if _, err := producer.Send(ctx, jms.NewTextMessage(strconv.FormatInt(confirmed.Load(), 10))); err != nil {
				return err
			}
		}
		return nil
	})
	awaitSends := func() {
		goal := confirmed.Load() + 20
		require.Eventually(t, func() bool { return confirmed.Load() >= goal }, patience, time.Millisecond)
	}
	before, after := d.secret("cluster-token"), "the token of this year"
	for _, tokens := range [][2]string{{before, after}, {after, before}, {after, ""}} {
		d.setSecret("cluster-token", tokens[0])
		d.setSecret("cluster-other-token", tokens[1])
		for i, pod := range slices.Backward(pods) {
			require.Zero(t, pod.Stop())
			awaitSends() // the other two are a quorum, so the last one that passed its probe is really there
			pods[i] = d.start(i)
			d.awaitReady(i)
		}
	}
	enough.Store(true)
	require.NoError(t, sender.Wait())

	var found int64
	for m, err := range conn.Browse(ctx, orders) {
		require.NoError(t, err)
		require.Equal(t, strconv.FormatInt(found, 10), m.Body.String())
		found++
	}
	require.Equal(t, confirmed.Load(), found)
	t.Logf("%d messages were confirmed, and each is there once", found)

	status := func(token string) error {
		return exec.Command(peer.PetrelBinary(t), "cluster", "status", "--node", d.hosts[0], "--cluster-token", token).Run()
	}
	require.Eventually(t, func() bool { return status(after) == nil }, patience, 100*time.Millisecond, "a busy machine may cause an election")
	require.Error(t, status(before))
}

func TestTheChartsOneBrokerHasItsConfigurationAndAnswersToItsService(t *testing.T) {
	t.Parallel()
	config := filepath.Join(t.TempDir(), "activemq.xml")
	require.NoError(t, os.WriteFile(config, []byte(`<beans><broker xmlns="http://activemq.apache.org/schema/core" brokerName="from-the-file"/></beans>`), 0o600))
	d := render(t, "--set-file", "config="+config)
	d.start(0)
	d.awaitReady(0)
	d.connect()
	require.Equal(t, http.StatusUnauthorized, statusOf(consoleAt(d.hosts[0], "/metrics", nil)))
	metrics := consoleAt(d.hosts[0], "/metrics", url.UserPassword(d.secret("username"), d.secret("password")))
	for _, name := range []string{"mq-petrel", "mq-petrel.shop", "mq-petrel.shop.svc.cluster.local", "mq-petrel-0.mq-petrel-nodes.shop.svc"} {
		_, body := get(metrics, name+":8161")
		require.Contains(t, body, `name="from-the-file"`, name)
	}
}

func TestTheChartRefusesValuesThatCannotWork(t *testing.T) {
	t.Parallel()
	for value, name := range map[string]string{"replicas=2": "replicas", "replicaCount=3": "replicaCount", "auth.password=x": "password"} {
		output, err := exec.Command(helm(t), "template", "mq", chartDir(t), "--set", value).CombinedOutput()
		require.Error(t, err, value)
		require.Contains(t, string(output), name)
	}
}
