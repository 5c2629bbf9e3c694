package signin

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// slowProvider answers after this long.
type slowProvider time.Duration

func (p slowProvider) RoundTrip(r *http.Request) (*http.Response, error) {
	select {
	case <-time.After(time.Duration(p)):
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("{}"))}, nil
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
}

func TestASlowProviderIsGivenUp(t *testing.T) {
	defer func(usual http.RoundTripper) { http.DefaultTransport = usual }(http.DefaultTransport)
	synctest.Test(t, func(t *testing.T) {
		for takes, answers := range map[time.Duration]bool{14 * time.Second: true, 10 * 15 * time.Second: false} {
			http.DefaultTransport = slowProvider(takes)
			began := time.Now()
			if err := ask(t.Context(), "https://id.test/", nil, nil, new(claims)); (err == nil) != answers || time.Since(began) > 15*time.Second {
				t.Errorf("for one that takes %v, after %v: %v", takes, time.Since(began), err)
			}
		}
	})
}
