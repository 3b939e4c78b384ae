package console

import (
	"net/http"
	"net/netip"
)

// admitting goes by the socket's address, since a client can write any header.
func admitting(admits func(netip.Addr) bool, next http.Handler) http.Handler {
	if admits == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		client, err := netip.ParseAddrPort(r.RemoteAddr)
		if err != nil || !admits(client.Addr()) {
			fail(w, refuse(http.StatusForbidden, "the console's address filter does not admit %s", client.Addr()))
			return
		}
		next.ServeHTTP(w, r)
	})
}
