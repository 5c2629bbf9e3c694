package signin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"
)

const (
	// patience bounds all that one request asks of a provider.
	patience  = 15 * time.Second
	maxAnswer = 1 << 20
)

// client follows no redirect, so that a secret goes nowhere else.
var client = &http.Client{
	Transport: guarded{}, Timeout: patience,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// guarded also holds for the addresses that a provider names, and for the libraries, which read without a limit.
type guarded struct{}

func (guarded) RoundTrip(r *http.Request) (*http.Response, error) {
	if !isPrivate(r.URL.String()) {
		return nil, fmt.Errorf("%.100q would be asked without TLS", r.URL.Host)
	}
	response, err := http.DefaultTransport.RoundTrip(r)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxAnswer)
	}
	return response, err
}

// isPrivate reports that nobody on the network can read what goes to an address.
func isPrivate(address string) bool {
	u, err := url.Parse(address)
	return err == nil && u.Host != "" && (u.Scheme == "https" || u.Scheme == "http" && (u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()))
}

// ask posts body as JSON, or makes a GET if it is nil. A refusal is decoded too, since it says why.
func ask(ctx context.Context, address string, header http.Header, body, into any) error {
	method, data := http.MethodGet, []byte(nil)
	if body != nil {
		method = http.MethodPost
		data, _ = json.Marshal(body) // only text
	}
	r, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(data))
	if err != nil {
		return err
	}
	if header != nil {
		r.Header = header
	}
	r.Header.Set("Content-Type", "application/json; charset=utf-8")
	response, err := client.Do(r)
	if failed, is := errors.AsType[*url.Error](err); is {
		return unreachable(fmt.Errorf("%s%s: %w", r.URL.Host, r.URL.Path, failed.Err)) // without the query, where WeCom has its secrets
	}
	defer response.Body.Close()
	if data, err = io.ReadAll(response.Body); err == nil && isBusy(response.StatusCode) {
		err = errors.New(response.Status)
	} else if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		return unreachable(fmt.Errorf("%s%s: %w", r.URL.Host, r.URL.Path, err))
	}
	return nil
}

// isBusy is true of a status that says nothing about the request.
func isBusy(status int) bool {
	return status >= http.StatusInternalServerError || status == http.StatusTooManyRequests
}
