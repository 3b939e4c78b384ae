//go:build unix

package console

import (
	"os"
	"path/filepath"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/internal/keystore/keystoretest"
	"github.com/petrel/petrel/jms"
)

const usersConfig = `<plugins>
  <simpleAuthenticationPlugin><users>
    <authenticationUser username="ops" password="sesame-ops" groups="ops"/>
    <authenticationUser username="clerk" password="sesame-clerk" groups="clerks"/>
    <authenticationUser username="watch" password="sesame-watch" groups="monitors"/>
  </users></simpleAuthenticationPlugin>
  <authorizationPlugin><map><authorizationMap><authorizationEntries>
    <authorizationEntry queue="&gt;" read="ops,clerks" write="ops" admin="ops" monitor="monitors"/>
    <authorizationEntry topic="&gt;" read="ops" write="ops" admin="ops" monitor="monitors"/>
  </authorizationEntries></authorizationMap></map></authorizationPlugin>
</plugins>`

func (r rig) signIn(user, password string) {
	r.t.Helper()
	r.fill("[name=user]", user)
	r.enter("[name=password]", password)
}

// seeNoAction checks that the page's buttons only sort, refresh or show.
func (r rig) seeNoAction() {
	r.t.Helper()
	require.Empty(r.t, until[[]string](r.browser, `() => [...document.querySelectorAll(':is(main, dialog) :is(button:not(th *, .link), [type=checkbox])')]
		.map(e => e.textContent).filter(text => !['View', 'Refresh', 'Download', 'Close'].includes(text))`))
}

func usersFlow(r rig) {
	r = startBroker(r.browser, peer.Configured(r.t, usersConfig)...)
	r.login = []jms.Option{jms.Credentials("ops", "sesame-ops")}
	r.fail("orders", "failed")
	session := r.session(jms.ClientID("snail"))
	_, err := session.NewConsumer(r.t.Context(), jms.Queue("orders"), jms.Prefetch(1), framework.StrictPrefetch)
	require.NoError(r.t, err)
	r.send(session, jms.Queue("orders"), "tea")
	r.send(session, jms.Queue("orders"), "milk")
	r.send(session, jms.Queue("orders"), "later", jms.Delay(time.Hour))

	r.do(chromedp.Navigate(r.site + "/#/topics"))
	r.signIn("ops", "wrong")
	r.see(".problem", "The name or the password is wrong.")
	r.atBothWidths("sign-in")
	r.signIn("ops", "sesame-ops")
	r.click("button", "New topic")
	r.fill("dialog [name=name]", "news")
	r.confirm("Created news")
	r.do(chromedp.Reload())
	r.see("td a", "news")
	r.click("#identity button", "Sign out")
	r.see("h1", "Sign in")
	r.do(chromedp.Reload())

	r.signIn("clerk", "sesame-clerk")
	r.goTo("Overview")
	r.see(".aside", "Other users’ clients are hidden from you.")
	r.see(".empty", "None of your own consumers is slow")
	r.atBothWidths("read-only")
	for page, shown := range map[string]string{"Queues": "orders", "Dead letters": "failed", "Scheduled": "later"} {
		r.goTo(page)
		r.see("td", shown)
		r.seeNoAction()
	}
	r.open("orders")
	r.click(messageRows, "milk")
	r.see("dialog pre", "milk")
	r.seeNoAction()
	r.click("dialog button", "Close")
	r.click("#identity button", "Sign out")

	r.signIn("watch", "sesame-watch")
	r.see(".empty", "You may see the figures, but not the messages.")
	r.see(".tile", "Messages2")
	r.goTo("Connections")
	r.see("td", "snailslow")
	r.seeNoAction()
	r.atBothWidths("connections")
	r.goTo("Dead letters")
	r.see(".empty", "No dead letters that you may see")

	r.broker.Restart()
	r.see("h1", "Sign in")
	require.NotContains(r.t, r.broker.Output(), "sesame")
}

const directoryConfig = `<plugins><jaasAuthenticationPlugin/>
  <authorizationPlugin><map><authorizationMap><authorizationEntries>
    <authorizationEntry queue="&gt;" read="staff" write="staff" admin="staff"/>
  </authorizationEntries></authorizationMap></map></authorizationPlugin>
</plugins>`

func directoryFlow(r rig) {
	key := keystoretest.New(r.t, "directory")
	directory, directoryURL, _ := peer.Directory(r.t, key.CertPEM, key.KeyPEM)
	keysURL, issue := peer.Issuer(r.t)
	logins := filepath.Join(r.t.TempDir(), "login.config")
	require.NoError(r.t, os.WriteFile(logins, []byte(peer.LoginConfig(r.t, directoryURL, keysURL)), 0o600))
	r = startBroker(r.browser, append(peer.Configured(r.t, directoryConfig),
		"-D", "java.security.auth.login.config="+logins, "-D", "javax.net.ssl.trustStore="+key.CertPEM)...)

	r.do(chromedp.Navigate(r.site + "/#/queues"))
	r.signIn("ann", "sample-bob")
	r.see(".problem", "is wrong")
	r.signIn("ann", "sample-ann")
	r.see("#identity", "ann")
	r.click("button", "New queue") // which her nested group allows
	r.fill("dialog [name=name]", "orders")
	r.confirm("Created orders")
	r.click("#identity button", "Sign out")

	r.signIn("", issue("van", -time.Minute))
	r.see(".problem", "is wrong")
	directory.Stop()
	r.signIn("bob", "sample-bob")
	r.see(".problem", "cannot be checked now")
	token := issue("van", time.Hour)
	r.signIn("", token)
	r.see("#identity", "van")
	r.see("td a", "orders")
	r.broker.Stop()
	require.Contains(r.t, r.broker.Output(), `"msg":"console sign-in","user":"van"`)
	require.NotContains(r.t, r.broker.Output(), token)
}
