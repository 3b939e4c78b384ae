package web

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"strings"
)

// Origins lists the other sites whose pages may use a port. An entry is an
// origin (https://app.example.com), a host with or without a port, or a pattern
// of either in which * matches anything but a slash.
type Origins []string

// Check refuses a request that a page of another site made a browser send.
// Programs other than browsers always pass.
//
// The broker's own site is the host that the request names, on any port. On a
// loopback address it is the loopback names alone, since any site can point its
// own name at 127.0.0.1.
func (o Origins) Check(r *http.Request) error {
	origin := r.Header.Get("Origin")
	if origin == "" {
		switch site := r.Header.Get("Sec-Fetch-Site"); {
		case site == "none", site == "" && !LooksLikeBrowser(r):
			return nil // typed into the address bar, or no browser
		case r.Referer() != "":
			origin = r.Referer()
		case site == "same-origin":
			origin = "//" + r.Host
		default:
			return errors.New("a browser's request must say which page made it")
		}
	}
	page, err := url.Parse(strings.ToLower(origin))
	if err != nil {
		return errors.New("the request's origin is malformed")
	}
	if o.lists(page) || isOwnSite(page.Hostname(), r) {
		return nil
	}
	return fmt.Errorf("pages from %q may not use this port; list that site in allowedOrigins", page.Host)
}

// LooksLikeBrowser is for plain HTTP to a remote host, where browsers leave out
// Sec-Fetch-Site. A page can remove neither of these headers from a request
// that needs no preflight.
func LooksLikeBrowser(r *http.Request) bool {
	return strings.HasPrefix(r.UserAgent(), "Mozilla/") && r.Header["Accept-Language"] != nil
}

func (o Origins) lists(page *url.URL) bool {
	for _, entry := range o {
		entry = strings.TrimSuffix(strings.ToLower(entry), "/")
		for _, form := range []string{page.Scheme + "://" + page.Host, page.Host, page.Hostname()} {
			if matched, _ := path.Match(entry, form); matched || entry == form {
				return true
			}
		}
	}
	return false
}

func isOwnSite(host string, r *http.Request) bool {
	if local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr); ok && local.IP.IsLoopback() {
		ip, _ := netip.ParseAddr(host)
		return ip.IsLoopback() || host == "localhost" || strings.HasSuffix(host, ".localhost")
	}
	return host != "" && strings.EqualFold(host, (&url.URL{Host: r.Host}).Hostname())
}
