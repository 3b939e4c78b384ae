package console

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
)

func groupOf(t *testing.T, cause string) string {
	var m broker.Message
	require.NoError(t, m.SetProperties(map[string]any{"dlqDeliveryFailureCause": cause}))
	return causeOf(&m)
}

func TestIdsAndTimesAreMaskedInACause(t *testing.T) {
	for cause, want := range map[string]string{
		"order 503: HTTP 503":                                         "order #: HTTP 503",
		"Order ORD-17 (customerId=9, trace_id: a1) failed":            "Order # (customerId=#, trace_id: #) failed",
		`no row with id "17", see #4`:                                 `no row with id "#", see ##`,
		"3f2b8c1e-9d4a-4b6f-8a7c-1e2d3c4b5a69 is unknown":             "# is unknown",
		"01ARZ3NDEKTSV4RRFFQ69G5FAV, 9f86d081884c and 1234567890":     "#, # and #",
		"message ID:mq-1.shop-40123-1767225600000-1:1:1:1:7 expired":  "message ID:# expired",
		"error: 2027-01-01T10:00:00.123+01:00 or 2027-01-01 9:05:01":  "error: # or # #",
		"timeout after 1m30.5s, 250ms or 30 seconds":                  "timeout after #, # or # seconds",
		`Post "https://shop/v1/orders/17": status:502`:                `Post "https://shop/v1/orders/#": status:502`,
		"read tcp 10.0.0.1:54321->10.0.0.2:5432: reset":               "read tcp 10.0.0.1:#->10.0.0.2:5432: reset",
		"failed\n\tat Shop.java:12":                                   "failed",
		"failed\r\n   at A.B(Int32 c) in A.cs:line 7\r\n":             "failed",
		"failed\n  at async f (a.js:1:2)\nCaused by: x\n\t... 4 more": "failed Caused by: x",
		"panic: x\ngoroutine 7 [running]:\nmain.f(0xc0)":              "panic: x",
		"Größe   ungültig\r\n":                                        "Größe ungültig",
		" ":                                                           noCause,
	} {
		assert.Equal(t, want, groupOf(t, cause))
	}
}

func TestCausesThatDifferByACodeStayApart(t *testing.T) {
	for _, form := range []string{
		"HTTP X", "HTTP/1.1 X", "X Service Unavailable", "status=X", `{"statusCode":X}`, "charge order: X", "order (X)", "order 17 X", "got X from the bank",
		"payment X", "payment X for order 17", "error: payment X",
		"duplicate key (SQLSTATE 23X)", "SQLSTATE[40X]", "ORA-00X: failed", "Error 1X (23000)", "AMQ219X", "error code 2147500X", "0x80004X", "msg=X", "HRESULT 80004X",
		"request failed\nstatus X", strings.Repeat("long ", 300) + "X", "shop failed, cause:X", "X from the shop, cause:timeout",
		"PaymentGatewayErrorX", "Http2StatusXException: failed", "request failed\n  at the bank, with status X",
		"failed\n\tat Shop.pay(Shop.java:12)\nCaused by: HTTP X\n\tat Bank.post(Native Method)\n\t... 4 more",
	} {
		assert.NotEqual(t, groupOf(t, strings.Replace(form, "X", "503", 1)), groupOf(t, strings.Replace(form, "X", "401", 1)), form)
	}
}
