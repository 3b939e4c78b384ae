package console

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/petrel/petrel/internal/transport/web"
)

// contentPolicy lets the pages run their own files and nothing else. With
// trusted types and no policy, the browser refuses to parse any string as HTML.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// ownSiteOnly keeps the pages of other sites from using the console through an
// operator's browser.
func (c *Console) ownSiteOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")
		switch host := (&url.URL{Host: r.Host}).Hostname(); {
		case !c.answersTo(host):
			fail(w, refuse(http.StatusForbidden, "the console does not answer to the name %q; allow it with --console-host", host))
		case isRefusedAcrossSites(r):
			fail(w, refuse(http.StatusForbidden, "the pages of other sites may not use this API"))
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// answersTo stops DNS rebinding, in which another site points its own name at this address.
func (c *Console) answersTo(host string) bool {
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if _, err := netip.ParseAddr(host); err == nil || host == "localhost" || strings.HasSuffix(host, ".localhost") {
		return true
	}
	return slices.ContainsFunc(c.hosts, func(known string) bool { return strings.EqualFold(known, host) })
}

func isRefusedAcrossSites(r *http.Request) bool {
	if isJolokia(r) || strings.HasPrefix(r.URL.Path, xmlPath) {
		// ActiveMQ demands an Origin, so monitoring tools make one up. These paths change
		// nothing and send no CORS header, so a browser that is not recognised reads nothing either.
		return fromAnotherSite(r) && (r.Header.Get("Sec-Fetch-Site") != "" || web.LooksLikeBrowser(r))
	}
	return strings.HasPrefix(r.URL.Path, "/api/") && fromAnotherSite(r)
}

func isJolokia(r *http.Request) bool {
	return r.URL.Path == jolokiaPath || strings.HasPrefix(r.URL.Path, jolokiaPath+"/")
}

// fromAnotherSite is for every method, since a GET of the message API consumes.
func fromAnotherSite(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && site != "none"
	}
	origin := r.Header.Get("Origin")
	if origin == "" {
		origin = r.Referer()
	}
	page, err := url.Parse(origin)
	return origin != "" && (err != nil || !strings.EqualFold(page.Host, r.Host))
}
