package gate

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/testkit"
)

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func TestSwapsInCredentialHeadersOnly(t *testing.T) {
	var last atomic.Pointer[http.Request]
	var body atomic.Value
	b := newTLSBench(t, func(_ http.ResponseWriter, r *http.Request) {
		data, _ := io.ReadAll(r.Body)
		last.Store(r)
		body.Store(string(data))
	})
	spellings := func(key string) map[string]string {
		return map[string]string{
			"Authorization":  "Basic " + encode("me:"+key),
			"X-Api-Key":      key,
			"X-Goog-Api-Key": "Bearer " + key,
			"Private-Token":  base64.RawURLEncoding.EncodeToString([]byte(key + ":x")),
			"Cookie":         "a=1; session=" + url.QueryEscape(encode(key+"?>?>")) + "; b=2",
		}
	}
	b.eachProtocol(func(t *testing.T, client *http.Client) {
		request, _ := http.NewRequest(http.MethodPost, "https://api.test/?key="+b.standIn, strings.NewReader(b.standIn))
		for name, value := range spellings(b.standIn) {
			request.Header.Set(name, value)
		}
		request.Header.Set("User-Agent", b.standIn)
		reply, err := client.Do(request)
		testkit.Check(t, err)
		readAll(t, reply)
		got := last.Load()
		want(t, got.Proto, reply.Proto)
		for name, value := range spellings(realKey) {
			want(t, got.Header.Get(name), value)
		}
		want(t, got.UserAgent()+got.URL.Query().Get("key")+body.Load().(string), strings.Repeat(b.standIn, 3))
	})
	if logged := fmt.Sprint(seen(b, &b.decisions)); !strings.Contains(logged, "secret KEY") || strings.Contains(logged, realKey) {
		t.Errorf("the use of a secret should be on record, without its value: %s", logged)
	}
}

func TestSecretNeverCrossesTheNetworkInClear(t *testing.T) {
	var got atomic.Value
	got.Store("")
	b := newBench(t, testkit.ServeHTTP(t, func(_ http.ResponseWriter, r *http.Request) { got.Store(r.Header.Get("Authorization")) }), "")
	request := "GET / HTTP/1.1\r\nHost: api.test\r\nAuthorization: " + b.standIn + "\r\n\r\n"
	status, body := exchangeRaw(t, b.connect("api.test", 80), request)
	want(t, status, 403)
	wantIn(t, body, "without TLS")
	want(t, got.Load().(string), "")

	from := policy.Endpoint{Host: "api.test", Port: 80}
	b.rules.Network = policy.NewNetwork(policy.NetList, nil, nil, []policy.Route{{From: from, To: policy.Endpoint{Host: policy.Localhost, Port: 1}}})
	b.gate.Follow(b.rules)
	exchangeRaw(t, b.connect("api.test", 80), request)
	want(t, got.Load().(string), realKey)
	want(t, seen(b, &b.dials)[1], netip.MustParseAddrPort("127.0.0.1:1"))
}

func TestRequestArrivesAsSent(t *testing.T) {
	heard := make(chan string, 1)
	const reply = "HTTP/1.1 200 Fine\r\nz-last: 1\r\nA-FIRST: 2\r\nContent-Length: 2\r\n\r\nok"
	b := newBench(t, testkit.Serve(t, "tcp", "127.0.0.1:0", func(conn net.Conn) {
		var text []byte
		for one := make([]byte, 1); !bytes.HasSuffix(text, []byte("Sum: 1\r\n\r\n")); text = append(text, one[0]) {
			if _, err := conn.Read(one); err != nil {
				return
			}
		}
		heard <- string(text)
		_, _ = io.WriteString(conn, reply)
	}), "")
	b.rules.Secrets[0].Cleartext = true
	request := func(key, encoding string) string {
		return "PATCH /a//b/../%2f{c}?x=1;y=%zz HTTP/1.1\r\nzebra: 1\r\nhost: api.test\r\nx-API-key: " + key + "\r\nzebra: 2\r\n" +
			"accept-encoding: " + encoding + "\r\nConnection: keep-alive, x\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\nSum: 1\r\n\r\n"
	}
	conn := b.connect("api.test", 80)
	_, _ = io.WriteString(conn, request(b.standIn, "br"))
	got, _ := io.ReadAll(conn)
	want(t, <-heard, request(realKey, "identity"))
	want(t, string(got), reply)

	b = newTLSBench(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Trailer", "Grpc-Status")
		fmt.Fprint(w, r.RequestURI, r.Header)
		w.Header().Set("Grpc-Status", "0")
	})
	b.eachProtocol(func(t *testing.T, client *http.Client) {
		reply := get(t, client, "https://api.test/a//b/%2F?x=1;y", "User-Agent", "", "Te", "trailers")
		want(t, readAll(t, reply), "/a//b/%2F?x=1;ymap[Accept-Encoding:[identity] Te:[trailers]]")
		want(t, reply.Trailer.Get("Grpc-Status"), "0")
	})
}

func TestStreamsBothWays(t *testing.T) {
	// The server answers each line as it comes, so any buffering would deadlock.
	b := newTLSBench(t, func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		_ = control.Flush()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); {
			fmt.Fprintf(w, "%ss", lines.Text()) // "s" is also how the secret starts
			_ = control.Flush()
		}
	})
	b.eachProtocol(func(t *testing.T, client *http.Client) {
		for _, host := range []string{"api.test", "plain.test"} {
			from, to := io.Pipe()
			reply, err := client.Post("https://"+host+"/", "text/plain", from)
			testkit.Check(t, err)
			for _, event := range []string{"event 1", "event 2"} {
				fmt.Fprintln(to, event)
				got := make([]byte, len(event)+1)
				_, err := io.ReadFull(reply.Body, got)
				testkit.Check(t, err)
				want(t, string(got), event+"s")
			}
			to.Close()
			want(t, readAll(t, reply), "")
		}
	})
}

func TestEchoesAreScrubbed(t *testing.T) {
	b := newTLSBench(t, func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("X-Api-Key")
		w.Header().Set("X-Echo", key)
		switch r.URL.Path {
		case "/split":
			w.Header().Set("Trailer", "X-Late")
			for _, part := range []string{"<" + key[:9], key[9:20], key[20:] + ">"} {
				_, _ = io.WriteString(w, part)
				_ = http.NewResponseController(w).Flush()
			}
			w.Header().Set("X-Late", key)
		case "/gzip":
			w.Header().Set("Content-Encoding", "gzip")
			packed := gzip.NewWriter(w)
			fmt.Fprintf(packed, "<%s>", key)
			packed.Close()
		case "/brotli":
			w.Header().Set("Content-Encoding", "br")
			fmt.Fprint(w, "opaque")
		case "/encoded":
			fmt.Fprintln(w, encode(key), encode("a"+key), encode("ab"+key), url.QueryEscape(key), strings.ReplaceAll(key, "/", `\/`))
		default:
			fmt.Fprintf(w, "<%s>", key)
		}
	})
	b.eachProtocol(func(t *testing.T, client *http.Client) {
		for _, path := range []string{"/plain", "/split", "/gzip"} {
			reply := get(t, client, "https://api.test"+path, "X-Api-Key", b.standIn)
			want(t, readAll(t, reply), "<"+b.standIn+">")
			want(t, reply.Header.Get("X-Echo")+reply.Header.Get("Content-Encoding"), b.standIn)
			if path == "/split" {
				want(t, reply.Trailer.Get("X-Late"), b.standIn)
			}
		}
		for word := range strings.FieldsSeq(readAll(t, get(t, client, "https://api.test/encoded", "X-Api-Key", b.standIn))) {
			decoded, _ := base64.StdEncoding.DecodeString(word)
			if strings.Contains(word+string(decoded), "0123456789") {
				t.Errorf("the key shows in %q", word)
			}
		}
		want(t, get(t, client, "https://api.test/brotli", "X-Api-Key", b.standIn).StatusCode, 502)
	})
}

func TestBrokenReplyIsNotPassedOffAsWhole(t *testing.T) {
	b := newTLSBench(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "half "+realKey[:20])
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	})
	b.eachProtocol(func(t *testing.T, client *http.Client) {
		reply, err := client.Get("https://api.test/")
		var body []byte
		if err == nil {
			body, err = io.ReadAll(reply.Body)
		}
		if err == nil || len(body) > len("half ") {
			t.Errorf("got %q, %v; want an error, and no part of the key", body, err)
		}
	})
}

func TestWebSocketIsSwappedAndScrubbed(t *testing.T) {
	b := newTLSBench(t, func(w http.ResponseWriter, r *http.Request) {
		conn, buffered, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		key := r.Header.Get("Authorization")
		fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nX-Seen: %t %s\r\n\r\n",
			key == realKey, r.Header.Get("Sec-WebSocket-Extensions"))
		line, _ := buffered.ReadString('\n')
		const text, ping, continuation = 1, 9, 0
		_, _ = conn.Write(bytes.Join([][]byte{
			appendFrame(text, []byte(line+key[:10])), appendFrame(finalBit|ping, nil),
			appendFrame(finalBit|continuation, []byte(key[10:]+strings.Repeat("z", 2*maxFragment))),
		}, nil))
	})
	conn := b.connectTLS("api.test", "api.test")
	fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"+
		"Sec-WebSocket-Extensions: permessage-deflate\r\nAuthorization: %s\r\n\r\n", b.standIn)
	from := bufio.NewReader(conn)
	reply, err := http.ReadResponse(from, nil)
	testkit.Check(t, err)
	want(t, reply.Header.Get("X-Seen"), "true")
	fmt.Fprintln(conn, "up")
	var message bytes.Buffer
	for ended := false; !ended; {
		first, length, err := readFrameHeader(from)
		testkit.Check(t, err)
		_, err = io.CopyN(&message, from, int64(length))
		testkit.Check(t, err)
		ended = first == finalBit
	}
	want(t, message.String() == "up\n"+b.standIn+strings.Repeat("z", 2*maxFragment), true)
}
