package framework_test

import (
	"context"
	"os"
	"strings"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

type order struct {
	ID   int    `json:"id"`
	Item string `json:"item"`
}

// spring has each side read the other's text and bytes messages, and answer the other's requests.
func spring(c *client) {
	const item = "café ☕ 🐦"
	java := peer.Java(c.TB, "testdata/SpringPeer.java")
	classPath := []string{java.ClassPath()}
	for _, name := range []string{"core", "annotations", "databind"} {
		jar := "/usr/share/java/jackson-" + name + ".jar"
		if _, err := os.Stat(jar); err != nil {
			peer.Missing(c.TB, "install libjackson2-databind-java: %v", err)
		}
		classPath = append(classPath, jar)
	}

	byMapping := codec.New(codec.TypeID[order]("order"))
	asText, err := template.New(c.factory, template.Codec(byMapping), template.RequestTimeout(patience))
	require.NoError(c, err)
	asBytes, err := template.New(c.factory, template.Codec(codec.New(codec.TypeID[order]("SpringPeer$Order"), codec.AsBytes())))
	require.NoError(c, err)
	inbox := jms.Queue("spring.inbox")
	for i, tmpl := range []*template.Template{asText, asBytes} {
		_, err := tmpl.Send(c.Context(), inbox, order{i + 1, item})
		require.NoError(c, err)
	}

	kinds := make(chan jms.BodyKind, 2)
	c.listen(jms.Queue("go.requests"), container.RouteBy("_type", map[string]container.Handler{
		"order": container.Reply(func(ctx context.Context, o order) (order, error) {
			kinds <- container.DeliveryFrom(ctx).Message.Body.Kind()
			return order{10 * o.ID, o.Item}, nil
		}),
	}), container.Codec(byMapping))

	var asking sync.WaitGroup
	defer asking.Wait()
	asking.Go(func() {
		answer, err := template.Request[order](c.Context(), asText, jms.Queue("spring.requests"), order{98, item})
		if assert.NoError(c, err) {
			_, err = asText.Send(c.Context(), inbox, answer)
			assert.NoError(c, err)
		}
	})
	printed := java.Run(c.TB, "-cp", strings.Join(classPath, string(os.PathListSeparator)), "SpringPeer", c.broker.URL("tcp"))
	require.Equal(c, strings.ReplaceAll("1 _\n10 _\n2 _\n20 _\n99 _\n", "_", item), printed)
	assert.Equal(c, []jms.BodyKind{jms.TextBody, jms.BytesBody}, []jms.BodyKind{<-kinds, <-kinds})
}
