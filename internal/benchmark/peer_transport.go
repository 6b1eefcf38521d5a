package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/coder/websocket"
)

// transport is the protocol over which clients connect to mockServer.
type transport int

const (
	overTCP transport = iota
	overTLS
	overWebSocket
)

// serve sends INFO to each client of ln and calls handleConn in a new goroutine,
// until ln is closed.
func (t transport) serve(ln net.Listener, handleConn func(net.Conn)) endpoint {
	addr := ln.Addr().String()
	switch t {
	case overTLS:
		cert := newSelfSignedCert(ln.Addr().(*net.TCPAddr).IP)
		config := &tls.Config{Certificates: []tls.Certificate{cert}}
		go acceptLoop(ln, func(conn net.Conn) { handleConn(tls.Server(t.sendInfo(conn), config)) })
		return endpoint{URL: "tls://" + addr, Certificate: cert.Certificate[0]}
	case overWebSocket:
		upgrade := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			handleConn(t.sendInfo(websocket.NetConn(r.Context(), must(websocket.Accept(w, r, nil)), websocket.MessageBinary)))
		})
		go func() { _ = http.Serve(ln, upgrade) }()
		return endpoint{URL: "ws://" + addr}
	default:
		go acceptLoop(ln, func(conn net.Conn) { handleConn(t.sendInfo(conn)) })
		return endpoint{URL: "nats://" + addr}
	}
}

func acceptLoop(ln net.Listener, handleConn func(net.Conn)) {
	for {
		conn, err := ln.Accept()
		if err != nil {
			return
		}
		go handleConn(conn)
	}
}

func (t transport) sendInfo(conn net.Conn) net.Conn {
	const info = `INFO {"server_id":"mock","version":"2.15.4","proto":1,"headers":true,"max_payload":%d,"tls_required":%t}`
	must(fmt.Fprintf(conn, info+"\r\n", miB, t == overTLS))
	return conn
}

func newSelfSignedCert(ip net.IP) tls.Certificate {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	exitOnError(err)
	template := &x509.Certificate{IPAddresses: []net.IP{ip}, NotAfter: time.Now().Add(24 * time.Hour)}
	der := must(x509.CreateCertificate(rand.Reader, template, template, public, private))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
}
